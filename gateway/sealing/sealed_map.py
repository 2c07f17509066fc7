"""A map in untrusted rows where absence is as certain as presence.

It is a hash trie. Each node is encrypted, and its parent holds the hash of its ciphertext, up to one pointer that the
owner keeps in its own encrypted record. A row that is deleted, edited or put back therefore refuses, rather than
reading as "no such entry".
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import orjson

from gateway.model.encoding import b64url
from gateway.model.jsonvalue import decode, encode
from gateway.sealing.cipher import Cipher, damaged

FetchNodes = Callable[[Collection[str] | None], Mapping[str, object]]
"""Returns the map's encrypted nodes with these prefixes, or all of them for None."""

_LEAF_ENTRIES = 48
_PREFETCHED_LEVELS = 6


class SealedMap:
    def __init__(self, cipher: Cipher, owner: str, pointer: str | None, fetch: FetchNodes) -> None:
        self.pointer = pointer
        self._cipher = cipher
        self._owner = owner
        self._fetch = fetch
        self._rows: dict[str, object] = {}
        self._nodes: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()

    def get(self, *key: str) -> Any:
        slot = self._slot(key)
        return self._nodes[self._leaf(slot)]["entries"].get(slot)

    def put(self, *key: str, value: Any) -> None:
        """Set an entry to a JSON value, or remove it with None."""
        slot = self._slot(key)
        prefix = self._leaf(slot)
        entries = self._nodes[prefix]["entries"]
        if value is None:
            entries.pop(slot, None)
        else:
            entries[slot] = value
        self._changed.update(prefix[:length] for length in range(len(prefix) + 1))
        if len(entries) > _LEAF_ENTRIES:
            self._split(prefix)

    def values(self) -> Iterator[Any]:
        if self.pointer is not None:
            self._rows.update(self._fetch(None))
        waiting = [("", self.pointer)]
        while waiting:
            prefix, pointer = waiting.pop()
            node = self._node(prefix, pointer)
            yield from node.get("entries", {}).values()
            waiting += [(prefix + digit, below) for digit, below in node.get("children", {}).items()]

    def encrypt_changes(self) -> dict[str, bytes]:
        """The rows to write, by prefix. `pointer` then names the new root."""
        rows = {}
        for prefix in sorted(self._changed, key=len, reverse=True):
            rows[prefix] = self._cipher.encrypt("index", f"{self._owner}/{prefix}", _encoded(self._nodes[prefix]))
            if prefix:
                self._nodes[prefix[:-1]]["children"][prefix[-1]] = _pointer(rows[prefix])
            else:
                self.pointer = _pointer(rows[prefix])
        self._changed.clear()
        return rows

    def _slot(self, key: tuple[str, ...]) -> str:
        return self._cipher.mac("index", orjson.dumps([self._owner, *key]))[:16].hex()

    def _leaf(self, slot: str) -> str:
        prefix, pointer = "", self.pointer
        while True:
            if pointer is not None and prefix not in self._nodes and prefix not in self._rows:
                self._rows.update(self._fetch([slot[: len(prefix) + more] for more in range(_PREFETCHED_LEVELS)]))
            node = self._node(prefix, pointer)
            if "entries" in node:
                return prefix
            digit = slot[len(prefix)]
            prefix, pointer = prefix + digit, node["children"].setdefault(digit, None)

    def _node(self, prefix: str, pointer: str | None) -> dict[str, Any]:
        if prefix not in self._nodes:
            if pointer is None:
                self._nodes[prefix] = {"entries": {}}
            else:
                row = self._rows.get(prefix)
                if not isinstance(row, bytes) or _pointer(row) != pointer:
                    raise damaged("index")
                self._nodes[prefix] = _decoded(self._cipher.decrypt("index", f"{self._owner}/{prefix}", row))
        return self._nodes[prefix]

    def _split(self, prefix: str) -> None:
        entries = self._nodes[prefix]["entries"]
        self._nodes[prefix] = {"children": {slot[len(prefix)]: None for slot in entries}}
        for slot, value in entries.items():
            child = slot[: len(prefix) + 1]
            self._nodes.setdefault(child, {"entries": {}})["entries"][slot] = value
            self._changed.add(child)


def _pointer(row: bytes) -> str:
    return b64url(hashlib.sha256(row).digest()[:16])


def _encoded(node: dict[str, Any]) -> bytes:
    try:
        return orjson.dumps(node)
    except orjson.JSONEncodeError:  # an integer beyond 64 bits, which orjson would also read back as a float
        return b" " + encode(node)


def _decoded(text: bytes) -> Any:
    return decode(text) if text.startswith(b" ") else orjson.loads(text)
