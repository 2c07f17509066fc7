"""Gives committed events their place in the tenant's tree, and holds the tree against its witness."""

import hmac
import logging

import orjson

from gateway.audit.merkle import Frontier, leaf_hash
from gateway.model.encoding import b64
from gateway.sealing.cipher import Cipher
from gateway.service.core import event_counts, witness
from gateway.service.core.context import Context
from gateway.service.core.tenant import Tenant
from gateway.service.core.witness import Witnessed
from gateway.storage.database.transactions import Row, Transaction
from gateway.storage.tables import events

log = logging.getLogger("gateway.audit")

_MAY_WAIT = {"decision", "refusal", "save", "attach", "read", "grant", "effect_outcome"}
"""Any other event joins the tree with the change that it describes, so if it is waiting, that change was undone."""


def event_mac(cipher: Cipher, leaf: bytes) -> bytes:
    """Vouches for an event until the tree does. Otherwise the gateway would sign whatever was put in the table."""
    return cipher.mac("event", leaf)[:16]


def is_authentic(cipher: Cipher, row: Row) -> bool:
    if not isinstance(row.leaf, bytes) or not isinstance(row.mac, bytes):
        return False
    return hmac.compare_digest(event_mac(cipher, row.leaf), row.mac)


def require_witnessed(tx: Transaction, tenant: Tenant, seen: Witnessed | None) -> None:
    """Raise unless the witnessed head is a prefix of the log. Read `seen` before the tenant, or with it locked."""
    if seen is None:
        raise witness.missing()
    record, frontier = tenant.record, tenant.frontier
    if seen.generation != record.generation:
        # A crash between acknowledging a restore and witnessing that leaves the abandoned head in place.
        agrees = seen.generation < record.generation and record.supersedes == b64(seen.frontier.root)
    elif seen.frontier.size == frontier.size:
        agrees = seen.frontier == frontier
    elif seen.frontier.size < frontier.size:
        later = events.leaves(tx, tenant.name, seen.frontier.size, frontier.size)
        agrees = seen.frontier.extended(leaf_hash(leaf) for leaf in later if isinstance(leaf, bytes)) == frontier
    else:
        # A copy taken just before its last events joined the tree has lost nothing.
        waiting = [row.leaf for row in events.waiting(tx, tenant.name) if is_authentic(tenant.cipher, row)]
        unsequenced = waiting[: seen.frontier.size - frontier.size]
        harmless = all(orjson.loads(leaf)["type"] in _MAY_WAIT for leaf in unsequenced)
        agrees = harmless and frontier.extended(map(leaf_hash, unsequenced)) == seen.frontier
    if not agrees:
        raise witness.behind()


def sequence(tx: Transaction, tenant: Tenant) -> bool:
    """Add every waiting event to the tree. The tenant must be locked, and is left for the caller to store."""
    positions: dict[int, int] = {}
    leaves: list[bytes] = []
    for row in events.waiting(tx, tenant.name):
        if is_authentic(tenant.cipher, row):
            positions[row.id] = tenant.record.size + len(leaves)
            leaves.append(row.leaf)
        else:
            log.error("row %s of the events table is not the gateway's, and is kept out of the log", row.id)
            positions[row.id] = -abs(row.id)
    events.place(tx, positions)
    tenant.frontier = tenant.frontier.extended(map(leaf_hash, leaves))
    tenant.record.tally = event_counts.extended(tenant.record.tally, leaves)
    return bool(positions)


def catch_up(context: Context, name: str) -> tuple[int, Frontier]:
    """Sequence and witness all that is committed. Returns the generation and the tree."""
    with context.storage.database.write() as tx:
        tenant = Tenant.open(context, tx, name, lock=True)
        seen = context.witness.head(name)
        require_witnessed(tx, tenant, seen)
        if sequence(tx, tenant):
            tenant.store(tx)
    generation, frontier = tenant.record.generation, tenant.frontier
    if seen is None or (seen.generation, seen.frontier) != (generation, frontier):
        context.witness.advance(name, generation, frontier)
    return generation, frontier
