"""Spares a snapshot the part of a long list, such as a chat history, that has not changed since the last one.

An item may be edited in place, so being the same object is not enough. It is unchanged when every container in it still
holds the very objects that it held, under the same keys. Checking that reads no text and copies nothing.
"""

from collections.abc import Iterator
from itertools import chain
from operator import is_
from typing import Any

from gateway.client._changes import Frozen, Snapshot, snapshot

_LONG = 64
_LEVELS = 3
_WIDE_OBJECT = 64
_PLAIN_TYPES = frozenset({str, int, float, bool, type(None), dict, list})

Path = tuple[Any, ...]


class _Watched:
    """The leading items of a list, their snapshots, and all that they hold."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.snapshots: list[Snapshot] = []
        self._objects: list[dict[Any, Any]] = []
        self._arrays: list[list[Any]] = []
        self._held: tuple[list[Any], ...] = ([], [], [], [], [])

    def still_leads(self, items: list[Any]) -> bool:
        if len(items) < len(self.items) or not all(map(is_, items, self.items)):
            return False
        (*sizes, keys, values, members), now = self._held, _contents(self._objects, self._arrays)
        same_sizes = sizes == [list(now[0]), list(now[1])]
        return same_sizes and all(map(is_, chain(*now[2:]), chain(keys, values, members)))

    def add(self, items: list[Any], snapshots: list[Snapshot]) -> bool:
        """False, and of no further use, if they hold something that could change unnoticed."""
        self.items += items
        self.snapshots += snapshots
        level = items
        while level:
            if not set(map(type, level)) <= _PLAIN_TYPES:
                return False
            objects = [member for member in level if type(member) is dict]
            arrays = [member for member in level if type(member) is list]
            self._objects += objects
            self._arrays += arrays
            for held, more in zip(self._held, _contents(objects, arrays), strict=True):
                held.extend(more)
            level = [*chain(*_contents(objects, arrays)[3:])]
        return True


def _contents(objects: list[dict[Any, Any]], arrays: list[list[Any]]) -> tuple[Iterator[Any], ...]:
    flat = chain.from_iterable
    return map(len, objects), map(len, arrays), flat(objects), flat(map(dict.values, objects)), flat(arrays)


class Snapshots:
    """Takes one task's snapshots."""

    def __init__(self) -> None:
        self._lists: dict[Path, tuple[Any, _Watched | None]] = {}
        """By place in the state: the first item last time, and what is watched once it has led twice."""

    def take(self, state: Any) -> Snapshot:
        # Taken out while in use, so that a failure or a second thread leaves nothing half updated.
        earlier, self._lists = self._lists, {}
        lists: dict[Path, tuple[Any, _Watched | None]] = {}
        taken = snapshot(_with_lists_frozen(state, (), earlier, lists))
        self._lists = lists
        return taken


def _with_lists_frozen(value: Any, path: Path, earlier: dict[Path, Any], lists: dict[Path, Any]) -> Any:
    if type(value) is dict and len(path) < _LEVELS and len(value) <= _WIDE_OBJECT:
        return {key: _with_lists_frozen(member, (*path, key), earlier, lists) for key, member in value.items()}
    if type(value) is not list or len(value) < _LONG or type(value[0]) not in (dict, list, str):
        return value
    first, watched = earlier.pop(path, (None, None))
    lists[path] = value[0], None
    if value[0] is not first or (watched is not None and not watched.still_leads(value)):
        return value
    watched = watched or _Watched()
    added = value[len(watched.items) :]
    snapshots = snapshot(added)
    assert isinstance(snapshots, list)
    if watched.add(added, snapshots):
        lists[path] = value[0], watched
    return Frozen._of(watched.snapshots.copy())
