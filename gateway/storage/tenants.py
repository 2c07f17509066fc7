"""Tenants' rows. Locking one puts every decision in that tenant in a single order."""

import sqlalchemy as sa

from gateway.storage.database import Row, Transaction, upsert
from gateway.storage.schema import revocation_lists, tenants

_IS_TENANT = tenants.c.tenant == sa.bindparam("which")
_FIND = sa.select(tenants).where(_IS_TENANT)
_LOCK = _FIND.with_for_update()
_UPDATE = tenants.update().where(_IS_TENANT)


def find(tx: Transaction, tenant: str, *, lock: bool) -> Row | None:
    return tx.execute(_LOCK if lock else _FIND, {"which": tenant}).first()


def every(tx: Transaction) -> list[Row]:
    return list(tx.execute(sa.select(tenants).order_by(tenants.c.tenant)))


def insert(tx: Transaction, tenant: str, wrapped_key: bytes, record: bytes) -> None:
    tx.execute(tenants.insert(), {"tenant": tenant, "wrapped_key": wrapped_key, "record": record})


def update(tx: Transaction, tenant: str, **columns: bytes) -> None:
    tx.execute(_UPDATE, {"which": tenant, **columns})


def revocation_list(tx: Transaction, tenant: str) -> object:
    return tx.scalar(sa.select(revocation_lists.c.document).where(revocation_lists.c.tenant == tenant))


def put_revocation_list(tx: Transaction, tenant: str, document: bytes) -> None:
    upsert(tx, revocation_lists, [{"tenant": tenant, "document": document}])
