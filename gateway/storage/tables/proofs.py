"""The DPoP proofs that have been used, for as long as one could be accepted again."""

import sqlalchemy as sa

from gateway.storage.database.transactions import Transaction, insert_if_absent
from gateway.storage.tables.schema import proofs


def spend(tx: Transaction, name: str, expires_at: int) -> bool:
    """True for exactly one of any number of rivals."""
    return insert_if_absent(tx, proofs, {"name": name, "expires_at": expires_at})


def delete_expired(tx: Transaction, now: int, most: int) -> int:
    expired = sa.select(proofs.c.name).where(proofs.c.expires_at < now).limit(most)
    return tx.execute(proofs.delete().where(proofs.c.name.in_(expired))).rowcount
