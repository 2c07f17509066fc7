"""Writes a log as evidence. docs/spec/evidence.md specifies the format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import orjson

from gateway.audit.format import BLOCK_SIZE, FORMAT, VERSION
from gateway.audit.heads import unverified_head
from gateway.audit.inputs import NO_INPUTS, Inputs, spelt_out
from gateway.audit.merkle import Tree, leaf_hash, root_of
from gateway.model.encoding import b64
from gateway.model.errors import IntegrityError
from gateway.model.seal import Seal

_T = TypeVar("_T")


@dataclass(frozen=True)
class Entry:
    """An event's leaf and, if it is a save, the checkpoint's seal."""

    leaf: bytes
    seal: Seal | None = None
    inputs: Inputs = NO_INPUTS


Furnish = Callable[[Iterator[tuple[int, Entry]]], Iterator[tuple[int, Entry]]]
"""Adds inputs to a block's entries, by record, once they are known to be authentic."""


def evidence_lines(
    note: str, leaves: Callable[[], Iterable[bytes]], entries: Iterable[Entry], furnish: Furnish = iter
) -> Iterator[bytes]:
    """Evidence for the log whose signed head is `note`. Each line ends in a newline.

    `leaves()` and `entries` must both give exactly the head's events, in order. This call reads `leaves()` and raises
    IntegrityError if they are not the signed ones; the iterator raises it if `entries` then turn out to differ.
    """
    head = unverified_head(note)
    size, roots = 0, []
    for block in _blocks(leaves()):
        size += len(block)
        roots.append(root_of(map(leaf_hash, block)))
    if (size, root_of(roots)) != (head.size, head.root):
        raise not_the_signed_events(size, head.size)
    return _lines(note, roots, entries, furnish)


def header_line(note: str, scope: str = "tenant", **names: str) -> bytes:
    tenant = unverified_head(note).tenant
    return _line({"format": FORMAT, "version": VERSION, "scope": scope, "tenant": tenant, **names, "head": note})


def entry_lines(record: int, entry: Entry, **more: Any) -> Iterator[bytes]:
    seal = {} if entry.seal is None else {"seal": entry.seal.envelope()}
    announced, parts = spelt_out(entry.inputs)
    yield _line({"record": record, "event": orjson.Fragment(entry.leaf), **seal, **announced, **more})
    yield from map(_line, parts)


def not_the_signed_events(stored: int, signed: int) -> IntegrityError:
    return IntegrityError(
        f"the {stored} stored events are not the {signed} that the log's head signs: some were changed, added "
        "or removed; restore the database from a trusted copy"
    )


def changed_meanwhile() -> IntegrityError:
    return IntegrityError("the stored events changed while they were being exported; export again")


def _lines(note: str, roots: list[bytes], entries: Iterable[Entry], furnish: Furnish) -> Iterator[bytes]:
    changed, tree, blocks = changed_meanwhile(), Tree(roots), _blocks(entries)
    yield header_line(note)
    for number, root in enumerate(roots):
        block = next(blocks, [])
        hashes = [leaf_hash(entry.leaf) for entry in block]
        if root_of(hashes) != root:
            raise changed
        yield _line(
            {"block": number, "hashes": [*map(b64, hashes)], "proof": [*map(b64, tree.inclusion_proof(number))]}
        )
        for record, entry in furnish(enumerate(block, number * BLOCK_SIZE)):
            yield from entry_lines(record, entry)
    if next(blocks, None):
        raise changed


def _line(members: dict[str, Any]) -> bytes:
    return orjson.dumps(members, option=orjson.OPT_APPEND_NEWLINE)


def _blocks(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    while block := list(islice(remaining, BLOCK_SIZE)):
        yield block
