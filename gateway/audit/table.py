"""A map that remembers millions of ids in a few dozen bytes each, where a dict would take hundreds."""

import secrets
import struct
from collections import defaultdict
from hashlib import blake2b
from typing import Any

import orjson

_SECRET = secrets.token_bytes(16)  # so that whoever wrote the log cannot choose ids that collide
_DIGEST_BYTES = 16
FINGERPRINT = f"{_DIGEST_BYTES}s"
"""The `struct` layout of a fingerprint."""


def fingerprint(value: Any) -> bytes:
    """Stands in for a JSON value in comparisons, within this process."""
    return blake2b(orjson.dumps(value), digest_size=_DIGEST_BYTES, key=_SECRET).digest()


class Table:
    """Maps JSON values to tuples of one `struct` layout. Rows lie end to end in buckets, each after its key's hash."""

    def __init__(self, layout: str) -> None:
        self._row = struct.Struct("<" + layout)
        self._buckets: defaultdict[int, bytes] = defaultdict(bytes)

    def get(self, key: Any) -> tuple[Any, ...] | None:
        bucket, _, start = self._find(key)
        return None if start is None else self._row.unpack_from(self._buckets[bucket], start)

    def put(self, key: Any, *row: Any) -> None:
        bucket, digest, start = self._find(key)
        rows, packed = self._buckets[bucket], self._row.pack(*row)
        if start is None:
            self._buckets[bucket] = rows + digest + packed
        else:
            self._buckets[bucket] = rows[:start] + packed + rows[start + len(packed) :]

    def count(self, key: Any, more: int = 1) -> int:
        """Add to a row that is one number, and return the sum."""
        bucket, digest, start = self._find(key)
        rows, size = self._buckets[bucket], self._row.size
        if start is None:
            self._buckets[bucket] = rows + digest + self._row.pack(more)
            return more
        total: int = self._row.unpack_from(rows, start)[0] + more
        self._buckets[bucket] = rows[:start] + self._row.pack(total) + rows[start + size :]
        return total

    def _find(self, key: Any) -> tuple[int, bytes, int | None]:
        digest = fingerprint([key])  # in a list, so that it never equals a fingerprint that a row holds
        bucket = int.from_bytes(digest[:2]) >> 2
        found = self._buckets[bucket].find(digest)
        return bucket, digest, None if found < 0 else found + _DIGEST_BYTES
