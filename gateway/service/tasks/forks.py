"""A new task from a checkpoint. It shares the family's chunks and effect ledger, and gets no approval."""

from typing import Any

from gateway.model import limits
from gateway.model.encoding import new_id
from gateway.model.errors import Conflict, TooLarge
from gateway.model.requests import Fork
from gateway.sealing.cipher import damaged
from gateway.service.core import actions, checkpoints
from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.decisions import require
from gateway.service.core.facts import checkpoint_facts
from gateway.service.core.redact_input import clean_note, note_detail, refuse_secret_ids
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.reading import telling_only_viewers
from gateway.service.tasks.steering import require_main_line
from gateway.service.tasks.views import summary


def fork(work: UnitOfWork, ask: Fork) -> dict[str, Any]:
    source = work.task()
    refuse_secret_ids(work, task_id=ask.task_id)
    with telling_only_viewers(work, source):
        start = checkpoints.load(work, source, ask.checkpoint_id)
    others = [other for other in _history(work, source) if other.id != start.id] if ask.history else []
    facts = checkpoint_facts(source, start, *others) | {"request": {"task_id": ask.task_id}}
    allowed = require(work, "fork", source, facts, checkpoint=start.id)
    require_main_line(start)

    request = work.retry_mac(source.family, source.uid)
    if (existing := work.find_task(ask.task_id)) is not None:
        if request and existing.authority.request == request:
            return summary(existing)
        raise Conflict("a task with that id exists; pick another id for the fork", code="task_exists")

    note, kept = clean_note(work), {"owner", "scopes", "handed_off", "tags", "agent_type", "last_review"}
    fields = source.authority.model_dump(include=kept) | {"forked_from": source.name, "instruction": note}
    task = work.new_task(source.family, name=ask.task_id, principals=[], request=request, **fields)
    task.inherit(source)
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
    work.witnessed = True
    return summary(task)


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
    copy = checkpoints.seal(work, task, original.about, decision, **place, state=manifest.state)
    if attached := checkpoints.attachment_names(source, original.namespace, original.label):
        task.index.put("attached", copy.namespace, copy.label, value=attached)
    return copy.id
