"""The redactor and its peers behind one interface. Both peers run offline, and neither validates what it finds."""

import base64
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from benchmarks.redaction.blind.values import InBase64
from gateway.redaction import PLACEHOLDER, Redactor

REMNANT = 12
"""A secret counts as removed only if no stretch of this many of its characters is left."""
_RUN = re.compile("[A-Za-z0-9+/]{12,}")


class Verdict(NamedTuple):
    alarmed: bool
    caught: Callable[[str], bool]
    kept: Callable[[str], bool] | None  # peers only detect, so they have nothing to keep


Judge = Callable[[Any], Verdict]


def texts_of(value: Any) -> Iterator[str]:
    """Every key and leaf."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from texts_of(member)
    else:
        yield str(value)


def _stretches(secret: str) -> list[str]:
    return [secret[start : start + REMNANT] for start in range(max(1, len(secret) - REMNANT + 1))]


def _is_gone(secret: str, before: str, after: str) -> bool:
    rest, elsewhere = PLACEHOLDER.sub("\0", after), before.replace(secret, "\0")
    return secret not in rest and not any(s in rest and s not in elsewhere for s in _stretches(secret))


def _decoded(text: str) -> str:
    """All the base64 in a text, read from each of the four places at which it could start."""
    runs = [run[start:] for run in _RUN.findall(unquote(text)) for start in range(4)]
    return "\0".join(base64.b64decode(run + "A" * (-len(run) % 4)).decode(errors="replace") for run in runs)


def gateway(redactor: Redactor | None = None) -> Judge:
    redact = (redactor or Redactor()).redact

    def judge(value: Any) -> Verdict:
        result, _ = redact(value, ("state",))
        before, after = "\0".join(texts_of(value)), "\0".join(texts_of(result))

        def caught(secret: str) -> bool:
            if not isinstance(secret, InBase64):
                return _is_gone(secret, before, after)
            old, new = _decoded(before), _decoded(after)
            return all(inner in old and _is_gone(inner, old, new) for inner in secret.holds)

        return Verdict(result != value, caught, after.__contains__)

    return judge


def _peer(scan: Callable[[str], list[str]]) -> Judge:
    """A peer sees the value as indented JSON and as bare strings, and scores if it reports any part of a secret."""

    def judge(value: Any) -> Verdict:
        reported = [text for form in (json.dumps(value, indent=1), "\n".join(texts_of(value))) for text in scan(form)]

        def caught(secret: str) -> bool:
            return any(text in secret or any(s in text for s in _stretches(secret)) for text in reported if text)

        return Verdict(bool(reported), caught, None)

    return judge


def kingfisher_scanner() -> Any:
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(cache=False))


def kingfisher() -> Judge:
    scanner = kingfisher_scanner()

    def scan(text: str) -> list[str]:
        data = text.encode()
        places = [finding.location for finding in scanner.scan(data) if finding.visible]
        return [data[place["start_offset"] : place["end_offset"]].decode(errors="ignore") for place in places]

    return _peer(scan)


def detect_secrets_in(text: str) -> list[str]:
    """Call it inside `default_settings()`, which holds no verifying filter, so that no provider is asked."""
    from detect_secrets.core.scan import scan_file

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "state.txt")
        file.write_text(text, encoding="utf-8")
        found = list(scan_file(str(file)))
    # For a private key it reports only the header, which is credited as the whole key.
    return [text if secret.type == "Private Key" else secret.secret_value or "" for secret in found]


def detect_secrets() -> Judge:
    return _peer(detect_secrets_in)
