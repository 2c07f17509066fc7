"""`gateway policy upgrade`: take this release's default policy."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli import common, options
from gateway.cli.common import REFUSED, Config, Json, say
from gateway.cli.policy_common import Folder, policy_settings, refusing_broken, show_problems

if TYPE_CHECKING:
    from gateway.policy.tooling.upgrade import Plan

_WORDS = {
    "add": "new in this release",
    "update": "you have not edited it",
    "remove": "no longer a default, and you have not edited it",
    "merge": "your edits stay, with this release's changes",
    "conflict": "you have edited it, and this release changes it like this",
    "move": "a new default has the name of your file",
    "replace": "as you asked",
    "keep": "your version stays",
    "skip": "you removed it, or the default tests",
}
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def upgrade(
    folder: Folder = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show and check the result, and write nothing.")] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Leave this edited default file as it is. Repeat it.")
    ] = None,
    replace: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Take the new default, and save yours as FILE.orig.")
    ] = None,
    yes: options.Yes = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Take this release's default policy. data.json, your own files and your edits are kept."""
    from gateway.policy.runtime.files import Problem
    from gateway.policy.tooling import upgrade as upgrading

    settings = policy_settings(config, required=folder is None)
    folder = folder or settings.folder
    with refusing_broken(as_json, folder):
        plan = upgrading.plan(folder, settings, keep=keep or (), replace=replace or ())
    if not as_json:
        _show_changes(plan)
    if plan.touches_edits and not (plan.problems or dry_run or yes):
        if options.at_terminal() and not as_json:
            options.confirm("Change your files as shown?", yes)
        else:
            plan.problems.append(Problem("unconfirmed", "this would change files of yours; to go ahead, give --yes"))
    written = bool(plan.writes) and not (plan.problems or dry_run)
    if written:
        upgrading.carry_out(plan)
    if as_json:
        listed = {"changes": [*map(asdict, plan.changes)], "problems": [*map(asdict, plan.problems)]}
        common.print_json({"ok": not plan.problems, "written": written, **listed})
    elif plan.problems:
        show_problems(plan.problems, folder)
        common.hint("Nothing was written.")
    elif written:
        say(("Upgraded", "bold green"), f" {folder}")
        common.hint("Run `gateway policy test`. If you serve bundles, build and activate a new one.")
    else:
        outcome = "would pass the check; nothing was written" if plan.writes else "is up to date"
        say(("OK", "bold green"), f": {folder} {outcome}")
    if plan.problems:
        raise typer.Exit(REFUSED)


def _show_changes(plan: "Plan") -> None:
    for change in plan.changes:
        saved = f"; yours goes to {change.saved_as}" if change.saved_as else ""
        say((f"{change.action:<9}", "bold"), f"{change.file}: {_WORDS[change.action]}{saved}")
        for line in change.diff.splitlines():
            say((f"    {line.expandtabs(4)}", _COLOURS.get(line[:1], "dim")))
