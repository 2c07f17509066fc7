"""Untrusted values as HTML in which nothing is hidden, reordered or rounded."""

import json
import re
from datetime import datetime
from itertools import groupby
from typing import Any
from unicodedata import bidirectional

from markupsafe import Markup, escape

# Python calls these printable, and they draw nothing: fillers, joiners, variation selectors and blank glyphs.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_KINDS = {str: "text", int: "number", float: "number", bool: "boolean", type(None): "null"}
_RIGHT_TO_LEFT = {"R", "AL", "AN"}
_INDENTED_LEVELS = 6


def hides(text: str) -> bool:
    return not text.isprintable() or _BLANK.search(text) is not None


def spelt_out(text: str) -> str:
    """For places that take no markup."""
    return "".join(f"<{_code(char)}>" if hides(char) else char for char in text) if hides(text) else text


def marked(text: str, *, lines: bool = False) -> Markup:
    """Hidden characters become marks, which no text can imitate. With `lines`, a line break is only a line break."""
    if not hides(text):
        return escape(text)
    parts: list[str] = []
    for hidden, run in groupby(text, lambda char: hides(char) and not (lines and char == "\n")):
        chars = "".join(run)
        if hidden:
            parts.append(f"<mark>{' '.join(map(_code, chars))}</mark>" + "<br>" * ("\n" in chars))
        else:
            parts.append(escape(chars))
    return Markup("".join(parts))


def prose(text: str) -> Markup:
    """In an element of its own, so that right-to-left text cannot reorder its neighbours."""
    return Markup('<bdi class="prose">{}</bdi>').format(marked(text, lines=True))


def value(shown: Any, depth: int = 0) -> Markup:
    """A JSON value in full. Every leaf has a cell of its own, so text cannot pass for structure."""
    if not (isinstance(shown, dict | list) and shown):
        return _leaf(shown)
    members = shown.items() if isinstance(shown, dict) else enumerate(shown)
    parts = [f'<dl class="tree{" deep" * (depth > _INDENTED_LEVELS)}">']
    for key, member in members:
        kind = "branch" if isinstance(member, dict | list) and member else "leaf"
        parts.append(f'<div class="{kind}"><dt>{_key(key)}</dt><dd>{value(member, depth + 1)}</dd></div>')
    return Markup("".join(parts) + "</dl>")


def any_hidden(shown: Any) -> bool:
    """Line breaks and tabs are marked too, but are no cause for alarm."""
    if isinstance(shown, dict):
        return any(map(any_hidden, [*shown, *shown.values()]))
    if isinstance(shown, list):
        return any(map(any_hidden, shown))
    return isinstance(shown, str) and hides(re.sub("[\n\r\t]", "", shown))


def as_ascii(shown: Any) -> Markup:
    """Settles any doubt about look-alike letters, and about the order of right-to-left text."""
    return marked(json.dumps(shown, separators=(", ", ": ")))


def excerpt(shown: Any, limit: int = 4000) -> Markup:
    """State can be far larger than a page should be. Never use this for what is approved."""
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(shown):
        text += piece[: limit + 1]
        if len(text) > limit:
            return marked(text[:limit], lines=True) + Markup('<span class="cut">cut short here</span>')
    return marked(text, lines=True)


def path(steps: list[str | int]) -> Markup:
    short = [step[:200] + "…" if isinstance(step, str) and len(step) > 200 else step for step in steps]
    return Markup("").join(
        ("." if position and isinstance(step, str) else "") + _key(step) for position, step in enumerate(short)
    )


def moment(time: datetime) -> Markup:
    return Markup('<time datetime="{}">{}</time>').format(time.isoformat(), f"{time.day} {time:%b %Y, %H:%M:%S} UTC")


def _leaf(shown: Any) -> Markup:
    kind = _KINDS.get(type(shown), "empty")
    if not isinstance(shown, str):
        return Markup('<code class="{0}">{1}</code> <small>{0}</small>').format(kind, json.dumps(shown))
    label = kind if shown.isascii() else "text, not all ASCII"
    return Markup('<code class="text">{}</code> <small>{}</small>').format(_quoted(shown), label)


def _key(key: str | int) -> Markup:
    if isinstance(key, int):
        return Markup("[{}]").format(key)
    if _PLAIN_KEY.fullmatch(key):
        return escape(key)
    return _quoted(key) + ("" if key.isascii() else Markup(" <small>not all ASCII</small>"))


def _quoted(text: str) -> Markup:
    quoted = Markup('"<bdi>{}</bdi>"').format(marked(text))
    if text.isascii() or _RIGHT_TO_LEFT.isdisjoint(bidirectional(char) for char in text if char.isprintable()):
        return quoted
    # One Hebrew letter is enough to make "100 200" read as "200 100".
    return quoted + Markup('<span class="order">in stored order: <bdo dir="ltr">{}</bdo></span>').format(marked(text))


def _code(char: str) -> str:
    return f"U+{ord(char):04X}"
