"""Inputs of about a given size that keep one part of the redactor as busy as they can."""

import base64
import json
from collections.abc import Callable
from random import Random
from typing import Any

from gateway.redaction.shapes import SHAPES
from gateway.redaction.token_formats import TOKEN_FORMATS


def _repeated(unit: str, start: str = "") -> Callable[[int], str]:
    return lambda size: start + unit * (size // len(unit))


def _fragments(size: int) -> str:
    """Pieces of every rule in random order, to make the automaton build as many states as it can."""
    random = Random(0)
    pieces = [rule.example.partition("<")[0][:12] for rules in (TOKEN_FORMATS, SHAPES) for rule in rules]
    return "".join(random.choices([piece[:-1] for piece in pieces], k=size // 3))[:size]


def _layers(size: int) -> str:
    text = b"plain words " * (size // 38)
    for _ in range(4):
        text = base64.b64encode(text)
    return text.decode()


def _nested_json(size: int) -> str:
    text = "password: " + "word " * (size // 5)
    for _ in range(12):
        text = json.dumps({"a": text})
    return text


_BEGIN = "-----BEGIN PRIVATE" + " KEY-----"

HOSTILE: dict[str, Callable[[int], Any]] = {
    "one letter": _repeated("A"),
    "backslashes": _repeated("\\", "password="),
    "spaces": _repeated(" ", "password:"),
    "assignments": _repeated("password=a1 "),
    "unbroken assignments": _repeated("token="),
    "open quotes": _repeated("secret='x "),
    "sentences": _repeated("the password is to be as it is "),
    "token prefixes": _repeated("sk-"),
    "jwt prefixes": _repeated("eyJ"),
    "glued tokens": _repeated("ghp_"),
    "urls": _repeated("://a:b"),
    "urls with users": _repeated("://a:b@"),
    "commands": _repeated("mysql curl -u a: "),
    "key headers": _repeated(_BEGIN + "A" * 20),
    "jwks": _repeated('"kty":'),
    "digits": _repeated("4111 "),
    "percent escapes": _repeated("%2525"),
    "placeholders": _repeated("[REDACTED:secret]", "password="),
    "table rows": _repeated("user,password\n"),
    "manifests": _repeated("kind: Secret\ndata:\n a: b\n"),
    "cookies": _repeated("Cookie: a=b; "),
    "lists": _repeated("token: ['a', "),
    "rule fragments": _fragments,
    "base64 layers": _layers,
    "strings in binary data": lambda size: base64.b64encode(b"\0password=abcdefghijklmno1" * (size // 35)).decode(),
    "json layers": _nested_json,
    "named objects": lambda size: [{"token": "a"} for _ in range(size // 14)],
    "tiny strings": lambda size: [str(number % 100) for number in range(size // 5)],
    "secret keys": lambda size: {f"ghp_{number:036}": 0 for number in range(size // 45)},
}
