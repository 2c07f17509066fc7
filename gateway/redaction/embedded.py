"""A JSON document inside a string: read as a value, and written back with every unchanged byte as it was."""

import json
import re
from collections.abc import Iterator
from typing import Any

HINT = r'[\[{]\s*"'

_STARTS = re.compile(r'[\s\ufeff]*+(?=\{\s*+"|\[\s*+["\[{])')
_LITERAL = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_IN_PLACEHOLDERS = re.compile(r"[A-Za-z0-9\[\]:_#]")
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


def rewrite(text: str, old: Any, new: Any, depth: int) -> str:
    """`text`, which spells `old`, with the strings in which `new` differs."""
    changes = zip(_literals(old, depth), _literals(new, depth), strict=True)

    def replace(literal: re.Match[str]) -> str:
        before, after = next(changes)
        return literal[0] if before is after else _spelled_like(literal[0], after)

    return _LITERAL.sub(replace, text)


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


def _spelled_like(literal: str, text: str) -> str:
    """`text` as a JSON string, with the escapes that `literal` chose."""
    escapes = {json.loads(f'"{escape}"'): escape for escape in dict.fromkeys(_ESCAPE.findall(literal))}
    table = {ord(char): escape for char, escape in escapes.items() if not _IN_PLACEHOLDERS.match(char)}
    return f'"{text.translate(table)}"'
