"""Text inside text: base64, and percent, `\\uXXXX` and HTML escapes."""

import binascii
import re
import string
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from gateway.redaction import names
from gateway.redaction.engine import ESCAPE, WORD_START, Detector, Span, Subject, any_of

_ALPHABET = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"


def _digits(indexes: Iterator[int]) -> str:
    return "[" + "".join(_ALPHABET[index] for index in indexes) + "]"


# Three bytes of ASCII text use only some digits at each of their four places. One random group in eleven does the
# same, so a few groups in a row tell encoded text from ids and images without decoding any.
_TEXT_GROUP = (
    _digits(index for index in range(32) if index >= 8 or index in (2, 3))
    + _digits(index for index in range(64) if index % 16 in (0, 2, 3, 4, 5, 6, 7))
    + _digits(index for index in range(64) if index % 4 < 2)
    + "[A-Za-z0-9+/_-]"
)
# Inside an image, `+` and `/` are word boundaries by the thousand, so more groups are asked for there.
_SHORT_RUN = rf"(?:^|[^A-Za-z0-9+/]|{ESCAPE})(?:{_TEXT_GROUP}){{4}}"
_LONG_RUN = rf"(?:{WORD_START}|_)(?:[A-Za-z0-9]{{4}})*(?:{_TEXT_GROUP}){{7}}"
# Counting each word's letters in fours would multiply the states of the screen's automaton.
_BASE64_HINT = rf"{_SHORT_RUN}|(?:{_TEXT_GROUP}){{7}}"
_LEAD_IN = re.compile(f"{ESCAPE}|[^A-Za-z0-9]".encode())
_WRAPPED_LINES = re.compile(
    rb"(?:[A-Za-z0-9+/]{60,76}+(?:\r?\n|(?:\\++r)?\\++n) *+)++[A-Za-z0-9+/]++(?:={1,2}|(?![^\s\"'\\]| \w))"
)
_LINE_BREAK = re.compile(rb"\s++|\\++[rn]")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n\x1b"))

_ENTITIES = {b"&quot;": b'"', b"&amp;": b"&", b"&apos;": b"'", b"&lt;": b"<", b"&gt;": b">"}
_ESCAPE_HINT = r"%[0-7][0-9A-Fa-f]|\\/|\\u00[0-7]|\\x[2-7]|&(?:quot|amp|apos|lt|gt|#[0-9]+|#x[0-9A-Fa-f]+);"
_ESCAPE = re.compile(
    rb"(%[0-9A-Fa-f]{2}|\\{1,16}+(?:/|u00[0-7][0-9A-Fa-f]|x[2-7][0-9A-Fa-f])|&(?:quot|amp|apos|lt|gt|#[0-9]{2}|#x[2-7][0-9A-Fa-f]);|\+)"
)
_FORM_ENCODED = re.compile(rb"%(?:3[ADad]|2[2Cc])\+|\+%[0-9]|[a-z]\+(?:is|[a-z]{2,8}\+[a-z]{2,8})\+")


def decode_base64(run: bytes) -> bytes:
    """As much as can be read from a run of either alphabet, padded or not."""
    digits = _LINE_BREAK.sub(b"", run).translate(_URL_SAFE, b"=")
    try:
        return binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")
    except binascii.Error:
        return b""


def _inspect_base64(subject: Subject, hit: Any) -> Iterator[Span]:
    """The whole run goes: a placeholder in the middle would leave base64 that no longer decodes."""
    text, (start, end) = subject.text, hit.span()
    start += len(lead_in[0]) if (lead_in := _LEAD_IN.match(text, start)) else 0
    if 60 <= end - start <= 76 and (wrapped := _WRAPPED_LINES.match(text, start)):
        end = wrapped.end()
    subject.work.spend(1, size=2 * (end - start))
    decoded = decode_base64(text[start:end])
    if len(decoded.translate(None, _CONTROLS)) < 0.95 * len(decoded):
        return
    found = subject.decoded(decoded, "")
    if found and names.is_identifier(names.label_before(text, start, subject.field)):
        found = [span for span in found if span.certain]  # cursors are often base64 of a `token` of their own
    if found:
        telling = max(found, key=lambda span: span.certain)
        yield Span(start, end, telling.kind, telling.certain, encoded=True)


def _unescaped(escape: bytes, plus: bytes) -> bytes:
    if escape == b"+":
        return plus
    if escape.endswith(b"/"):
        return b"/"
    if not escape.startswith(b"&"):
        return bytes([int(escape[-2:], 16)])
    return _ENTITIES.get(escape) or bytes([int(escape[-3:-1], 16 if b"x" in escape else 10)])


def _inspect_escapes(subject: Subject, line: Any) -> Iterator[Span]:
    """Undo one layer of escapes in a line, and map what that shows back to the original bytes."""
    text, line_start = line[0], line.start()
    subject.work.spend(sum(map(text.count, (b"%", b"\\", b"&", b"+"))) / 32, size=4 * len(text))
    pieces = _ESCAPE.split(text)
    escapes = pieces[1::2]
    plus = b" " if b"+" in text and _FORM_ENCODED.search(text) else b"+"
    meanings = {escape: _unescaped(escape, plus) for escape in set(escapes)}
    pieces[1::2] = map(meanings.__getitem__, escapes)
    decoded = b"".join(pieces)
    found = subject.decoded(decoded, subject.field) if decoded != text else []
    if not found:
        return
    places, shifts, place = [], [0], 0
    for plain, escape in zip(pieces[::2], escapes, strict=False):
        places.append(place + len(plain))
        shifts.append(shifts[-1] + len(escape) - 1)
        place += len(plain) + 1
    for span in found:
        start, end = (offset + shifts[bisect_left(places, offset)] for offset in span[:2])
        is_plain = text.endswith((b":", b" "), 0, start)  # else the quotes around a number would need escaping too
        yield span._replace(start=line_start + start, end=line_start + end, quote=span.quote if is_plain else b"")


DETECTORS = (
    Detector(_BASE64_HINT, _inspect_base64, any_of([_SHORT_RUN, _LONG_RUN]) + "[A-Za-z0-9+/_-]*={0,2}"),
    Detector(_ESCAPE_HINT, _inspect_escapes, f"^.*(?:{_ESCAPE_HINT}).*"),
)
