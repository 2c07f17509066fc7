"""Steering a task: pause, continue, rewind, hand off, end it, or change its scopes."""

from typing import Any, NamedTuple

from gateway.model.errors import InvalidValue
from gateway.model.events import Event
from gateway.model.identity import Identity
from gateway.model.requests import Complete, Handoff, NewOwner, Noted, Rewind, SetScopes
from gateway.service.core import actions, checkpoints, log
from gateway.service.core.authority import OpenTask
from gateway.service.core.checkpoints import Checkpoint
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import Allowed, require
from gateway.service.core.facts import checkpoint_facts
from gateway.service.core.lease import require_lease
from gateway.service.core.redact_input import clean_note, note_detail, refuse_secret_ids, refuse_token_as_subject
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.reading import telling_only_viewers
from gateway.service.tasks.views import summary
from gateway.storage.tables import checkpoints as checkpoint_rows
from gateway.storage.tables import events


def pause(work: UnitOfWork, _: Noted) -> dict[str, Any]:
    task = work.task(checked=False)
    pause_if_put_back(work, task)
    allowed = require(work, "pause", task)
    task.fence()
    task.authority.status = "paused"
    return _steered(work, task, allowed)


def continue_(work: UnitOfWork, _: Noted) -> dict[str, Any]:
    task = work.task()
    allowed = require(work, "continue", task)
    task.authority.status = "active"
    _instruct(work, task)
    return _steered(work, task, allowed)


def terminate(work: UnitOfWork, _: Noted) -> dict[str, Any]:
    task = work.task()
    allowed = require(work, "terminate", task)
    task.authority.status = "terminated"
    return _steered(work, task, allowed, approvals=close(task))


def complete(work: UnitOfWork, ask: Complete) -> dict[str, Any]:
    task = work.task()
    if ask.lease is not None and task.authority.status != "completed":  # completing ends the lease, and may be retried
        require_lease(work, task, ask.lease)
    allowed = require(work, "complete", task)
    task.authority.status = "completed"
    return _steered(work, task, allowed, approvals=close(task))


def rewind(work: UnitOfWork, ask: Rewind) -> dict[str, Any]:
    task = work.task()
    with telling_only_viewers(work, task):
        target = checkpoints.load(work, task, ask.checkpoint_id)
    allowed = require(work, "rewind", task, checkpoint_facts(task, target), checkpoint=target.id)
    require_main_line(target)
    if work.caller.identity != task.authority.owner:
        _abandon_all_after(task, target)
    task.fence()
    task.authority.status = "active"
    checkpoints.set_head(task, "", target.id)
    _instruct(work, task)
    ended = actions.go_back_to(task, target.claimed)
    return _steered(work, task, allowed, checkpoint=target.id, approvals=ended or None)


def handoff(work: UnitOfWork, ask: Handoff) -> dict[str, Any]:
    task = work.task()
    to = ask.to if isinstance(ask.to, NewOwner) else NewOwner(subject=ask.to)
    refuse_token_as_subject(work, to.issuer, to.subject, to.on_behalf_of)
    owner = Identity(issuer=to.issuer or task.authority.owner.issuer, subject=to.subject, on_behalf_of=to.on_behalf_of)
    allowed = require(work, "handoff", task, {"request": {"to": owner.model_dump()}})
    _instruct(work, task)
    task.fence()
    task.authority.owner, task.authority.handed_off = owner, True
    task.add_principals(owner.subjects)
    return _steered(work, task, allowed, target=owner)


def set_scopes(work: UnitOfWork, ask: SetScopes) -> dict[str, Any]:
    task, scopes = work.task(), sorted(set(ask.scopes))
    refuse_secret_ids(work, scope=scopes)
    allowed = require(work, "set_scopes", task, {"request": {"scopes": scopes}})
    task.authority.scopes = scopes
    task.authority.revision += 1
    return _steered(work, task, allowed)


def close(task: OpenTask) -> list[str] | None:
    """Leave nothing for a holder or an approver to act on. Returns the approvals that ended."""
    task.fence()
    task.authority.declared, task.authority.requested, task.authority.started = [], [], []
    return actions.end_approvals(task) or None


def require_main_line(checkpoint: Checkpoint) -> None:
    if checkpoint.namespace:
        raise InvalidValue("a task cannot carry on from a checkpoint in a namespace; pick one that has none")


class Counts(NamedTuple):
    """What a task's record must have reached."""

    version: int
    epoch: int
    seq: int


def pause_if_put_back(work: UnitOfWork, task: OpenTask, logged: Counts | None = None, found: str | None = None) -> bool:
    """If the task's records are older than its events, bring their counts up to date and stop it for review.

    A scrub reads the whole log, and so sees more than the task's own rows show. It gives the counts, and its reason.
    """
    record, family = task.authority, task.family
    rows = events.after_version(work.tx, task.uid, record.version)
    unseen = [Event.model_validate_json(row.leaf) for row in rows if log.is_authentic(work.tenant.cipher, row)]
    if not (found or unseen) and record.family_version <= family.record.version:
        return False
    logged = logged or Counts(0, 0, 0)
    record.version = max([record.version, logged.version, *(event.task_version or 0 for event in unseen)])
    record.epoch = max([record.epoch, logged.epoch, *(event.epoch or 0 for event in unseen)])
    record.seq = max(record.seq, logged.seq, checkpoint_rows.last_seq(work.tx, task.uid))
    family.record.version, family.changed = max(family.record.version, record.family_version), True
    task.stop_for_review()
    work.emit("steer", task, operation="pause", actor=GATEWAY, reasons=[found or "records_put_back"])
    work.gated = work.witnessed = True
    return True


def _instruct(work: UnitOfWork, task: OpenTask) -> None:
    task.authority.instruction = clean_note(work) or task.authority.instruction
    task.reviewed(work.request.call.route, work.caller.identity, work.now)


def _abandon_all_after(task: OpenTask, target: Checkpoint) -> None:
    record = task.authority
    if target.id != record.head:
        # What was attached to it is the output of the very step that is being undone.
        task.index.put("attached", "", target.label, value=None)
    # Going back to an abandoned checkpoint reclaims the way there.
    ranges = [
        (target.seq + 1, last) if first <= target.seq <= last else (first, last) for first, last in record.abandoned
    ]
    ranges.append((target.seq + 1, record.seq))
    record.abandoned = [(first, last) for first, last in dict.fromkeys(ranges) if first <= last]


def _steered(work: UnitOfWork, task: OpenTask, allowed: Allowed, **members: Any) -> dict[str, Any]:
    detail = note_detail(clean_note(work))
    work.emit("steer", task, detail, operation=work.request.call.route, decision=allowed.id, **members)
    work.witnessed = True
    return summary(task)
