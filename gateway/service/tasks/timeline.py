"""A task's story for people: its audit events, and the objective behind its pending actions. Never its state."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from gateway.model.errors import IntegrityError
from gateway.model.events import Event
from gateway.model.jsonvalue import decode
from gateway.model.requests import Timeline
from gateway.service.core import actions, checkpoints, clients, ledger, log
from gateway.service.core.authority import OpenTask
from gateway.service.core.decisions import require
from gateway.service.core.facts import checkpoint_facts
from gateway.service.core.work import SALT_BYTES, UnitOfWork
from gateway.storage.database.transactions import Row
from gateway.storage.tables import events

_BATCH = 200
_SCANNED_PER_PAGE = 2000
_LAST_ROW = 2**63 - 1
_LOOKS = {"view", "timeline", "objective", "list_effects"}
_FOR_APPROVERS = {"approval", "rejection"}
_SHOWN = {"id", "type", "time", "actor", "outcome", "policy", "operation", "decision", "epoch", "approvals", "target"}
_SHOWN |= {"escrow_kept", "escrow_released", "warnings"}

_Place = tuple[int, int]
"""The highest task version, and the highest row of a refusal, that are still to come."""


def timeline(work: UnitOfWork, ask: Timeline) -> dict[str, Any]:
    task = work.task()
    latest = task.authority.version
    require(work, "timeline", task)
    version, last_row = map(int, ask.before.split("-")) if ask.before else (latest, _LAST_ROW)
    reader, entries = _Reader(work, task), list[dict[str, Any]]()
    for scanned, (place, number, row) in enumerate(_newest_first(work, task, (min(version, latest), last_row))):
        if len(entries) == ask.limit or scanned == _SCANNED_PER_PAGE:
            return {"events": entries, "next": "-".join(map(str, place))}
        event = reader.authentic(number, row)
        if event is None or row is None:
            entries.append({"type": "damaged", "version": number})
        elif ask.looks or not (event.outcome == "allow" and event.operation in _LOOKS):
            entries.append(reader.entry(event, row))
    return {"events": entries, "next": None}


def objective(work: UnitOfWork, _: None) -> dict[str, Any]:
    """One field of the record, and only while there is something to approve."""
    task = work.task()
    if not task.authority.head:  # a restore lost its checkpoints
        require(work, "objective", task, checkpoint_facts(task))
        return {"objective": None}
    checkpoint = checkpoints.load(work, task)
    require(work, "objective", task, checkpoint_facts(task, checkpoint), checkpoint=checkpoint.id)
    return {"objective": checkpoint.claimed.get("objective") if actions.listed(task) else None}


def _newest_first(work: UnitOfWork, task: OpenTask, start: _Place) -> Iterator[tuple[_Place, int | None, Row | None]]:
    """Each event's place, version and row. The task's record says which versions exist, so a missing row shows."""
    version, last_row = start
    numbered: dict[int, Row] = {}
    refusals: list[Row] = []
    fetched_from, more_refusals = version + 1, True
    while True:
        if 0 < version < fetched_from:
            fetched_from = max(1, version - _BATCH + 1)
            numbered = events.of_task(work.tx, task.uid, fetched_from, version)
        if not refusals and more_refusals:
            refusals = events.refusals(work.tx, task.uid, last_row, _BATCH)
            more_refusals = len(refusals) == _BATCH
        row = numbered.get(version)
        if refusals and (version == 0 or (row is not None and refusals[0].id > row.id)):
            refusal = refusals.pop(0)
            yield (version, refusal.id), None, refusal
            last_row = refusal.id - 1
        elif version:
            yield (version, refusals[0].id if refusals else 0), version, row
            version -= 1
        else:
            return


class _Reader:
    """Shows a caller what it may see of an event. Messages and notes can quote state, so few people see them."""

    def __init__(self, work: UnitOfWork, task: OpenTask) -> None:
        self._work, self._task = work, task
        involved = {subject.lower() for subject in task.authority.principals}
        outsider = involved.isdisjoint(subject.lower() for subject in work.caller.subjects)
        outsider = outsider and not clients.is_borrowed(task.authority, work.caller)
        self._operates = outsider and "operator" in work.caller.roles and work.caller.identity.on_behalf_of is None
        self._approves = outsider and "approver" in work.caller.roles

    def authentic(self, version: int | None, row: Row | None) -> Event | None:
        if row is None or not log.is_authentic(self._work.tenant.cipher, row):
            return None
        event, task = Event.model_validate_json(row.leaf), self._task
        if version is None:
            return event if (event.type, event.task) == ("refusal", task.name) else None
        return event if (event.task_uid, event.task_version) == (task.uid, version) else None

    def entry(self, event: Event, row: Row) -> dict[str, Any]:
        own = event.actor == self._work.caller.identity
        entry = event.model_dump(include=_SHOWN, exclude_none=True) | {
            "version": event.task_version,
            "checkpoints": event.checkpoints or ([event.checkpoint] if event.checkpoint else []),
            "reasons": [{"code": code, "message": ""} for code in event.reasons or ()],
            "source": event.source if own or self._operates else None,
            "effect_key": event.effect and self._effect_keys.get(event.effect),
        }
        try:
            detail = self._detail(event, row)
        except IntegrityError:
            return entry | {"damaged": True}
        if event.type == "decision":
            entry["action"] = (detail["input"].get("action") or {}).get("name")
            if own:  # policy worded its messages for the one who asked
                entry["reasons"] = detail["result"]["reasons"]
        elif own or self._operates or (self._approves and event.type in _FOR_APPROVERS):
            entry["note"] = detail.get("note")
        return entry

    def _detail(self, event: Event, row: Row) -> Any:
        if event.commitment is None:
            return {}
        return decode(self._task.family.cipher.decrypt("event detail", event.id, row.detail)[SALT_BYTES:])

    @cached_property
    def _effect_keys(self) -> dict[str, str]:
        family = self._task.family
        return {family.mac("effect", entry.key): entry.key for entry in ledger.every(family)}
