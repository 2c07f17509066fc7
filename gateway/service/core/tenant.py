"""A tenant's sealed record, opened: its log's size, its revocations and its index."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from gateway.audit.merkle import Frontier
from gateway.model.encoding import b64, from_b64
from gateway.model.identity import Caller, Identity
from gateway.sealing.sealed_map import SealedMap
from gateway.service.core.context import Context
from gateway.service.core.records import TenantRecord
from gateway.storage.database.transactions import Row, Transaction
from gateway.storage.tables import index_nodes, tenants

Revocation = dict[str, Any]
"""`id`, `subject`, `issuer` (None for every issuer), `at` and, once lifted, `lifted_at`."""


class NewTenant(Exception):
    """The tenant has no row yet."""


class Tenant:
    def __init__(self, context: Context, tx: Transaction, name: str, row: Row | None) -> None:
        if row is None:
            raise NewTenant
        self.name = name
        self.row = row
        self.cipher = context.data_keys.cipher(row.wrapped_key, name)
        self.record = TenantRecord.decrypted(self.cipher, "tenant record", "", row.record)
        self.changed = False
        self._as_read = self._authority()
        self._tx = tx
        self._maps: dict[str, SealedMap] = {}

    @classmethod
    def open(cls, context: Context, tx: Transaction, name: str, *, lock: bool) -> "Tenant":
        return cls(context, tx, name, tenants.find(tx, name, lock=lock))

    @property
    def frontier(self) -> Frontier:
        return Frontier(self.record.size, tuple(map(from_b64, self.record.frontier)))

    @frontier.setter
    def frontier(self, frontier: Frontier) -> None:
        self.record.size, self.record.frontier = frontier.size, [*map(b64, frontier.hashes)]

    def follow(self, context: Context, tx: Transaction, *, lock: bool) -> bool:
        """Take up the log's present size. False if anything else that was relied on has changed too."""
        row = tenants.find(tx, self.name, lock=lock)
        if row == self.row:
            return True
        if row is None or row.wrapped_key != self.row.wrapped_key:
            return False
        present = Tenant(context, tx, self.name, row)
        self.record.size, self.record.frontier = present.record.size, present.record.frontier
        self.record.tally = present.record.tally
        relied_on = len(self._as_read) if lock else 2
        return present._as_read[:relied_on] == self._as_read[:relied_on]

    def store(self, tx: Transaction) -> None:
        for pointer, sealed_map in self._maps.items():
            index_nodes.put_nodes(tx, self._owner(pointer), sealed_map.encrypt_changes())
            setattr(self.record, pointer, sealed_map.pointer)
        tenants.update(tx, self.name, record=self.record.encrypted(self.cipher, "tenant record", ""))

    def lookup(self, *key: str) -> Any:
        return None if self.record.index is None and not self.changed else self._map("index").get(*key)

    def check_index(self) -> None:
        """Raise unless all of it is there."""
        for _ in self._map("index").values():
            pass

    def remember(self, *key: str, value: Any) -> None:
        self._map("index").put(*key, value=value)
        self.changed = True

    def is_revoked(self, caller: Caller) -> bool:
        return self.revokes_any(caller.identity.issuer, caller.subjects)

    def revokes_any(self, issuer: str, subjects: list[str]) -> bool:
        return any("lifted_at" not in entry for subject in subjects for entry in self._revocations(issuer, subject))

    def times_revoked(self, identity: Identity) -> int:
        return sum(len(self._revocations(identity.issuer, subject)) for subject in identity.subjects)

    def revocations_of(self, subject: str) -> list[Revocation]:
        if self.record.revocations is None and not self.changed:
            return []
        return list(self._revocation_map.get("subject", subject) or ())

    def revocation(self, revocation_id: str) -> Revocation | None:
        subject = self._revocation_map.get("id", revocation_id)
        entries = [] if subject is None else self.revocations_of(subject)
        return next((entry for entry in entries if entry["id"] == revocation_id), None)

    def every_revocation(self) -> Iterator[Revocation]:
        return (entry for value in self._revocation_map.values() if isinstance(value, list) for entry in value)

    def put_revocation(self, revocation: Revocation) -> None:
        others = [entry for entry in self.revocations_of(revocation["subject"]) if entry["id"] != revocation["id"]]
        self._revocation_map.put("subject", revocation["subject"], value=[*others, revocation])
        self._revocation_map.put("id", revocation["id"], value=revocation["subject"])
        self.changed = True

    def _authority(self) -> tuple[object, ...]:
        """A holder's save relies on the first two. A decision relies on all."""
        return self.record.generation, self.record.revocations, self.record.index, self.record.policy

    def _revocations(self, issuer: str, subject: str) -> list[Revocation]:
        return [entry for entry in self.revocations_of(subject) if entry["issuer"] in (None, issuer)]

    @cached_property
    def _revocation_map(self) -> SealedMap:
        return self._map("revocations")

    def _map(self, pointer: str) -> SealedMap:
        if pointer not in self._maps:
            tx, owner = self._tx, self._owner(pointer)
            self._maps[pointer] = SealedMap(
                self.cipher,
                owner,
                getattr(self.record, pointer),
                lambda names: index_nodes.fetch_nodes(tx, owner, names),
            )
        return self._maps[pointer]

    def _owner(self, pointer: str) -> str:
        return f"{self.name}/{pointer}"


def create_tenant(context: Context, name: str) -> None:
    """The witness comes first, so that a row without one always means that it was lost."""
    context.witness.begin(name)
    wrapped, cipher = context.data_keys.new(name)
    with context.storage.database.write() as tx:
        tenants.insert(tx, name, wrapped, TenantRecord().encrypted(cipher, "tenant record", ""))
        context.data_keys.keep_current(tx, wrapped, name)
