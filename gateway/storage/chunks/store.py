"""Where encrypted chunks are kept, and the default place: the database."""

from collections.abc import Collection, Mapping
from typing import Protocol

import sqlalchemy as sa

from gateway.storage.database.statements import Prepared, one_of
from gateway.storage.database.transactions import Transaction, upsert
from gateway.storage.tables.schema import chunks


class ChunkStore(Protocol):
    """`tx` is the caller's open transaction, which a store outside the database ignores. Failures are `Unavailable`."""

    in_database: bool

    def fetch(self, tx: Transaction, family: str, names: Collection[str]) -> dict[str, object]:
        """Those of the chunks that exist, unverified."""

    def put(self, tx: Transaction, family: str, encrypted: Mapping[str, bytes]) -> None:
        """Overwrites. The chunks are durable when it returns or, in the database, when `tx` commits."""

    def names(self, tx: Transaction, family: str) -> set[str]: ...

    def delete(self, tx: Transaction, family: str, names: Collection[str]) -> None:
        """A chunk that is already gone is no error."""

    def check(self) -> None:
        """Raise unless chunks can be stored and read back."""

    def close(self) -> None: ...


_OF_FAMILY = chunks.c.family == sa.bindparam("family")
_NAMED = sa.and_(_OF_FAMILY, one_of(chunks.c.name, "names"))
_FETCH = Prepared(sa.select(chunks.c.name, chunks.c.data).where(_NAMED))
_NAMES = sa.select(chunks.c.name).where(_OF_FAMILY)
_DELETE = Prepared(chunks.delete().where(_NAMED))


class DatabaseChunks:
    in_database = True

    def fetch(self, tx: Transaction, family: str, names: Collection[str]) -> dict[str, object]:
        return dict(_FETCH.all(tx, {"family": family, "names": names}))

    def put(self, tx: Transaction, family: str, encrypted: Mapping[str, bytes]) -> None:
        upsert(tx, chunks, [{"family": family, "name": name, "data": data} for name, data in encrypted.items()])

    def names(self, tx: Transaction, family: str) -> set[str]:
        return set(tx.scalars(_NAMES, {"family": family}))

    def delete(self, tx: Transaction, family: str, names: Collection[str]) -> None:
        _DELETE.run(tx, {"family": family, "names": names})

    def check(self) -> None:
        """They are as healthy as the database, which has its own check."""

    def close(self) -> None:
        """The database belongs to its opener."""
