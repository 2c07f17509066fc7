"""Checkpoints' rows: a signed manifest each."""

from collections.abc import Iterable

import sqlalchemy as sa

from gateway.model.seal import Seal
from gateway.storage.database import Row, Transaction
from gateway.storage.schema import checkpoints

_OF_TASK = sa.select(checkpoints).where(checkpoints.c.task_uid == sa.bindparam("task_uid"))
_FIND = _OF_TASK.where(checkpoints.c.id == sa.bindparam("id"))
_BETWEEN = _OF_TASK.where(checkpoints.c.seq.between(sa.bindparam("first"), sa.bindparam("last")))
_INSERT = checkpoints.insert()
_PRUNE = checkpoints.update().where(checkpoints.c.task_uid == sa.bindparam("which")).values(pruned=True)


def insert(tx: Transaction, task_uid: str, seq: int, checkpoint_id: str, seal: Seal) -> None:
    place = {"task_uid": task_uid, "seq": seq, "id": checkpoint_id, "pruned": False}
    tx.execute(_INSERT, place | {"manifest": seal.payload, "kid": seal.kid, "signature": seal.signature})


def find(tx: Transaction, task_uid: str, checkpoint_id: str) -> Row | None:
    return tx.execute(_FIND, {"task_uid": task_uid, "id": checkpoint_id}).first()


def between(tx: Transaction, task_uid: str, first: int, last: int) -> dict[int, Row]:
    return {row.seq: row for row in tx.execute(_BETWEEN, {"task_uid": task_uid, "first": first, "last": last})}


def mark_pruned(tx: Transaction, task_uid: str, checkpoint_ids: Iterable[str]) -> None:
    if rows := [{"which": task_uid, "checkpoint": checkpoint_id} for checkpoint_id in checkpoint_ids]:
        tx.execute(_PRUNE.where(checkpoints.c.id == sa.bindparam("checkpoint")), rows)


def mark_all_pruned(tx: Transaction, task_uid: str) -> None:
    tx.execute(_PRUNE, {"which": task_uid})
