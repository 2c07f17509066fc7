"""Applies changes to a stored value, opening only the containers on their paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.model.errors import InvalidValue
from gateway.model.jsonvalue import decode, encode
from gateway.model.requests import Change
from gateway.sealing import tree
from gateway.sealing.chunks import Chunks
from gateway.sealing.tree import Index, Stored

Path = tuple[str | int, ...]
Clean = Callable[[Any, Path], Any]
"""Redacts a value that sits at a path."""


@dataclass
class _Opened:
    """A large container. Its small members are plain values; its large ones stay stored until a change needs them."""

    members: dict[str, Any] | list[Any]


@dataclass
class _Extended:
    """A large array that has only been appended to, and so was never read."""

    index: Index
    items: list[Any] = field(default_factory=list)


_IN_TREE = (Stored, _Opened, _Extended)


def apply_changes(chunks: Chunks, base: Stored, changes: Sequence[Change], clean: Clean) -> Stored:
    holder: list[Any] = [base]
    for number, change in enumerate(changes):
        try:
            _apply(chunks, holder, change)
        except LookupError:
            raise _mismatch(f"changes[{number}] does not fit the base checkpoint") from None
    return _finish(chunks, holder[0], (), clean)


def _apply(chunks: Chunks, holder: list[Any], change: Change) -> None:
    parent: Any = holder
    step: str | int = 0
    for next_step in change.path:
        parent, step = _open(chunks, parent, step), next_step
        if not isinstance(parent, dict if isinstance(step, str) else list):
            raise LookupError
    # Copied, because a later change may edit it and in-process callers still own the original.
    given = decode(encode(change.value if change.op == "set" else change.values))
    if change.op == "set":
        parent[step] = given
    elif change.op == "remove":
        if parent is holder:
            raise LookupError
        del parent[step]
    elif change.op == "append" and (extended := _extendable(chunks, parent, step)):
        extended.items += given
    else:
        items = _open(chunks, parent, step)
        if not isinstance(items, list) or change.start + change.count > len(items):
            raise LookupError
        start = len(items) if change.op == "append" else change.start
        items[start : start + change.count] = given


def _extendable(chunks: Chunks, parent: Any, step: str | int) -> _Extended | None:
    value = parent[step]
    if isinstance(value, Stored) and (index := tree.index_of(chunks, value.name)) and index.kind == "array":
        value = parent[step] = _Extended(index)
    return value if isinstance(value, _Extended) else None


def _open(chunks: Chunks, parent: Any, step: str | int) -> Any:
    """The value at `parent[step]`, in a form that can be edited in place."""
    value = parent[step]
    if isinstance(value, Stored):
        index = tree.index_of(chunks, value.name)
        value = _Opened(_members(chunks, index)) if index else decode(tree.read(chunks, value.name))
    elif isinstance(value, _Extended):
        value = _Opened([*_members(chunks, value.index), *value.items])
    parent[step] = value
    return value.members if isinstance(value, _Opened) else value


def _members(chunks: Chunks, index: Index) -> Any:
    keyed: dict[str | None, Any] = {}
    items: list[Any] = []
    for piece in tree.members(chunks, index):
        if index.kind == "object":
            keyed.update(decode(b"{%b}" % piece) if isinstance(piece, bytes) else [piece])
        else:
            items += decode(b"[%b]" % piece) if isinstance(piece, bytes) else [piece[1]]
    return keyed if index.kind == "object" else items


def _finish(chunks: Chunks, value: Any, path: Path, clean: Clean) -> Stored:
    if isinstance(value, Stored):
        return value
    if isinstance(value, _Extended):
        length = sum(part.members for part in value.index.parts)
        items = [clean(item, (*path, length + offset)) for offset, item in enumerate(value.items)]
        return tree.extend(chunks, value.index, items, len(path))
    if not isinstance(value, _Opened):
        return tree.store(chunks, clean(value, path), len(path))

    # The small members are redacted together, since one may be a secret only by what its neighbour says.
    members: Any = value.members
    pairs = members.items() if isinstance(members, dict) else enumerate(members)
    large = {step: member for step, member in pairs if isinstance(member, _IN_TREE)}
    for step in large:
        members[step] = None
    cleaned = clean(members, path)
    if type(cleaned) is not type(members) or (isinstance(members, dict) and cleaned.keys() != members.keys()):
        raise _mismatch("a change adds a key that holds a secret")
    for step, member in large.items():
        cleaned[step] = _finish(chunks, member, (*path, step), clean)
    return tree.store_members(chunks, cleaned, len(path))


def _mismatch(cause: str) -> InvalidValue:
    return InvalidValue(f"{cause}; send the whole state instead", code="changes_mismatch")
