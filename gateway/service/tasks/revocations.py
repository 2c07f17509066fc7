"""Revoking an agent or a person in a tenant, and lifting that."""

from typing import Any

from gateway.identity.local import LOCAL_ISSUER
from gateway.model.actions import PLACEHOLDER_PREFIX
from gateway.model.encoding import new_id, timestamp
from gateway.model.errors import InvalidValue, NotFound
from gateway.model.identity import Identity
from gateway.model.requests import Revoke
from gateway.service.core.decisions import require
from gateway.service.core.redact_input import clean_note, note_detail, secret_in
from gateway.service.core.tenant import Revocation
from gateway.service.core.work import UnitOfWork
from gateway.storage.tables import escrow, tasks


def revoke(work: UnitOfWork, ask: Revoke) -> dict[str, Any]:
    tenant, issuer = work.tenant, None if ask.issuer == "*" else ask.issuer
    refuse_secret_issuer(work, issuer)
    new: Revocation = {"id": new_id("rv"), "subject": ask.subject, "issuer": issuer, "at": work.now}
    if kind := secret_in(work, ask.subject):
        if ask.issuer is None:
            raise InvalidValue(
                "the subject looks like a secret; give the token's `sub` and not the token, "
                "or name the issuer too if this really is the subject",
                code="secret_in_id",
            )
        new |= {"subject": f"{PLACEHOLDER_PREFIX}{kind}]", "match": tenant.subject_key(ask.subject)}
    allowed = require(work, "revoke", None, {"request": {"subject": new["subject"], "issuer": issuer}})
    standing = [entry for entry in tenant.revocations_of(ask.subject) if "lifted_at" not in entry]
    revocation = next((entry for entry in standing if _folded(entry["issuer"]) == _folded(issuer)), new)
    apply(work, revocation, note_detail(clean_note(work)), decision=allowed.id)
    work.writes.append(lambda tx: escrow.delete_of_party(tx, tenant.name, ask.subject, issuer))
    stopped = tasks.count_of_party(work.tx, tenant.name, ask.subject, issuer)
    return _shown(revocation) | {"tasks_stopped": stopped, "warnings": _warnings(work, issuer)}


def refuse_secret_issuer(work: UnitOfWork, issuer: str | None) -> None:
    if issuer is not None and not _is_trusted(work, issuer) and secret_in(work, issuer):
        message = "the issuer looks like a secret; give the token's `iss`, as identity.issuers lists it"
        raise InvalidValue(message, code="secret_in_id")


def reinstate(work: UnitOfWork, _: None) -> None:
    revocation = work.tenant.revocation(work.path["revocation"])
    about = {} if revocation is None else {"subject": revocation["subject"], "issuer": revocation["issuer"]}
    allowed = require(work, "reinstate", None, {"request": about})
    if revocation is None or "lifted_at" in revocation:
        raise NotFound("no standing revocation has that id; list them to find it", code="revocation_not_found")
    apply(work, revocation | {"lifted_at": work.now}, None, decision=allowed.id)


def list_revocations(work: UnitOfWork, _: None) -> dict[str, Any]:
    require(work, "list_revocations")
    standing = [entry for entry in work.tenant.every_revocation() if "lifted_at" not in entry]
    return {"revocations": [*map(_shown, sorted(standing, key=lambda entry: (entry["at"], entry["id"])))]}


def apply(work: UnitOfWork, revocation: Revocation, detail: Any, **event: Any) -> None:
    work.tenant.put_revocation(revocation)
    target = Identity(issuer=revocation["issuer"] or "*", subject=revocation["subject"])
    work.emit("reinstatement" if "lifted_at" in revocation else "revocation", None, detail, target=target, **event)
    work.withdrawals[revocation["id"]] = revocation


def _warnings(work: UnitOfWork, issuer: str | None) -> list[dict[str, str]]:
    if issuer is None or _is_trusted(work, issuer):
        return []
    message = (
        "this gateway accepts no token of that issuer, so the revocation stops nobody now; "
        "check the issuer against identity.issuers, or leave it out to revoke the subject under every issuer"
    )
    return [{"code": "issuer_unknown", "message": message}]


def _is_trusted(work: UnitOfWork, issuer: str) -> bool:
    identity = work.context.settings.identity
    trusted = [entry.issuer for entry in identity.issuers] + [LOCAL_ISSUER] * identity.local_issuer
    return _folded(issuer) in map(_folded, trusted)


def _folded(issuer: str | None) -> str | None:
    return issuer and issuer.casefold()


def _shown(revocation: Revocation) -> dict[str, Any]:
    return {
        "revocation_id": revocation["id"],
        "subject": revocation["subject"],
        "issuer": revocation["issuer"],
        "at": timestamp(revocation["at"]),
    }
