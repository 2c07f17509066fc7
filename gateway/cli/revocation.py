"""`gateway revocation`."""

from typing import Annotated

import typer

from gateway.cli import calls, common, showing
from gateway.cli.common import Connection, Json, connected
from gateway.cli.options import Note

app = common.group("Stop an agent or a person, and lift that.")


@app.command()
@connected
def add(
    connection: Connection,
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="An agent, or a person that agents act for.")],
    issuer: Annotated[str | None, typer.Option(metavar="URL", help="Default: every issuer.")] = None,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Revoke a subject at once: its saves, resumes, effects and approvals stop counting."""
    revocation = calls.once(connection, "revoke", subject=subject, issuer=issuer, note=note)
    for warning in revocation.warnings:
        common.say((f"Warning: {warning.message}.", "yellow"), err=True)
    if as_json:
        common.print_json(revocation)
        return
    showing.done(
        "Revoked", f"{revocation.subject} of {revocation.issuer or 'every issuer'}: {revocation.revocation_id}"
    )
    if revocation.tasks_stopped is not None:
        check = (
            ""
            if revocation.tasks_stopped
            else " If it is an agent, or a person that agents act for, check its spelling."
        )
        common.say(f"That stops {common.counted(revocation.tasks_stopped, 'open task')}.{check}")


@app.command("list")
@connected
def list_revocations(connection: Connection, as_json: Json = False) -> None:
    """List the tenant's revocations."""
    answer = calls.once(connection, "list_revocations")
    if as_json:
        common.print_json(answer)
        return
    if not answer.revocations:
        common.hint("No revocations.")
        return
    common.table(
        ["REVOCATION", "SUBJECT", "ISSUER", "SINCE"],
        ([one.revocation_id, one.subject, one.issuer or "any", showing.when(one.at)] for one in answer.revocations),
    )


@app.command()
@connected
def lift(
    connection: Connection,
    revocation: Annotated[str, typer.Argument(metavar="REVOCATION", help="Its id, from `gateway revocation list`.")],
    as_json: Json = False,
) -> None:
    """Lift a revocation."""
    calls.once(connection, "reinstate", {"revocation": revocation})
    if as_json:
        common.print_json({"revocation_id": revocation})
        return
    showing.done("Lifted", f"{revocation}.")
