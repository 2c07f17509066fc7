"""A JSON document inside a string: read as a value, and written back with every unchanged byte as it was."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

from gateway.redaction.edits import Edit

HINT = r'[\[{]\s*"'

_STARTS = re.compile(r'[\s\ufeff]*+(?=\{\s*+"|\[\s*+["\[{])')
_LITERAL = re.compile(rb'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u....|\\u....|\\.")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONGEST_INTEGER = 32


def _object(pairs: list[tuple[str, Any]]) -> Any:
    """A repeated key must not hide its first value."""
    members = dict(pairs)
    return members if len(members) == len(pairs) else [dict([pair]) for pair in pairs]


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=lambda digits: int(digits) if len(digits) <= _LONGEST_INTEGER else 0,
    parse_constant=lambda _: None,
)


def read(text: str, depth: int) -> Any:
    """The object or list that the whole text spells, or None if there is none within `depth` levels."""
    start = _STARTS.match(text)
    if start is None:
        return None
    try:
        value = _DECODER.decode(text[start.end() :])
        if _SURROGATE.search(text) or text.count("{") + text.count("[") > depth // 2:
            "".join(map(str, _literals(value, depth))).encode()  # fails on a lone surrogate too
    except (ValueError, RecursionError):
        return None
    return value


def edits_to(text: bytes, old: Any, new: Any, depth: int, inner: Mapping[int, list[Edit]]) -> Iterator[Edit]:
    """What turns `text`, which spells `old`, into `new`. `inner` has the edits behind each new string, by its id."""
    for literal, before, after in zip(
        _LITERAL.finditer(text), _literals(old, depth), _literals(new, depth), strict=True
    ):
        if before is after:
            continue
        if type(before) is str:
            yield from _spelled(literal, inner[id(after)])
        else:
            yield Edit(*literal.span(), json.dumps(after).encode())


def _literals(value: Any, depth: int) -> Iterator[Any]:
    """Keys, strings and numbers in the order in which they are written."""
    stack = [iter([value])]
    while stack:
        for member in stack[-1]:
            if type(member) is dict or type(member) is list:
                if len(stack) > depth:
                    raise ValueError("nested too deeply")
                stack.append(
                    iter([part for pair in member.items() for part in pair] if type(member) is dict else member)
                )
                break
            if member is not None and type(member) is not bool:
                yield member
        else:
            stack.pop()


def _spelled(literal: re.Match[bytes], edits: list[Edit]) -> Iterator[Edit]:
    """Edits to a string, as edits to the literal that spells it."""
    places, shifts = [], [literal.start() + 1]
    sizes: dict[bytes, int] = {}
    for escape in _ESCAPE.finditer(literal.string, *literal.span()):
        if escape[0] not in sizes:
            sizes[escape[0]] = len(json.loads(b'"%s"' % escape[0]).encode())
        places.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - sizes[escape[0]])
    for edit in edits:
        start, end = (offset + shifts[bisect_left(places, offset)] for offset in edit[:2])
        yield Edit(start, end, json.dumps(edit.text.decode(), ensure_ascii=False)[1:-1].encode(), edit.kind)
