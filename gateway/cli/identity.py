"""`gateway identity`."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli import common, options, showing
from gateway.model.identity import ROLES
from gateway.model.proof_keys import binding_in

if TYPE_CHECKING:
    from gateway.identity.explain import Explanation

app = common.group("Issue identity tokens from the gateway's own issuer, and explain anyone's.")


@app.command()
def issue(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="The agent or person that the token names.")],
    roles: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help=f"One of {', '.join(ROLES)}. Repeat it for more.")
    ] = None,
    scopes: options.Scopes = None,
    groups: options.Groups = None,
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose tasks it can reach.")] = "default",
    on_behalf_of: Annotated[str | None, typer.Option(metavar="PERSON", help="Whom the agent acts for.")] = None,
    expires_in: options.ExpiresIn = None,
    bind: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A PEM public key or certificate. Each call must then prove its private key."
        ),
    ] = None,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Print an identity JWT, and nothing else. It lasts an hour unless you say otherwise."""
    from gateway.identity.local import issue_identity
    from gateway.sealing.keyring.keyring import Keyring

    settings = common.settings(config)
    with closing(Keyring.open(settings.keys)) as keys:
        token = issue_identity(
            keys,
            settings.identity,
            subject,
            roles=roles or (),
            scopes=scopes or (),
            groups=groups or (),
            tenant=tenant,
            on_behalf_of=on_behalf_of,
            lifetime=expires_in or 3600,
            bound_to=None if bind is None else binding_in(bind),
            now=time.time(),
        )
    if as_json:
        common.print_json({"token": token})
        return
    typer.echo(token)


@app.command()
def explain(
    token: Annotated[str | None, typer.Option(metavar="JWT", help="The token. Default: GATEWAY_TOKEN.")] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A file that holds it, or - for standard input. Default: GATEWAY_TOKEN_FILE."
        ),
    ] = None,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Say which issuer and rules a token matches and whom it names, or why it is refused. A refusal exits with 1."""
    from gateway.identity import explain as explaining
    from gateway.identity.callers import Authenticator
    from gateway.sealing.keyring.keyring import Keyring

    text, settings = common.Connection(token=token, token_file=token_file).identity(), common.settings(config)
    with (
        closing(Keyring.open(settings.keys)) as keys,
        closing(Authenticator(settings.identity, keys, keys.deployment, time.time)) as authenticator,
    ):
        explanation = explaining.explain(authenticator, text)
    if as_json:
        common.print_json(explanation)
    else:
        _show(explanation, [entry.issuer for entry in settings.identity.issuers])
    if not explanation.accepted:
        raise typer.Exit(common.REFUSED)


def _show(explanation: "Explanation", issuers: list[str]) -> None:
    if (caller := explanation.caller) is None:
        common.say(("Refused", "bold red"), f": {explanation.refusal}")
        for name, value in explanation.token.items():
            showing.field(name, _claim(name, value))
        showing.field("issuer", explanation.issuer or f"none; identity.issuers has {', '.join(issuers) or 'no entry'}")
    else:
        showing.done("Accepted", f"as {showing.who(caller.identity)}")
        shown = {"issuer": explanation.issuer, "tenant": caller.tenant, "client": caller.client}
        lists = {
            "through": caller.earlier_actors,
            "roles": caller.roles,
            "scopes": caller.scopes,
            "groups": caller.groups,
        }
        shown |= {name: ", ".join(values) for name, values in lists.items() if values or name != "through"}
        shown |= {"claims": common.json_text(caller.claims) if caller.claims else None}
        for name, value in (shown | {"expires": _claim("exp", caller.expires_at)}).items():
            showing.field(name, value or "none")
    for rule in explanation.rules:
        gives = f"matches, and gives {', '.join([*rule.roles, *rule.scopes]) or 'nothing'}"
        unmet = (
            f"{each.claim} is {_claim('', each.found)}, not {' or '.join(map(common.json_text, each.wanted))}"
            for each in rule.unmet
        )
        showing.field(f"rule {rule.number}", gives if rule.matched else f"no match: {'; '.join(unmet)}")
    for note in explanation.notes:
        common.say(note)


def _claim(name: str, value: Any) -> str:
    if name in ("nbf", "iat", "exp") and isinstance(value, int | float) and 0 <= value < 2**37:
        return showing.when(datetime.fromtimestamp(value, UTC))
    return "absent" if value is None else common.json_text(value)
