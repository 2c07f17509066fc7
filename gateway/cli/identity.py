"""`gateway identity`."""

import time
from contextlib import closing
from typing import Annotated

import typer

from gateway.cli import common, options
from gateway.model.identity import ROLES

app = common.group("Issue identity tokens from the gateway's own issuer.")


@app.command()
def issue(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="The agent or person that the token names.")],
    roles: Annotated[
        list[str] | None, typer.Option("--role", metavar="ROLE", help=f"One of {', '.join(ROLES)}. Repeat it for more.")
    ] = None,
    scopes: options.Scopes = None,
    tenant: Annotated[str, typer.Option(metavar="NAME", help="Whose tasks it can reach.")] = "default",
    on_behalf_of: Annotated[str | None, typer.Option(metavar="PERSON", help="Whom the agent acts for.")] = None,
    expires_in: options.ExpiresIn = None,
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
            tenant=tenant,
            on_behalf_of=on_behalf_of,
            lifetime=expires_in or 3600,
            now=time.time(),
        )
    if as_json:
        common.print_json({"token": token})
        return
    typer.echo(token)
