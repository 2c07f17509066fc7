"""A task and its family, opened. Changes stay in memory until the gate commits them."""

import hmac
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from gateway.model.encoding import b64url
from gateway.model.identity import Identity
from gateway.model.jsonvalue import decode
from gateway.sealing import tree
from gateway.sealing.chunks import Chunks
from gateway.sealing.cipher import Cipher
from gateway.sealing.sealed_map import SealedMap
from gateway.service.core.records import FamilyRecord, ReviewRecord, TaskRecord
from gateway.storage.chunks.store import ChunkStore
from gateway.storage.database.transactions import Transaction
from gateway.storage.tables import index_nodes, tasks

LEASE_PREFIX = "cgl_"


def _sealed_map(tx: Transaction, cipher: Cipher, owner: str, pointer: str | None) -> SealedMap:
    return SealedMap(cipher, owner, pointer, lambda prefixes: index_nodes.fetch_nodes(tx, owner, prefixes))


class Family:
    def __init__(
        self,
        tx: Transaction,
        store: ChunkStore,
        family_id: str,
        cipher: Cipher,
        record: FamilyRecord,
        new_key: bytes | None = None,
    ) -> None:
        self.id = family_id
        self.cipher = cipher
        self.record = record
        self.chunks = Chunks(cipher, lambda names: store.fetch(tx, family_id, names))
        self.changed = False
        self._tx = tx
        self.new_key = new_key

    @cached_property
    def ledger(self) -> SealedMap:
        return _sealed_map(self._tx, self.cipher, self.id, self.record.ledger)

    def put(self, value: Any) -> str:
        return tree.store(self.chunks, value).name

    def get(self, name: str) -> Any:
        return decode(tree.read(self.chunks, name))

    def mac(self, purpose: str, *parts: object) -> str:
        """A keyed hash of ids, in hex."""
        return self.cipher.mac(purpose, "\0".join(map(str, parts)).encode())[:12].hex()

    def store(self, tx: Transaction, tenant: str) -> None:
        if not self.changed and self.new_key is None:
            return
        self.record.version += 1
        index_nodes.put_nodes(tx, self.id, self.ledger.encrypt_changes())
        self.record.ledger = self.ledger.pointer
        sealed = self.record.encrypted(self.cipher, "family record", "")
        if self.new_key is None:
            tasks.update_family(tx, self.id, record=sealed, untidy=self.record.unswept)
        else:
            tasks.insert_family(tx, family=self.id, tenant=tenant, wrapped_key=self.new_key, record=sealed)


class OpenTask:
    def __init__(self, tx: Transaction, uid: str, family: Family, record: TaskRecord, *, new: bool = False) -> None:
        self.uid = uid
        self.family = family
        self.authority = record
        self.changed = new
        self._tx = tx
        self._new = new

    @property
    def name(self) -> str:
        return self.authority.name

    @cached_property
    def index(self) -> SealedMap:
        """Namespaces' heads, labels, attachments (the only objects among its values) and approvals' retry keys."""
        return _sealed_map(self._tx, self.family.cipher, self.uid, self.authority.index)

    @property
    def lease(self) -> str:
        """Derived, so that it is stored nowhere and a retry can be given it again."""
        record = self.authority
        secret = self.family.cipher.mac("lease", f"{self.uid}\0{record.generation}\0{record.epoch}".encode())
        return LEASE_PREFIX + b64url(secret)

    def accepts_lease(self, lease: str | None) -> bool:
        if lease is None or self.authority.holder is None or self.authority.status != "active":
            return False
        return hmac.compare_digest(lease.encode(), self.lease.encode())

    def fence(self) -> None:
        """End the lease, and with it the holder's grants and every unredeemed token."""
        self.authority.epoch += 1
        self.authority.holder = None
        self.authority.last_release = self.authority.last_save = None

    def stop_for_review(self) -> None:
        """For when authority may have been lost, so that nothing in the record can be relied on to be unspent."""
        self.fence()
        self.authority.approvals = []
        if self.authority.status == "active":
            self.authority.status = "paused"

    def reviewed(self, kind: str, by: Identity, now: float) -> None:
        if by != self.authority.owner:
            self.authority.last_review = ReviewRecord(kind=kind, by=by, at=now, seq=self.authority.seq)

    def add_principals(self, subjects: Iterable[str]) -> None:
        self.authority.principals = list(dict.fromkeys([*self.authority.principals, *subjects]))

    def inherit(self, earlier: "OpenTask") -> None:
        """What forking, or deleting and starting again, must not shake off."""
        self.add_principals(earlier.authority.principals)
        self.authority.rejections = [rejection.model_copy() for rejection in earlier.authority.rejections]

    def is_abandoned(self, seq: int) -> bool:
        return any(first <= seq <= last for first, last in self.authority.abandoned)

    def store(self, tx: Transaction, tenant: str) -> None:
        if not self.changed:
            return
        record = self.authority
        record.family_version = self.family.record.version
        if record.status == "deleted":
            record.index = None
            index_nodes.delete_nodes(tx, self.uid)
        elif "index" in self.__dict__:
            index_nodes.put_nodes(tx, self.uid, self.index.encrypt_changes())
            record.index = self.index.pointer
        columns = {
            "status": record.status,
            "owner": record.owner.subject,
            "agent_type": record.agent_type,
            "pending": bool(record.declared or record.requested or record.started),
            "record": record.encrypted(self.family.cipher, "task record", self.uid),
        }
        if self._new:
            tasks.insert(tx, uid=self.uid, tenant=tenant, name=record.name, live=True, family=self.family.id, **columns)
        elif record.status == "deleted":
            tasks.update(tx, self.uid, live=None, **columns)
        else:
            tasks.update(tx, self.uid, **columns)
