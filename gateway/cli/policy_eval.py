"""`gateway policy eval`: what a policy would say. Nothing is released, changed or logged."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli import common
from gateway.cli.common import REFUSED, Config, Json
from gateway.cli.options import moment
from gateway.cli.policy_common import (
    Candidate,
    enforceable_candidate,
    policy_settings,
    refusals,
    refusing_broken,
    show_result,
)
from gateway.cli.policy_decisions import open_decision
from gateway.model import jsonvalue
from gateway.model.errors import InvalidValue
from gateway.model.identity import Caller, Identity
from gateway.model.limits import MIB
from gateway.model.proof_keys import Proof

if TYPE_CHECKING:
    from gateway.policy.settings import PolicySettings


def _on_task(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="With --task")


def evaluate(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="An input document, or - for stdin.")] = None,
    decision: Annotated[str | None, typer.Option(metavar="ID", help="Use a recorded decision's input.")] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Use this task as it is now.")] = None,
    folder: Candidate = None,
    print_input: Annotated[bool, typer.Option("--print-input", help="Print the input, and ask nothing.")] = False,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="The task's. Default: `default`.")] = None,
    operation: Annotated[str, _on_task("--operation", "NAME", "Such as effect, inspect or approve.")] = "resume",
    body: Annotated[str, _on_task("--body", "JSON", "The call's fields, as in the HTTP API. No lease.")] = "{}",
    subject: Annotated[str | None, _on_task("--as", "SUBJECT", "The caller.")] = None,
    roles: Annotated[list[str] | None, _on_task("--role", "ROLE", "Repeat it. Default: agent.")] = None,
    scopes: Annotated[list[str] | None, _on_task("--scope", "SCOPE", "Repeat it.")] = None,
    on_behalf_of: Annotated[str | None, _on_task("--on-behalf-of", "PERSON", "Whom the caller acts for.")] = None,
    issuer: Annotated[str, _on_task("--issuer", "ISSUER", "The caller's.")] = "local",
    token: Annotated[str | None, _on_task("--token", "JWT", "A real identity, in place of --as.")] = None,
    proof_key: common.ProofKey = None,
    proof_certificate: common.ProofCertificate = None,
    source: Annotated[str, _on_task("--source", "ADDRESS", "The caller's IP address.")] = "local",
    at: Annotated[str | None, _on_task("--at", "TIME", "Such as 2027-01-31T09:00Z or 2h (ago). Default: now.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Ask a policy about an input file, a recorded decision, or a task as a given caller. Nothing is released."""
    if sum(given is not None for given in (file, decision, task)) != 1:
        raise InvalidValue("give one of: an input file, --decision ID, or --task ID with --as SUBJECT")
    if task is None and (subject or token or roles or scopes or on_behalf_of or at):
        raise InvalidValue("the caller and the time are part of this input; --print-input gives you a copy to edit")
    if file is not None:
        documents = [_object(common.read_bytes(file, 64 * MIB), str(file))]
    elif task is None:
        with common.open_service(config) as service:
            documents = [open_decision(service.context, str(decision), tenant)[1].input]
    else:
        if (subject is None) == (token is None) or (token and (roles or scopes or on_behalf_of or tenant)):
            raise InvalidValue("name the caller with either --token alone, or --as and its --role and --scope")
        identity = Identity(issuer=issuer, subject=subject or "", on_behalf_of=on_behalf_of)
        claims = {"roles": tuple(roles or ["agent"]), "scopes": tuple(scopes or ()), "tenant": tenant or "default"}
        caller = token.strip() if token else Caller.model_validate({"identity": identity, "expires_at": 0, **claims})
        fields = _object(body.encode(errors="surrogateescape"), "--body")
        proof = common.Connection(proof_key=proof_key, proof_certificate=proof_certificate).proof() if token else None
        documents = _rehearse(
            config, caller, proof, source, operation, task, fields, moment(at, "--at") if at else None
        )
    if print_input:
        common.print_json(documents[-1])
    else:
        with refusing_broken(as_json, folder):
            _ask(folder, policy_settings(config, required=folder is None), documents, as_json)


def _object(data: bytes, what: str) -> dict[str, Any]:
    value = jsonvalue.parse(data, what)
    jsonvalue.check(value, what)
    if not isinstance(value, dict):
        raise InvalidValue(f"{what} must be a JSON object; put its fields between braces")
    return value


def _rehearse(
    config: Path | None,
    caller: Caller | str,
    proof: Proof | None,
    source: str,
    operation: str,
    task: str,
    fields: dict[str, Any],
    now: float | None,
) -> list[dict[str, Any]]:
    from gateway.identity.proofs import Shown
    from gateway.service.admin.dry_run import inputs_for

    with common.open_service(config) as service:
        context = service.context if now is None else replace(service.context, clock=lambda: now)
        known = service.authenticate(caller, Shown(own_key=proof)) if isinstance(caller, str) else caller
        return inputs_for(context, known, source, operation, task, fields)


def _ask(folder: Path | None, settings: "PolicySettings", documents: list[dict[str, Any]], as_json: bool) -> None:
    from gateway.policy.tooling.offline import OfflinePolicy

    policy = enforceable_candidate(folder, settings)
    with OfflinePolicy(policy, settings) as opa:
        for given in documents:
            document, decision = opa.decide_as_candidate(given)
            if not (result := decision.as_recorded())["allow"]:
                break
    rules = refusals(policy, document, result, settings)
    if as_json:
        common.print_json({"operation": document.get("operation"), "policy": policy.digest, **result, "rules": rules})
    else:
        show_result(result, rules)
    if not result["allow"]:
        raise typer.Exit(REFUSED)
