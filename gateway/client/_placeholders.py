"""Finds the placeholders that redaction left in a value, and fills those that escrow gave back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from gateway.model.escrow import ESCROWED
from gateway.model.jsonvalue import path_text
from gateway.model.placeholders import occur_in


class PlaceholderWarning(UserWarning):
    """A tool was not run, since an argument held a placeholder in place of a value."""


def find_placeholders(value: Any) -> list[str]:
    """The paths at which text, bytes or a key holds a placeholder, even under base64. Check before acting on state."""
    return [path_text("", steps) or "value" for steps in _places(value, (), set())]


def put_back(value: Any, escrowed: Mapping[str, str]) -> Any:
    """`value` is JSON. Keys are never escrowed."""
    if not escrowed:
        return value
    if type(value) is str:
        return ESCROWED.sub(lambda found: escrowed.get(found[0], found[0]), value)
    if type(value) is list:
        return [put_back(item, escrowed) for item in value]
    return {key: put_back(member, escrowed) for key, member in value.items()} if type(value) is dict else value


def _places(value: Any, steps: tuple[str | int, ...], seen: set[int]) -> Iterator[tuple[str | int, ...]]:
    if isinstance(value, str | bytes | bytearray):
        if occur_in(value.encode(errors="replace") if isinstance(value, str) else bytes(value)):
            yield steps
    elif id(value) not in seen:
        for step, member in _members(value):
            within = seen | {id(value)}
            if isinstance(step, str) and occur_in(step.encode(errors="replace")):
                yield steps
            else:
                yield from _places(member, (*steps, step), within)


def _members(value: Any) -> Iterator[tuple[str | int, Any]]:
    if isinstance(value, Mapping):
        yield from ((str(key), member) for key, member in value.items())
    elif isinstance(value, BaseModel):
        yield from value
    elif isinstance(value, list | tuple | set | frozenset):
        yield from enumerate(value)
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
