"""The encrypted nodes of each `SealedMap`."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from gateway.storage.database.statements import Prepared, one_of
from gateway.storage.database.transactions import Transaction, upsert
from gateway.storage.tables.schema import index_nodes

_NODES = sa.select(index_nodes.c.prefix, index_nodes.c.data).where(index_nodes.c.owner == sa.bindparam("owner"))
_ALL_NODES = Prepared(_NODES)
_SOME_NODES = Prepared(_NODES.where(one_of(index_nodes.c.prefix, "prefixes")))


def fetch_nodes(tx: Transaction, owner: str, prefixes: Collection[str] | None) -> dict[str, object]:
    if prefixes is None:
        return dict(_ALL_NODES.all(tx, {"owner": owner}))
    return dict(_SOME_NODES.all(tx, {"owner": owner, "prefixes": prefixes}))


def put_nodes(tx: Transaction, owner: str, encrypted: Mapping[str, bytes]) -> None:
    upsert(tx, index_nodes, [{"owner": owner, "prefix": prefix, "data": data} for prefix, data in encrypted.items()])


def delete_nodes(tx: Transaction, owner: str) -> None:
    tx.execute(index_nodes.delete().where(index_nodes.c.owner == owner))
