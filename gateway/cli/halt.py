"""`gateway halt`."""

from typing import Annotated

import typer

from gateway.cli import calls, common, showing
from gateway.cli.common import Connection, Json, connected
from gateway.cli.options import Note
from gateway.model.errors import InvalidValue
from gateway.model.responses import Halt

app = common.group("Stop resumes and effects at once, and lift that.")


@app.command()
@connected
def add(
    connection: Connection,
    actions: Annotated[
        list[str] | None, typer.Option("--actions", metavar="PATTERN", help="Such as 'payments.*'. Repeats.")
    ] = None,
    agent_type: Annotated[str | None, typer.Option(metavar="TYPE", help="Only tasks of this agent type.")] = None,
    tag: Annotated[str | None, typer.Option("--tag", metavar="TAG", help="Only tasks with this tag.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole tenant.")] = False,
    note: Note = None,
    as_json: Json = False,
) -> None:
    """Halt the work that matches all of the options given."""
    if everything == (bool(actions) or agent_type is not None or tag is not None):
        raise InvalidValue("say what to halt: give any of --actions, --agent-type and --tag, or else --all")
    halt = calls.once(connection, "halt", actions=actions or None, agent_type=agent_type, tag=tag, note=note)
    if as_json:
        common.print_json(halt)
        return
    showing.done("Halted", f"{_covers(halt)}: {halt.halt_id}")


@app.command("list")
@connected
def list_halts(connection: Connection, as_json: Json = False) -> None:
    """List the tenant's standing halts."""
    answer = calls.once(connection, "list_halts")
    if as_json:
        common.print_json(answer)
    elif not answer.halts:
        common.hint("No halts.")
    else:
        rows = (
            [one.halt_id, _covers(one), one.by.subject, showing.when(one.at), one.note or ""] for one in answer.halts
        )
        common.table(["HALT", "STOPS", "BY", "SINCE", "NOTE"], rows)


@app.command()
@connected
def lift(
    connection: Connection,
    halt: Annotated[str, typer.Argument(metavar="HALT", help="Its id, from `gateway halt list`.")],
    as_json: Json = False,
) -> None:
    """Lift a halt."""
    calls.once(connection, "lift_halt", {"halt": halt})
    if as_json:
        common.print_json({"halt_id": halt})
        return
    showing.done("Lifted", f"{halt}.")


def _covers(halt: Halt) -> str:
    terms = {"actions": " ".join(halt.actions or ()), "agent type": halt.agent_type, "tag": halt.tag}
    return ", ".join(f"{name} {value}" for name, value in terms.items() if value) or "the whole tenant"
