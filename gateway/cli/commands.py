"""Every command and group, in the order of `gateway --help`."""

from typing import NamedTuple


class Command(NamedTuple):
    target: str
    """`module:name` under gateway.cli, of a function or of a `typer.Typer`. It is imported only when it is run."""
    section: str
    summary: str


START, WORK, EVIDENCE, OPERATE = "Get started", "Work with tasks", "Evidence", "Operate"

COMMANDS: dict[str, Command] = {
    "serve": Command("serve:serve", START, "Serve the HTTP API."),
}
