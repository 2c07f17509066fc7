"""Paths as findings show them, and the patterns that exempt some."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.model.errors import ConfigurationError
from gateway.redaction.settings import Exemption

Step = str | int

_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_PATTERN_STEP = re.compile(
    r'\.(?P<key>[^.\[\]\s*"]+|\*)|\[(?P<index>[0-9]{1,18}|\*)\]|\[(?P<quoted>"(?:[^"\\]|\\.)*")\]'
)
_LONGEST_KEY = 80


def path_text(steps: Iterable[Step]) -> str:
    """`state.messages[3]["a b"]`. Odd keys are escaped to ASCII, so a path is safe in a terminal or a log."""
    parts = []
    for step in steps:
        if isinstance(step, int):
            parts.append(f"[{step}]")
        elif len(step) <= _LONGEST_KEY and _PLAIN_KEY.fullmatch(step):
            parts.append(f".{step}")
        else:
            parts.append(f"[{json.dumps(step if len(step) <= _LONGEST_KEY else step[:_LONGEST_KEY] + '...')}]")
    return "".join(parts).removeprefix(".")


@dataclass(frozen=True)
class Exempt:
    """What remains of an exemption's path. With no steps left, it covers the value here and all below it."""

    steps: tuple[Step | type, ...]  # `str` and `int` stand for any key and any index
    kinds: frozenset[str] | None


def parse_exemption(entry: str | Exemption, known_kinds: set[str]) -> Exempt:
    path, kinds = (entry, None) if isinstance(entry, str) else (entry.path, frozenset(entry.kinds))
    text, position = "." + path.strip(), 0
    steps: list[Step | type] = []
    try:
        while match := _PATTERN_STEP.match(text, position):
            if match["quoted"]:
                steps.append(json.loads(match["quoted"]))
            elif match["key"]:
                steps.append(str if match["key"] == "*" else match["key"])
            else:
                steps.append(int if match["index"] == "*" else int(match["index"]))
            position = match.end()
    except ValueError:
        pass  # a bad escape, reported below like any other fault
    if position < len(text):
        raise ConfigurationError(
            f"redaction exemption {path!r} cannot be read from character {max(position, 1)}; "
            'write it like state.messages[*].id or state.*["a b"]'
        )
    if kinds and (unknown := kinds - known_kinds):
        raise ConfigurationError(
            f"redaction exemption {path!r} names the unknown kind {min(unknown)!r}; use a kind that findings show"
        )
    return Exempt(tuple(steps), kinds)


def descend(exemptions: tuple[Exempt, ...], step: Step) -> tuple[Exempt, ...]:
    """The exemptions that can still apply one step down."""
    return tuple(
        Exempt(exempt.steps[1:], exempt.kinds)
        for exempt in exemptions
        if not exempt.steps or exempt.steps[0] in (step, type(step))
    )
