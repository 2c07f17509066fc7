"""Holds a family's sealed records against the log, and pauses the tasks whose records are older than it."""

from contextlib import suppress
from dataclasses import dataclass

import orjson

from gateway.model.errors import IntegrityError, RollbackDetected
from gateway.service.core import commit, ledger, log
from gateway.service.core.authority import Family, OpenTask
from gateway.service.core.work import UnitOfWork
from gateway.service.scrub.events import LogNotes
from gateway.service.scrub.run import Code, Run
from gateway.service.tasks.steering import Counts, pause_if_put_back
from gateway.storage.database.transactions import Row
from gateway.storage.tables import events, tasks

_REVIEW = "compare its timeline with what it did, then continue or terminate it"
_MESSAGES: dict[Code, str] = {
    "records_put_back": f"the task's records are older than its events, so spent approvals may be back; {_REVIEW}",
    "events_missing": f"some of the task's events are gone, so its records may be older ones; {_REVIEW}",
    "ledger_put_back": "the effect ledger of the task's family may be an older one, so an effect could run twice; "
    "record each effect that it lacks by settling it with its action, then continue the task",
}


@dataclass(frozen=True)
class Member:
    uid: str
    name: str
    saves: int


def check_family(run: Run, notes: LogNotes, family: str) -> list[Member]:
    """Returns the tasks whose records can be opened."""
    with run.look() as work:
        rows = tasks.in_family_with_columns(work.tx, work.tenant.name, family)
        members = [task for row in rows if (task := _checked(run, work, notes, row)) is not None]
        run.report.tasks += len(rows)
        due = _due_for_pause(notes, members)
        for task in members:
            if task.uid in due:
                run.found(due[task.uid], _MESSAGES[due[task.uid]], task.name)
        if members and not due and _lost_effects(notes, members):
            run.found("ledger_put_back", _MESSAGES["ledger_put_back"], members[0].name)
    if due:
        with suppress(RollbackDetected):  # it is reported already, and blocks more than a pause would
            run.report.paused += commit.run(run.context, run.request, lambda work: _pause(run, work, notes, family))
    return [Member(task.uid, task.name, task.authority.seq) for task in members]


def _checked(run: Run, work: UnitOfWork, notes: LogNotes, row: Row) -> OpenTask | None:
    if row.wrapped_key is None and _was_erased(work, notes, row):
        return None
    try:
        task = work.glance_at(row, checked=False)
    except IntegrityError:
        message = "the task's record, or its family's record or key, is missing or changed; restore it from a backup"
        run.found("task_damaged", message, row.name)
        return None
    if bool(row.live) == (task.authority.status == "deleted") or (row.status == "deleted") == bool(row.live):
        run.found(
            "task_damaged", "the task's row and its record disagree on whether it is deleted; restore it", row.name
        )
    if notes.task(row.uid).erased:
        run.found("erasure_undone", "the task was erased, and its key has been put back; erase it again", task.name)
    return task


def _was_erased(work: UnitOfWork, notes: LogNotes, row: Row) -> bool:
    logged = notes.task(row.uid)
    if logged.erased:
        return True
    since = events.after_version(work.tx, row.uid, logged.version)
    if any(orjson.loads(new.leaf)["type"] == "erase" for new in since if log.is_authentic(work.tenant.cipher, new)):
        return True
    # An erasure that a restore applied again names no task in the log.
    return bool(work.context.witness.withdrawals(work.tenant.name).get(row.family, {}).get("erased"))


def _due_for_pause(notes: LogNotes, members: list[OpenTask]) -> dict[str, Code]:
    """By uid. The records remember what a pause has answered, so an operator's review is not undone."""
    if not members:
        return {}
    family, due = members[0].family, dict[str, Code]()
    for task in members:
        if task.authority.version < notes.task(task.uid).version:
            due[task.uid] = "records_put_back"
        elif notes.lost_events(task.uid) > (task.authority.lost_events or 0):
            due[task.uid] = "events_missing"
    ledger_in_doubt = (
        any(notes.lost_events(task.uid) > (task.authority.lost_events or 0) for task in members)
        or any(task.authority.family_version > family.record.version for task in members)
        or _lost_effects(notes, members) > (family.record.lost_effects or 0)
    )
    for task in members if ledger_in_doubt else ():
        if task.authority.status in ("active", "paused") or task.authority.family_version > family.record.version:
            due.setdefault(task.uid, "ledger_put_back")
    return due


def _lost_effects(notes: LogNotes, members: list[OpenTask]) -> int:
    family: Family = members[0].family
    try:
        kept = sum(notes.is_caught_up(family.mac("effect", entry.key), entry) for entry in ledger.every(family))
    except IntegrityError:
        return 0  # a damaged ledger refuses every effect, and is reported with the family's content
    return max(0, sum(notes.task(task.uid).effects for task in members) - kept)


def _pause(run: Run, work: UnitOfWork, notes: LogNotes, family: str) -> list[str]:
    """Decides again, on records that the commit will find unchanged."""
    run.require_same_generation(work)
    tenant, members = work.tenant.name, []
    for row in work.rows(lambda tx: tasks.in_family(tx, tenant, family)):
        with suppress(IntegrityError):
            members.append(work.open_task(row, checked=False))
    due = _due_for_pause(notes, members)
    for task in members:
        if task.uid in due:
            logged, lost = notes.task(task.uid), notes.lost_events(task.uid)
            # Each lost event may have raised the epoch, and no lease may be issued twice.
            unanswered = max(0, lost - (task.authority.lost_events or 0))
            epoch = max(logged.epoch, task.authority.epoch) + unanswered
            pause_if_put_back(
                work, task, Counts(max(logged.version, logged.events + lost), epoch, logged.saves), due[task.uid]
            )
            task.authority.lost_events = lost or None
            task.family.record.lost_effects = _lost_effects(notes, members) or None
    return [task.name for task in members if task.uid in due]
