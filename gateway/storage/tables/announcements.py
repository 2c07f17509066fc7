"""The webhook's queue, and how far it has followed each tenant's log. A row says when to look, never what to send."""

from collections.abc import Collection

import sqlalchemy as sa

from gateway.storage.database.transactions import Row, Transaction, insert_if_absent, upsert
from gateway.storage.tables.schema import announcements, events, followed, tasks, tenants


def behind(tx: Transaction) -> list[tuple[str, int, int]]:
    """Each tenant whose log has grown, with the first and the last position that have not been followed."""
    last = sa.select(sa.func.max(events.c.position)).where(events.c.tenant == tenants.c.tenant).scalar_subquery()
    every = sa.select(tenants.c.tenant, sa.func.coalesce(followed.c.size, 0), last).outerjoin_from(
        tenants, followed, followed.c.tenant == tenants.c.tenant
    )
    return [(name, first, end) for name, first, end in tx.execute(every) if end is not None and end >= first]


def touched(tx: Transaction, tenant: str, first: int, last: int) -> list[str]:
    """The tasks of those events that have, or had, something to announce."""
    active = sa.select(events.c.task_uid).where(events.c.tenant == tenant, events.c.position.between(first, last))
    queued = sa.exists().where(announcements.c.task_uid == tasks.c.uid)
    return list(tx.scalars(sa.select(tasks.c.uid).where(tasks.c.uid.in_(active), sa.or_(tasks.c.pending, queued))))


def follow_to(tx: Transaction, tenant: str, size: int) -> None:
    upsert(tx, followed, [{"tenant": tenant, "size": size}])


def names(tx: Transaction, task_uid: str) -> set[str]:
    return set(tx.scalars(sa.select(announcements.c.name).where(announcements.c.task_uid == task_uid)))


def insert(tx: Transaction, name: str, tenant: str, task_uid: str, due_at: int) -> None:
    row = {"name": name, "tenant": tenant, "task_uid": task_uid, "since": due_at, "attempts": 0, "due_at": due_at}
    insert_if_absent(tx, announcements, row)


def delete(tx: Transaction, gone: Collection[str]) -> None:
    tx.execute(announcements.delete().where(announcements.c.name.in_(gone)))


def due(tx: Transaction, now: int, limit: int) -> list[Row]:
    waiting = sa.select(announcements).where(announcements.c.due_at <= now)
    return list(tx.execute(waiting.order_by(announcements.c.due_at).limit(limit)))


def claim(tx: Transaction, row: Row, retry_at: int) -> bool:
    """Count an attempt, and set the next in case this one is never heard of again. False if a rival came first."""
    unclaimed = sa.and_(announcements.c.name == row.name, announcements.c.due_at == row.due_at)
    claimed = announcements.update().where(unclaimed).values(attempts=row.attempts + 1, due_at=retry_at)
    return tx.execute(claimed).rowcount == 1


def postpone(tx: Transaction, until: int, task_uid: str | None = None) -> None:
    """One task's rows, or all."""
    sooner = announcements.update().where(announcements.c.due_at < until).values(due_at=until)
    tx.execute(sooner if task_uid is None else sooner.where(announcements.c.task_uid == task_uid))


def schedule(tx: Transaction, name: str, due_at: int | None) -> None:
    tx.execute(announcements.update().where(announcements.c.name == name).values(due_at=due_at))
