"""What the witness keeps for each tenant: the log's signed head, and the revocations and erasures."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from gateway.audit.heads import Head, sign_head, verify_head
from gateway.audit.merkle import Frontier
from gateway.model.encoding import b64, from_b64
from gateway.model.errors import IntegrityError, RollbackDetected
from gateway.sealing.keyring.keyring import Keyring
from gateway.storage.witness.store import Witness

_SHARDS = "0123456789abcdef"  # so that one more revocation does not rewrite them all
_UNREADABLE = (IntegrityError, KeyError, TypeError, ValueError)


@dataclass(frozen=True)
class Witnessed:
    generation: int
    frontier: Frontier
    note: str


def rolled_back(cause: str) -> RollbackDetected:
    return RollbackDetected(
        f"{cause}, so releases and effects are blocked; bring back the newer copy, or have an operator accept the loss "
        "with `gateway restore acknowledge`"
    )


def behind() -> RollbackDetected:
    return rolled_back("the database is behind its witness, as it is after a restore from a backup")


def missing() -> RollbackDetected:
    return rolled_back("the tenant's witness is missing or unreadable")


class TenantWitness:
    def __init__(self, store: Witness, keys: Keyring) -> None:
        self._store = store
        self._keys = keys
        self._verified: dict[str, tuple[bytes, Witnessed]] = {}

    def head(self, tenant: str) -> Witnessed | None:
        return self._read_head(tenant, self._store.read(_name(tenant, "head")))

    def begin(self, tenant: str) -> None:
        """Witness a new tenant's empty log, unless something is witnessed already."""
        document = self._head_document(tenant, 1, Frontier())[0]
        self._store.update(_name(tenant, "head"), lambda present: document if present is None else None)

    def advance(self, tenant: str, generation: int, frontier: Frontier, *, restoring: bool = False) -> None:
        """Move the witness up to a head that is committed. It never moves back."""
        document, witnessed = self._head_document(tenant, generation, frontier)

        def forward(present: bytes | None) -> bytes | None:
            seen = self._read_head(tenant, present)
            if seen is None:
                if restoring:
                    return document
                raise missing()
            if (seen.generation, seen.frontier.size) < (generation, frontier.size):
                return document
            if seen.generation > generation or (seen.frontier.size == frontier.size and seen.frontier != frontier):
                raise behind()
            return None

        self._store.update(_name(tenant, "head"), forward)
        self._verified[tenant] = document, witnessed

    def withdrawals(self, tenant: str) -> dict[str, Any]:
        """By id: each revocation, and each erased family. A shard that fails its signature counts as missing."""
        shards = (self._read_shard(name, self._store.read(name)) for name in _shard_names(tenant).values())
        return {key: entry for shard in shards for key, entry in shard.items()}

    def withdraw(self, tenant: str, entries: Mapping[str, dict[str, Any]]) -> None:
        for digit, name in _shard_names(tenant).items():
            if share := {key: entry for key, entry in entries.items() if key.endswith(digit)}:
                self._merge(name, share)

    def sign_again(self, tenant: str) -> None:
        """Put what is witnessed under the present log key, before an earlier one is marked as compromised."""

        def signed_again(present: bytes | None) -> bytes | None:
            seen = self._read_head(tenant, present)
            return None if seen is None else self._head_document(tenant, seen.generation, seen.frontier)[0]

        self._store.update(_name(tenant, "head"), signed_again)
        for name in _shard_names(tenant).values():
            if self._store.read(name) is not None:
                self._merge(name, {})

    def _merge(self, name: str, entries: dict[str, dict[str, Any]]) -> None:
        def merged(present: bytes | None) -> bytes | None:
            known = self._read_shard(name, present)
            # An entry only ever gains members, so the order in which replicas get here does not matter.
            body = known | {key: known.get(key, {}) | entry for key, entry in entries.items()}
            if body == known and (entries or not known):
                return None
            signer = self._keys.signer("log")
            signature = b64(signer.key.sign(_shard_text(name, body)))
            return orjson.dumps({"format": 1, "entries": body, "kid": signer.public.kid, "signature": signature})

        self._store.update(name, merged)

    def _read_shard(self, name: str, document: bytes | None) -> dict[str, Any]:
        try:
            shard = orjson.loads(document or b"")
            key = self._keys.public().find("log", shard["kid"])
            if key is None or key.compromised_from is not None:  # a restore would act on what a thief had signed
                return {}
            if key.accepts(from_b64(shard["signature"]), _shard_text(name, shard["entries"])):
                return dict(shard["entries"])
        except _UNREADABLE:
            pass
        return {}

    def _head_document(self, tenant: str, generation: int, frontier: Frontier) -> tuple[bytes, Witnessed]:
        head = Head(self._keys.deployment, tenant, generation, frontier.size, frontier.root)
        note = sign_head(head, self._keys.signer("log"))
        document = orjson.dumps({"format": 1, "head": note, "frontier": [*map(b64, frontier.hashes)]})
        return document, Witnessed(generation, frontier, note)

    def _read_head(self, tenant: str, document: bytes | None) -> Witnessed | None:
        if document is None:
            return None
        known = self._verified.get(tenant)
        if known is not None and known[0] == document:
            return known[1]
        try:
            members = orjson.loads(document)
            head = verify_head(members["head"], self._keys.public())
            frontier = Frontier(head.size, tuple(map(from_b64, members["frontier"])))
        except _UNREADABLE:
            return None
        if (head.deployment, head.tenant, head.root) != (self._keys.deployment, tenant, frontier.root):
            return None
        witnessed = Witnessed(head.generation, frontier, members["head"])
        self._verified[tenant] = document, witnessed
        return witnessed


def _name(tenant: str, part: str) -> str:
    # The hash keeps tenants that differ only in case apart on any file system.
    return f"{tenant}-{hashlib.sha256(tenant.encode()).hexdigest()[:8]}.{part}.json"


def _shard_names(tenant: str) -> dict[str, str]:
    return {digit: _name(tenant, f"withdrawn-{digit}") for digit in _SHARDS}


def _shard_text(name: str, entries: Any) -> bytes:
    return b"checkpoint-gateway/withdrawals/1\0%b\0%b" % (name.encode(), orjson.dumps(entries))
