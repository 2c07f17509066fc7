"""Sealed chunks, and the nodes of sealed maps."""

from collections.abc import Collection, Iterator, Mapping

import sqlalchemy as sa

from gateway.storage.database import Transaction, upsert
from gateway.storage.schema import chunks, index_nodes

_NAMED = sa.and_(chunks.c.family == sa.bindparam("family"), chunks.c.name.in_(sa.bindparam("names", expanding=True)))
_FETCH_CHUNKS = sa.select(chunks.c.name, chunks.c.data).where(_NAMED)
_ALL_NODES = sa.select(index_nodes.c.prefix, index_nodes.c.data).where(index_nodes.c.owner == sa.bindparam("owner"))
_SOME_NODES = _ALL_NODES.where(index_nodes.c.prefix.in_(sa.bindparam("prefixes", expanding=True)))


def fetch_chunks(tx: Transaction, family: str, names: Collection[str]) -> dict[str, object]:
    return {
        name: data
        for batch in _batches(names)
        for name, data in tx.execute(_FETCH_CHUNKS, {"family": family, "names": batch})
    }


def put_chunks(tx: Transaction, family: str, sealed: Mapping[str, bytes]) -> None:
    upsert(tx, chunks, [{"family": family, "name": name, "data": data} for name, data in sealed.items()])


def delete_chunks_except(tx: Transaction, family: str, needed: set[str]) -> None:
    stored = set(tx.scalars(sa.select(chunks.c.name).where(chunks.c.family == family)))
    for batch in _batches(stored - needed):
        tx.execute(chunks.delete().where(_NAMED), {"family": family, "names": batch})


def fetch_nodes(tx: Transaction, owner: str, prefixes: Collection[str] | None) -> dict[str, object]:
    if prefixes is None:
        rows = tx.execute(_ALL_NODES, {"owner": owner})
    else:
        rows = tx.execute(_SOME_NODES, {"owner": owner, "prefixes": list(prefixes)})
    return {row.prefix: row.data for row in rows}


def put_nodes(tx: Transaction, owner: str, sealed: Mapping[str, bytes]) -> None:
    upsert(tx, index_nodes, [{"owner": owner, "prefix": prefix, "data": data} for prefix, data in sealed.items()])


def delete_nodes(tx: Transaction, owner: str) -> None:
    tx.execute(index_nodes.delete().where(index_nodes.c.owner == owner))


def _batches(names: Collection[str]) -> Iterator[list[str]]:
    """Databases limit how many parameters a statement takes."""
    listed = list(names)
    return (listed[start : start + 500] for start in range(0, len(listed), 500))
