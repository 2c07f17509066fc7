"""The nodes of sealed maps."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from gateway.storage.database import Transaction, upsert
from gateway.storage.schema import index_nodes

_ALL_NODES = sa.select(index_nodes.c.prefix, index_nodes.c.data).where(index_nodes.c.owner == sa.bindparam("owner"))
_SOME_NODES = _ALL_NODES.where(index_nodes.c.prefix.in_(sa.bindparam("prefixes", expanding=True)))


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
