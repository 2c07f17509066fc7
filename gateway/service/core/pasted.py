"""Checks the escrow placeholders that a caller sends as text.

Anyone who reads a checkpoint sees its handles, and can get one into the agent's state, in a note or a web page. Were
its value put back where redaction does not find it, the next save would store it in the clear. So a placeholder keeps
its handle only in a secret's place.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from gateway.model.errors import InvalidValue
from gateway.model.escrow import ESCROWED, without_handles
from gateway.model.jsonvalue import encode
from gateway.service.core import escrow
from gateway.service.core.authority import OpenTask
from gateway.service.core.work import UnitOfWork

_ESCROWED = re.compile(ESCROWED.pattern.encode())


def checked(work: UnitOfWork, task: OpenTask | None, value: Any, path: Sequence[str | int]) -> Any:
    """`value` without the handles that this call sent out of place. With no task, every place is."""
    sent = work.once("pasted", lambda: _with_handles(work.request.call.fields))
    if not sent or sent.isdisjoint(_strings(value)):
        return value
    plain = trial = None
    if task is not None:
        redact = work.context.redactor.redact
        with suppress(InvalidValue):  # refused or too dense to check, so no place is known to be safe
            plain, trial = redact(value, path)[0], redact(_mapped(value, escrow.trial_filler(work, task)), path)[0]
    return _defused(value, plain, trial, sent)


def _with_handles(fields: dict[str, Any]) -> set[str]:
    return set(filter(ESCROWED.search, _strings(fields))) if _ESCROWED.search(encode(fields)) else set()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(member)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _defused(value: Any, plain: Any, trial: Any, sent: set[str]) -> Any:
    """`plain` is the value redacted as it is, and `trial` with its placeholders filled first."""
    if isinstance(value, str):
        in_place = isinstance(plain, str) and trial == without_handles(plain)
        return value if in_place or value not in sent else without_handles(value)
    if not isinstance(value, dict | list):
        return value
    alike = (_members(each, len(value)) for each in (value, plain, trial))
    members = [_defused(one, other, third, sent) for one, other, third in zip(*alike, strict=True)]
    if isinstance(value, list):
        return members
    defused: dict[str, Any] = {}
    for key, member in zip(value, members, strict=True):  # a key is never escrowed, and two must not merge
        name, number = without_handles(key) if key in sent else key, len(defused)
        while name != key and (name in defused or name in value):
            number += 1
            name = f"{without_handles(key)}#{number}"
        defused[name] = member
    return defused


def _members(container: Any, count: int) -> list[Any]:
    members = [*container.values()] if isinstance(container, dict) else container
    return members if isinstance(members, list) and len(members) == count else [None] * count
