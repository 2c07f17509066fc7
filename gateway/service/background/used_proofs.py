"""Every worker and replica refuses a DPoP proof that one of them has accepted, until it is too old to pass anyway."""

import threading
from functools import partial

from gateway.identity.proofs import ProofId
from gateway.service.core.context import Context
from gateway.storage.opening import Storage
from gateway.storage.tables import proofs

_DELETED_AT_ONCE = 2000  # calls wait for SQLite's one writer


def spend(storage: Storage, proof: ProofId) -> bool:
    """False if it was used before. Raises `Unavailable` if the database cannot say."""
    write = partial(proofs.spend, name=proof.name, expires_at=proof.keep_until)
    if storage.group_commit.run(write):
        return True
    with storage.database.write() as tx:  # a group also writes nothing when another of its writes fails
        return write(tx)


def delete_expired(context: Context, stopping: threading.Event) -> None:
    while not stopping.is_set():
        with context.storage.database.write() as tx:
            if proofs.delete_expired(tx, int(context.clock()), _DELETED_AT_ONCE) < _DELETED_AT_ONCE:
                return
