"""What changed between two JSON values. `1`, `1.0` and `true` are all different."""

from collections.abc import Iterator
from typing import Any

from gateway.model.jsonvalue import encode

Path = tuple[str | int, ...]


def differences(old: Any, new: Any, path: Path = ()) -> Iterator[dict[str, Any]]:
    if _same(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _in_objects(old, new, path)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _in_arrays(old, new, path)
    else:
        yield {"path": list(path), "change": "changed", "old": old, "new": new}


def _same(old: Any, new: Any) -> bool:
    return bool(old == new) and encode(old) == encode(new)


def _in_objects(old: dict[str, Any], new: dict[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    for key, value in old.items():
        if key in new:
            yield from differences(value, new[key], (*path, key))
        else:
            yield {"path": [*path, key], "change": "removed", "old": value}
    yield from ({"path": [*path, key], "change": "added", "new": new[key]} for key in new if key not in old)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield {"path": list(path), "change": "reordered", "old": list(old), "new": list(new)}


def _in_arrays(old: list[Any], new: list[Any], path: Path) -> Iterator[dict[str, Any]]:
    """Equal ends are set aside first, so that an insertion or a removal is one difference."""
    shorter, start, tail = min(len(old), len(new)), 0, 0
    while start < shorter and _same(old[start], new[start]):
        start += 1
    while start + tail < shorter and _same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    paired = shorter - tail
    for index in range(start, paired):
        yield from differences(old[index], new[index], (*path, index))
    yield from ({"path": [*path, i], "change": "removed", "old": old[i]} for i in range(paired, len(old) - tail))
    yield from ({"path": [*path, i], "change": "added", "new": new[i]} for i in range(paired, len(new) - tail))
