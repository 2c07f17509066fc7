"""`gateway retention`."""

from collections import Counter
from typing import Annotated

import typer

from gateway.cli import common, options, tenants
from gateway.model.responses import TaskSummary

app = common.group("Apply the retention rules of gateway.toml; archive tasks or put them on legal hold.")

_Lift = Annotated[bool, typer.Option("--lift", help="Undo it.")]


@app.command()
def run(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be removed.")] = False,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: every tenant.")] = None,
    config: common.Config = None,
    as_json: common.Json = False,
) -> None:
    """Remove what no rule keeps, and finish any clean-up that was interrupted. It is safe while the gateway serves."""
    from gateway.service.retention import Outcome, apply_rules

    listed: list[Outcome] = []
    actions: Counter[str] = Counter()
    removed = 0
    with common.open_service(config) as service:
        if tenant is not None:
            tenants.require_known(service, tenant)
        if not service.context.settings.retention.rules:
            common.hint("No rule is set, so everything is kept. Add the line [[retention.rules]] to gateway.toml.")
        for outcome in apply_rules(service.context, tenant=tenant, dry_run=dry_run):
            actions[outcome.action] += 1
            removed += len(outcome.checkpoints)
            if as_json:
                listed.append(outcome)
            elif outcome.action != "tidy":
                what = outcome.error or common.counted(len(outcome.checkpoints), "checkpoint")
                where = "/".join(filter(None, (outcome.tenant, outcome.task)))
                common.say((f"{outcome.action:7}", "bold red" if outcome.error else "bold"), f"{where}: {what}")
    if as_json:
        common.print_json({"dry_run": dry_run, "checkpoints_removed": removed, "outcomes": [*map(vars, listed)]})
    else:
        tidied = f" Finished {common.counted(actions['tidy'], 'clean-up')}." if actions["tidy"] else ""
        common.say(
            ("Would remove" if dry_run else "Removed", "bold green"),
            f" {common.counted(removed, 'checkpoint')}, deleting {common.counted(actions['delete'], 'task')}.{tidied}",
        )
    if actions["failed"]:
        raise typer.Exit(common.REFUSED)


@app.command()
@common.connected
def hold(
    connection: common.Connection,
    task: options.TaskId,
    lift: _Lift = False,
    note: options.Note = None,
    as_json: common.Json = False,
) -> None:
    """Put a task on legal hold: no rule, prune, delete or erase can remove anything of it. Needs an operator."""
    with connection.client() as client:
        _show(client.set_retention(task, legal_hold=not lift, note=note), as_json)


@app.command()
@common.connected
def archive(
    connection: common.Connection,
    task: options.TaskId,
    lift: _Lift = False,
    note: options.Note = None,
    as_json: common.Json = False,
) -> None:
    """Archive a task: the retention rules pass over it. Needs an operator."""
    with connection.client() as client:
        _show(client.set_retention(task, archived=not lift, note=note), as_json)


def _show(task: TaskSummary, as_json: bool) -> None:
    if as_json:
        common.print_json(task)
        return
    held, archived = ("" if flag else "not " for flag in (task.legal_hold, task.archived))
    common.say(f"{task.task_id} is {held}on legal hold, and {archived}archived.")
