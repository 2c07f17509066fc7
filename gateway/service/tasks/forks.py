"""A fork is a new task from a checkpoint. It shares the family's chunks and effect ledger, and gets no approval.

Nor is it a way round an operator: what stops a task, or cuts its scopes, reaches the forks that its agent made.
"""

from typing import Any

from gateway.model import limits
from gateway.model.encoding import new_id
from gateway.model.errors import Conflict, IntegrityError, TooLarge
from gateway.model.identity import Identity
from gateway.model.requests import Fork
from gateway.sealing.cipher import damaged
from gateway.service.core import actions, checkpoints
from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import require, telling_only_viewers
from gateway.service.core.facts import checkpoint_facts
from gateway.service.core.redact_input import clean_note, note_detail, refuse_secret_ids
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.views import summary


def fork(work: UnitOfWork, ask: Fork) -> dict[str, Any]:
    source = work.task()
    refuse_secret_ids(work, task_id=ask.task_id)
    with telling_only_viewers(work, source):
        start = checkpoints.load(work, source, ask.checkpoint_id)
    others = [other for other in _history(work, source) if other.id != start.id] if ask.history else []
    facts = checkpoint_facts(source, start, *others) | {"request": {"task_id": ask.task_id}}
    allowed = require(work, "fork", source, facts, checkpoint=start.id)
    checkpoints.require_main_line(start)

    request = work.retry_mac(source.family, source.uid)
    if (existing := work.find_task(ask.task_id)) is not None:
        if request and existing.authority.request == request:
            return summary(existing)
        raise Conflict("a task with that id exists; pick another id for the fork", code="task_exists")

    note, kept = clean_note(work), {"owner", "scopes", "handed_off", "tags", "agent_type", "last_review"}
    fields = source.authority.model_dump(include=kept) | {"forked_from": source.name, "instruction": note}
    by_owner, limit = (
        work.caller.identity == source.authority.owner,
        scope_limit_of_id(work.earlier_tasks(ask.task_id), source.authority.owner),
    )
    task = work.new_task(source.family, name=ask.task_id, principals=[], request=request, **fields)
    task.authority.forked_by_operator = not by_owner or None
    task.inherit(source, by_owner=by_owner)
    task.limit_scopes(limit)
    if task.authority.last_review:
        task.authority.last_review.seq = 0  # the fork counts its own steps
    event = {"operation": "fork", "decision": allowed.id, "checkpoint": start.id}
    work.emit("steer", source, note_detail(note), **event)
    work.emit("steer", task, **event)

    copies: dict[str, str] = {}
    for original in sorted([start, *others], key=lambda checkpoint: checkpoint.seq):
        copies[original.id] = _copy(work, source, task, original, copies, allowed.id)
    checkpoints.set_head(task, "", copies[start.id])
    actions.go_back_to(task, start.claimed)
    return summary(task)


def pause(work: UnitOfWork, source: OpenTask) -> list[str]:
    """Returns those that were running."""
    paused = []
    for task in _agents_forks(work, source):
        record = task.authority
        if record.status == "active" or (record.status == "paused" and record.paused_by_restore):
            paused.append(task.name)
            task.pause()
        elif record.status in ("completed", "deleted") and not record.stopped_with_source:
            record.stopped_with_source = True
        else:
            continue
        follow_family(work, task, "pause", "source_stopped")
    return paused


def cut_scopes(work: UnitOfWork, source: OpenTask) -> list[str]:
    """Returns those that lost a scope. None gains one."""
    cut = []
    for task in _agents_forks(work, source):
        before = task.authority.scopes, task.authority.scope_limit
        task.limit_scopes(source.authority.scopes)
        if (task.authority.scopes, task.authority.scope_limit) != before:
            task.authority.revision += 1
            follow_family(work, task, "set_scopes", "source_cut")
        if task.authority.scopes != before[0] and task.authority.status != "deleted":
            cut.append(task.name)
    return cut


def follow_family(work: UnitOfWork, task: OpenTask, operation: str, reason: str, **members: Any) -> None:
    """Record that a change to a relative has reached this task."""
    last_change = task.authority.updated_at
    work.emit("steer", task, operation=operation, actor=GATEWAY, reasons=[reason], **members)
    if task.authority.status not in ("active", "paused"):
        task.authority.updated_at = last_change  # retention counts from when it ended


def scope_limit_of_id(deleted: list[OpenTask], owner: Identity) -> list[str] | None:
    """What an operator left to the last task of an id that this owner had."""
    theirs = last_of([task for task in deleted if owner.subject in task.authority.principals])
    return theirs.authority.scope_limit if theirs else None


def last_of(deleted: list[OpenTask]) -> OpenTask | None:
    return max(deleted, key=lambda task: (task.authority.created_at, task.authority.family_version), default=None)


def _agents_forks(work: UnitOfWork, source: OpenTask) -> list[OpenTask]:
    """And their forks in turn. One that an operator made, or has handed off since, is the operator's own business."""
    try:
        members = work.members(source.family.id)
    except IntegrityError:
        raise IntegrityError(
            "another task of this family is missing, damaged or put back, so nothing was changed; "
            "pause this one, which repairs what it can, or try again with `leave_forks`"
        ) from None
    left = [task for task in members if task is not source and _is_agents(task)]
    found, names = list[OpenTask](), {source.name}
    while more := [task for task in left if task.authority.forked_from in names]:
        found, names = found + more, {task.name for task in more}
        left = [task for task in left if task not in more]
    return found


def _is_agents(fork: OpenTask) -> bool:
    record = fork.authority
    return not record.forked_by_operator and (record.inherited_until or 0) <= record.created_at


def _history(work: UnitOfWork, task: OpenTask) -> list[Checkpoint]:
    found = []
    for seq, row in checkpoints.rows_newest_first(work, task):
        if row is None:
            raise damaged("checkpoint")
        if not row.pruned and not task.is_abandoned(seq):
            found.append(checkpoints.opened(work, task, row))
        if len(found) > limits.FORKED_CHECKPOINTS:
            raise TooLarge(f"a fork may copy {limits.FORKED_CHECKPOINTS:,} checkpoints; prune, or fork without history")
    return found


def _copy(
    work: UnitOfWork, source: OpenTask, task: OpenTask, original: Checkpoint, copies: dict[str, str], decision: str
) -> str:
    manifest = original.manifest
    # The original's time is kept, so that forking does not get round an age limit.
    place = {"checkpoint": new_id("ck"), "parent": copies.get(manifest.parent or ""), "saved_at": manifest.saved_at}
    label = str(original.about.get("label", place["checkpoint"]))
    if attached := checkpoints.attachment_names(source, original.namespace, original.label):
        task.index.put("attached", original.namespace, label, value=attached)
    attachments = checkpoints.attachments_in_event(task, original.namespace, label)
    event = {"decision": decision, "attachments": attachments and [attachments]}
    return checkpoints.seal(work, task, original.about, event, **place, state=manifest.state).id
