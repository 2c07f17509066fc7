"""`gateway approval`."""

import contextlib
from typing import Annotated, Any

import typer

from gateway.cli import calls, common, options, showing
from gateway.cli.common import Connection, Json, connected
from gateway.cli.options import ExpiresIn, Note, TaskId, Yes
from gateway.model.errors import Denied, Gone, IntegrityError, InvalidValue, NotFound
from gateway.model.responses import Approval, PendingAction, TaskView

app = common.group("See exactly what agents are about to do, and approve or reject it.")

_Digest = Annotated[
    str | None,
    typer.Argument(
        metavar="[DIGEST]", help="From `gateway approval list`. Without it, you are shown the action first."
    ),
]


@app.command("list")
@connected
def list_pending(
    connection: Connection,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="Default: every task you may see.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Include actions that need no approval.")] = False,
    as_json: Json = False,
) -> None:
    """Show pending actions, with their exact arguments, digests and approvals."""
    with calls.opened(connection) as api:
        views = _open_tasks(api, everything) if task is None else [api.call("view", {"task": task})]
        found = [
            (view.task_id, action)
            for view in views
            for action in view.pending_actions
            if everything or (action.approvals_required and action.status != "started")
        ]
        objectives = {} if as_json else {name: _objective(api, name) for name in dict(found)}
    if as_json:
        common.print_json({"pending_actions": [{"task_id": name, **dict(action)} for name, action in found]})
        return
    for name, action in found:
        showing.pending_action(name, action, objectives[name])
        common.say()
    common.hint("Answer with `gateway approval approve TASK DIGEST`, or `reject`." if found else "Nothing is pending.")


@app.command()
@connected
def approve(
    connection: Connection,
    task: TaskId,
    digest: _Digest = None,
    expires_in: ExpiresIn = None,
    note: Note = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Approve one exact action. The approval is spent when the action starts."""
    with calls.opened(connection) as api:
        digest = _chosen(api, task, "Approve", yes, err=as_json) if digest is None else digest
        given: Approval = api.call("approve", {"task": task}, action_digest=digest, expires_in=expires_in, note=note)
    if as_json:
        common.print_json(given)
        return
    showing.done("Approved", f"{given.action_digest} in task {task}.")
    showing.field("approval", f"{given.approval_id}, until {showing.when(given.expires_at)}")


@app.command()
@connected
def reject(
    connection: Connection,
    task: TaskId,
    digest: _Digest = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. The agent sees it.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Refuse a pending action, and void its approvals."""
    with calls.opened(connection) as api:
        digest = _chosen(api, task, "Reject", yes, err=as_json) if digest is None else digest
        rejected = api.call("reject", {"task": task}, action_digest=digest, note=note)
    if as_json:
        common.print_json(rejected)
        return
    showing.done("Rejected", f"{rejected.action['name']} in task {task}.")


@app.command()
@connected
def withdraw(
    connection: Connection,
    task: TaskId,
    approval: Annotated[str, typer.Argument(metavar="APPROVAL", help="Its id, from `gateway approval list`.")],
    as_json: Json = False,
) -> None:
    """Take an approval back before it is spent."""
    calls.once(connection, "withdraw", {"task": task, "approval": approval})
    if as_json:
        common.print_json({"approval_id": approval})
        return
    showing.done("Withdrew", f"{approval}.")


def _open_tasks(api: calls.Api, everything: bool) -> list[TaskView]:
    tasks, _ = api.pages("list_tasks", {}, "after", 500, None, pending=True, needs_approval=not everything)
    views, hidden = [], 0
    for task in tasks:
        if task.status in ("active", "paused"):
            try:
                with contextlib.suppress(NotFound, Gone):  # removed since it was listed
                    views.append(api.call("view", {"task": task.task_id}))
            except Denied:
                hidden += 1
    if hidden:
        common.hint(f"Left out: {common.counted(hidden, 'task')} with pending actions that you may not see.")
    return views


def _objective(api: calls.Api, task: str) -> Any:
    """Policy may keep it from someone who can still judge the action."""
    try:
        return api.call("objective", {"task": task}).objective
    except (Denied, NotFound, Gone, IntegrityError):
        return None


def _chosen(api: calls.Api, task: str, verb: str, yes: bool, *, err: bool) -> str:
    """The digest of what the person was shown, so that an action that changes meanwhile is not the one approved."""
    view: TaskView = api.call("view", {"task": task})
    waiting: list[PendingAction] = [action for action in view.pending_actions if action.status == "awaiting_approval"]
    if len(waiting) != 1:
        raise InvalidValue(
            f"{len(waiting) or 'no'} actions of {task} await approval; give the digest of the one you mean, "
            f"from `gateway approval list {task}`"
        )
    showing.pending_action(task, waiting[0], _objective(api, task), err=err)
    options.confirm(f"{verb} this action?", yes, "give the action's digest after the task's id")
    return waiting[0].digest
