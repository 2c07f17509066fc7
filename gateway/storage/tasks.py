"""Families' and tasks' rows. The family is the unit of locking: its tasks share chunks and one effect ledger."""

from typing import Any

import sqlalchemy as sa

from gateway.storage.database import Row, Transaction
from gateway.storage.schema import chunks, events, families, index_nodes, tasks

_WITH_FAMILY = sa.select(
    tasks.c.uid, tasks.c.name, tasks.c.family, tasks.c.record, families.c.wrapped_key, families.c.record.label("shared")
).outerjoin_from(tasks, families, tasks.c.family == families.c.family)
_IN_TENANT = _WITH_FAMILY.where(tasks.c.tenant == sa.bindparam("tenant"))
_NAMED = _IN_TENANT.where(tasks.c.name == sa.bindparam("name"))
_LIVE = tasks.c.live == sa.true()
_FIND = _NAMED.where(_LIVE)
_UPDATE = tasks.update().where(tasks.c.uid == sa.bindparam("which"))
_UPDATE_FAMILY = families.update().where(families.c.family == sa.bindparam("which"))


def find(tx: Transaction, tenant: str, name: str) -> Row | None:
    return tx.execute(_FIND, {"tenant": tenant, "name": name}).first()


def deleted(tx: Transaction, tenant: str, name: str) -> list[Row]:
    """Earlier tasks of this name whose family can still be read."""
    statement = _NAMED.where(tasks.c.status == "deleted", families.c.wrapped_key.is_not(None))
    return list(tx.execute(statement, {"tenant": tenant, "name": name}))


def in_family(tx: Transaction, tenant: str, family: str) -> list[Row]:
    return list(tx.execute(_IN_TENANT.where(tasks.c.family == family, _LIVE), {"tenant": tenant}))


def page(tx: Transaction, tenant: str, after: str, limit: int, **equal: str | None) -> list[Row]:
    conditions = [tasks.c[column] == value for column, value in equal.items() if value is not None]
    statement = _IN_TENANT.where(_LIVE, tasks.c.name > after, *conditions).order_by(tasks.c.name).limit(limit)
    return list(tx.execute(statement, {"tenant": tenant}))


def insert(tx: Transaction, **columns: Any) -> None:
    tx.execute(tasks.insert(), columns)


def update(tx: Transaction, uid: str, **columns: Any) -> None:
    tx.execute(_UPDATE, {"which": uid, **columns})


def list_active_as_paused(tx: Transaction, tenant: str) -> None:
    tx.execute(tasks.update().where(tasks.c.tenant == tenant, tasks.c.status == "active").values(status="paused"))


def insert_family(tx: Transaction, **columns: Any) -> None:
    tx.execute(families.insert(), columns)


def update_family(tx: Transaction, family: str, **columns: Any) -> None:
    tx.execute(_UPDATE_FAMILY, {"which": family, **columns})


def family_keys(tx: Transaction, after: str, limit: int) -> list[Row]:
    columns = sa.select(families.c.family, families.c.tenant, families.c.wrapped_key)
    keyed = columns.where(families.c.family > after, families.c.wrapped_key.is_not(None))
    return list(tx.execute(keyed.order_by(families.c.family).limit(limit).with_for_update()))


def erase_family(tx: Transaction, tenant: str, family: str) -> bool:
    """Destroy the key and all that it sealed. Seals and events stay, so the log still verifies."""
    is_keyed = sa.and_(families.c.family == family, families.c.tenant == tenant, families.c.wrapped_key.is_not(None))
    if not tx.execute(families.update().where(is_keyed).values(wrapped_key=None, record=None)).rowcount:
        return False
    uids = sa.select(tasks.c.uid).where(tasks.c.family == family)
    tx.execute(chunks.delete().where(chunks.c.family == family))
    tx.execute(index_nodes.delete().where(sa.or_(index_nodes.c.owner == family, index_nodes.c.owner.in_(uids))))
    tx.execute(events.update().where(events.c.task_uid.in_(uids)).values(detail=None))
    tx.execute(tasks.update().where(tasks.c.family == family).values(live=None, status="erased", record=None))
    return True
