"""Counts of tasks' events, encrypted with the log's size.

The tree shows that events were deleted, but not whose. Each task's events are counted in one cell of each of three
rows, so a task that lost events is short in all three of its cells, and another task hardly ever is.
"""

import hashlib
import struct
from collections.abc import Iterable

from gateway.model.encoding import b64, from_b64

_ROWS, _WIDTH = 3, 32
_CELLS = struct.Struct(f"<{_ROWS * _WIDTH}I")
_WRAP = 1 << 32


class EventCounts:
    def __init__(self, stored: str | None = None) -> None:
        self._counts = list(_CELLS.unpack(bytes(_CELLS.size) if stored is None else from_b64(stored)))

    @property
    def stored(self) -> str:
        return b64(_CELLS.pack(*self._counts))

    def add(self, task_uid: bytes) -> None:
        for cell in _cells(task_uid):
            self._counts[cell] = (self._counts[cell] + 1) % _WRAP

    def beyond(self, found: "EventCounts", task_uid: bytes) -> int:
        """The most events of this task that can be counted here and not in `found`."""
        shortfalls = ((self._counts[cell] - found._counts[cell]) % _WRAP for cell in _cells(task_uid))
        return min(short if short < _WRAP // 2 else 0 for short in shortfalls)


def extended(stored: str | None, task_uids: Iterable[str]) -> str:
    counts = EventCounts(stored)
    for uid in task_uids:
        counts.add(uid.encode())
    return counts.stored


def _cells(task_uid: bytes) -> list[int]:
    return [row * _WIDTH + byte % _WIDTH for row, byte in enumerate(hashlib.sha256(task_uid).digest()[:_ROWS])]
