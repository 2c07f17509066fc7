"""Archiving a task and putting it on legal hold. Both are an operator's word, in the task's sealed record."""

from functools import partial
from typing import Any

from gateway.model.encoding import new_id
from gateway.model.errors import Conflict
from gateway.model.requests import SetRetention
from gateway.service.core.authority import OpenTask
from gateway.service.core.context import GATEWAY
from gateway.service.core.decisions import require
from gateway.service.core.redact_input import clean_note, note_detail
from gateway.service.core.work import Scene
from gateway.service.tasks.views import summary
from gateway.storage.database.transactions import Row, Transaction
from gateway.storage.tables import tasks

_CHANGES = {"legal_hold": ("hold_lifted", "hold_placed"), "archived": ("unarchived", "archived")}


def set_retention(scene: Scene, ask: SetRetention) -> dict[str, Any]:
    task = scene.task()
    asked = {kind: wanted for kind in _CHANGES if (wanted := getattr(ask, kind)) is not None}
    allowed = require(scene, "set_retention", task, {"request": asked})
    for kind, wanted in asked.items():
        hold_id = getattr(task.record, kind) or (new_id("hd") if wanted else None)
        setattr(task.record, kind, hold_id if wanted else None)
        if hold_id is not None:
            entry = {"task_uid": task.uid, "keeps": kind} | ({} if wanted else {"lifted_at": scene.now})
            scene.afterwards.append(partial(scene.context.witness.withdraw, scene.tenant.name, {hold_id: entry}))
    event = {"operation": "set_retention", "reasons": [_CHANGES[kind][wanted] for kind, wanted in asked.items()]}
    scene.record("steer", task, note_detail(clean_note(scene)), decision=allowed.id, **event)
    scene.witnessed = True
    return summary(task)


def require_no_hold(*held: OpenTask) -> None:
    """In code, so that no policy can allow what a hold forbids. Policy says who may lift one."""
    if any(task.record.legal_hold for task in held):
        raise Conflict(
            "the task, or one that shares its key, is on legal hold, so nothing of it can be removed; "
            "an operator can lift that with `gateway retention hold --lift`",
            code="legal_hold",
        )


def reapply(scene: Scene, witnessed: dict[str, Any]) -> None:
    """After a restore, or retention would delete what was put on hold since the backup."""
    for hold_id, entry in witnessed.items():
        if (kind := entry.get("keeps")) not in _CHANGES or "lifted_at" in entry:
            continue
        for row in scene.rows(partial(_row, scene.tenant.name, entry["task_uid"])):
            task = scene.open_task(row)
            if task.record.status != "deleted" and getattr(task.record, kind) != hold_id:
                setattr(task.record, kind, hold_id)
                scene.record("steer", task, operation="set_retention", actor=GATEWAY, reasons=[_CHANGES[kind][True]])


def _row(tenant: str, uid: str, tx: Transaction) -> list[Row]:
    row = tasks.by_uid(tx, tenant, uid)
    return [row] if row is not None and row.wrapped_key is not None else []
