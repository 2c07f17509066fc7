"""Archiving a task and putting it on legal hold. Both are an operator's word, in the task's record."""

from contextlib import suppress
from typing import Any

from gateway.model.encoding import new_id
from gateway.model.errors import Conflict, IntegrityError
from gateway.model.requests import SetRetention
from gateway.service.core.authority import OpenTask
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import require
from gateway.service.core.redact_input import clean_note, note_detail
from gateway.service.core.work import UnitOfWork
from gateway.service.tasks.views import summary

_CHANGES = {"legal_hold": ("hold_lifted", "hold_placed"), "archived": ("unarchived", "archived")}


def set_retention(work: UnitOfWork, ask: SetRetention) -> dict[str, Any]:
    task = work.task()
    asked = {kind: wanted for kind in _CHANGES if (wanted := getattr(ask, kind)) is not None}
    allowed = require(work, "set_retention", task, {"request": asked})
    for kind, wanted in asked.items():
        hold_id = getattr(task.authority, kind) or (new_id("hd") if wanted else None)
        setattr(task.authority, kind, hold_id if wanted else None)
        if hold_id is not None:
            entry = {"task_uid": task.uid, "keeps": kind} | ({} if wanted else {"lifted_at": work.now})
            work.withdrawals[hold_id] = entry
    event = {"operation": "set_retention", "reasons": [_CHANGES[kind][wanted] for kind, wanted in asked.items()]}
    work.emit("steer", task, note_detail(clean_note(work)), decision=allowed.id, **event)
    return summary(task)


def require_no_hold(*held: OpenTask) -> None:
    """In code, so that no policy can allow what a hold forbids. Policy says who may lift one."""
    if any(task.authority.legal_hold for task in held):
        raise Conflict(
            "the task, or one that shares its key, is on legal hold, so nothing of it can be removed; "
            "an operator can lift that with `gateway retention hold --lift`",
            code="legal_hold",
        )


def reapply(work: UnitOfWork, witnessed: dict[str, Any]) -> None:
    """After a restore, or retention would delete what was put on hold since the backup."""
    for hold_id, entry in witnessed.items():
        if (kind := entry.get("keeps")) not in _CHANGES or "lifted_at" in entry:
            continue
        with suppress(IntegrityError):  # retention removes nothing of a damaged task
            task = work.task_with_uid(entry["task_uid"])
            if task and task.authority.status != "deleted" and getattr(task.authority, kind) != hold_id:
                setattr(task.authority, kind, hold_id)
                work.emit("steer", task, operation="set_retention", actor=GATEWAY, reasons=[_CHANGES[kind][True]])
