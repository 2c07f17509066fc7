"""Escrowed values, a row each. Only the key in a task's record opens its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from gateway.storage.database.statements import Prepared
from gateway.storage.database.transactions import Row, Transaction, upsert
from gateway.storage.tables.schema import escrow, tasks
from gateway.storage.tables.tasks import party

_UNEXPIRED = escrow.c.task_uid == sa.bindparam("uid"), escrow.c.expires_at > sa.bindparam("now")
_NAMES = Prepared(sa.select(escrow.c.name).where(*_UNEXPIRED))
_ROWS = Prepared(sa.select(escrow.c.name, escrow.c.data).where(*_UNEXPIRED))


def names(tx: Transaction, task_uid: str, now: float) -> set[str]:
    return {row.name for row in _NAMES.all(tx, {"uid": task_uid, "now": int(now)})}


def of_task(tx: Transaction, task_uid: str, now: float) -> list[Row]:
    return _ROWS.all(tx, {"uid": task_uid, "now": int(now)})


def put(tx: Transaction, rows: Sequence[Mapping[str, Any]]) -> None:
    upsert(tx, escrow, rows)


def delete_of_task(tx: Transaction, task_uid: str) -> None:
    tx.execute(escrow.delete().where(escrow.c.task_uid == task_uid))


def delete_expired(tx: Transaction, now: float) -> None:
    _delete_unlocked(tx, escrow.c.expires_at <= int(now))


def delete_of_tenant(tx: Transaction, tenant: str) -> None:
    _delete_unlocked(tx, escrow.c.task_uid.in_(sa.select(tasks.c.uid).where(tasks.c.tenant == tenant)))


def delete_of_party(tx: Transaction, tenant: str, subject: str, issuer: str | None) -> None:
    """Those of the tasks that this subject owns, or is the person of."""
    theirs = tasks.c.tenant == tenant, tasks.c.parties.contains(party(subject, issuer), autoescape=True)
    _delete_unlocked(tx, escrow.c.task_uid.in_(sa.select(tasks.c.uid).where(*theirs)))


def _delete_unlocked(tx: Transaction, condition: sa.ColumnElement[bool]) -> None:
    """Waiting for rows of many families could deadlock with a save. One that is passed over goes when it expires."""
    key = escrow.c.task_uid, escrow.c.name
    unlocked = sa.select(*key).where(condition).with_for_update(skip_locked=True).correlate(None)
    tx.execute(escrow.delete().where(sa.tuple_(*key).in_(unlocked)))
