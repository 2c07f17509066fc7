"""The fast pass: one look at all of a value's text, to learn which few parts need a close one."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

_BATCH = 1024  # strings joined at a time


@dataclass
class Suspects:
    """Nothing outside these holds a secret, unless a name above it says so."""

    ids: set[int] = field(default_factory=set)  # of strings, and of every container on the way to a suspect
    keys: set[str] = field(default_factory=set)
    size: int = 0  # of all text, in bytes


def screen(value: Any, patterns: Sequence[Any], telling_keys: frozenset[str]) -> Suspects:
    """Find the strings and keys in which any pattern occurs, and the objects that have one of `telling_keys`."""
    containers: list[Any] = [[value]]
    parents = [0]
    texts: list[str] = []
    text_ends = []
    keys: set[str] = set()
    for index, container in enumerate(containers):  # grows as it goes
        if type(container) is dict:
            keys.update(container)
            container = container.values()
        for member in container:
            kind = type(member)
            if kind is str:
                texts.append(member)
            elif kind is dict or kind is list:
                containers.append(member)
                parents.append(index)
        text_ends.append(len(texts))

    suspects = Suspects(keys=keys & telling_keys)
    holders = []
    value_count = len(texts)
    texts += keys
    for index in _matching(texts, patterns, suspects):
        if index < value_count:
            suspects.ids.add(id(texts[index]))
            holders.append(bisect_right(text_ends, index))
        else:
            suspects.keys.add(texts[index])
    if suspects.keys:
        holders += [
            index
            for index, container in enumerate(containers)
            if type(container) is dict and not container.keys().isdisjoint(suspects.keys)
        ]
    marked = {0}
    for index in holders:
        while index not in marked:
            marked.add(index)
            suspects.ids.add(id(containers[index]))
            index = parents[index]
    return suspects


def _matching(texts: list[str], patterns: Sequence[Any], suspects: Suspects) -> Iterator[int]:
    for first in range(0, len(texts), _BATCH):
        batch = list(map(str.encode, texts[first : first + _BATCH]))
        joined = b"\n".join(batch)
        suspects.size += len(joined)
        ends: list[int] = []
        for pattern in patterns:
            position = 0
            while position <= len(joined) and (hit := pattern.search(joined, position)):
                ends = ends or list(accumulate([len(text) + 1 for text in batch]))
                index, last = bisect_right(ends, hit.start()), bisect_right(ends, hit.end() - 1)
                # A match that runs over several strings makes suspects of all, so that no byte is searched twice.
                last = max(index, last)
                yield from range(first + index, first + last + 1)
                position = ends[last]
