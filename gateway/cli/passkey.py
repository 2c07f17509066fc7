"""`gateway passkey`."""

from typing import Annotated

import typer

from gateway.cli import calls, common, showing
from gateway.cli.common import Connection, Json, connected
from gateway.cli.options import Note

app = common.group("List, confirm and remove approvers' passkeys. People enrol them, and sign, in the console.")

_PasskeyId = Annotated[str, typer.Argument(metavar="PASSKEY", help="Its id, from `gateway passkey list`.")]


@app.command("list")
@connected
def list_passkeys(connection: Connection, as_json: Json = False) -> None:
    """List the tenant's passkeys, and the enrolments that await confirmation."""
    answer = calls.once(connection, "list_passkeys")
    if as_json:
        common.print_json(answer)
        return
    if not answer.passkeys:
        common.hint("No passkeys. An approver enrols one in the console, under Passkeys.")
        return
    common.table(
        ["PASSKEY", "OWNER", "FINGERPRINT", "STATUS"],
        (
            [
                one.passkey_id,
                showing.who(one.owner),
                one.fingerprint or "ask its owner",
                f"confirmed by {showing.who(one.confirmed_by)}" if one.confirmed_by else "pending",
            ]
            for one in answer.passkeys
        ),
    )


@app.command()
@connected
def confirm(
    connection: Connection,
    passkey: _PasskeyId,
    fingerprint: Annotated[str, typer.Argument(metavar="FINGERPRINT", help="From its owner, in person or on a call.")],
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Vouch that a pending passkey is its owner's. It replaces any that they had."""
    confirmed = calls.once(connection, "confirm_passkey", {"passkey": passkey}, fingerprint=fingerprint, note=note)
    if as_json:
        common.print_json(confirmed)
        return
    showing.done("Confirmed", f"{confirmed.fingerprint} as the passkey of {showing.who(confirmed.owner)}.")


@app.command()
@connected
def remove(connection: Connection, passkey: _PasskeyId, as_json: Json = False) -> None:
    """End a lost or unwanted passkey for good. The unspent approvals that it signed stop counting."""
    calls.once(connection, "remove_passkey", {"passkey": passkey})
    if as_json:
        common.print_json({"passkey_id": passkey})
        return
    showing.done("Removed", f"{passkey}.")
