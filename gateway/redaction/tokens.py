"""Finds the formats of `token_formats`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from gateway.redaction import names, public, values
from gateway.redaction.engine import WORD_START, Detector, Span, Subject, after_escape, any_of, compiled_set
from gateway.redaction.token_formats import TOKEN_FORMATS, TokenFormat

_PREFIXES = tuple(form.prefix for form in TOKEN_FORMATS)
_LONGEST_PREFIX = 40
_AWS_SECRET = re.compile(rb"(?:(?<![A-Za-z0-9+/\\])|(?<=\\[nt]))[A-Za-z0-9+/]{40}(?![A-Za-z0-9+/=])")
_BLOB_ALPHABETS = (re.compile(rb"[\w-]*"), re.compile(rb"[A-Za-z0-9+/]*"))
_WRAPPED_LINE = re.compile(rb"[A-Za-z0-9+/]{60,76}")
_MAPBOX_PUBLIC = b"pk."


@cache
def _matcher(index: int) -> re.Pattern[bytes]:
    form = TOKEN_FORMATS[index]
    return re.compile(f"(?:{form.prefix})({form.body})".encode())


def _inspect(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    start = after_escape(text, hit.start()) + text.startswith(b"_", hit.start())
    glued = start == hit.start() and text[start - 1 : start].isalnum()
    for index in sorted(compiled_set(_PREFIXES, True).Match(text[start : start + _LONGEST_PREFIX]) or ()):
        form = TOKEN_FORMATS[index]
        match = None if glued and form.stands != "anywhere" else _matcher(index).match(text, start)
        if match is None:
            continue
        subject.work.spend(size=8 * len(match[0]))
        if not values.is_dummy_body(match[1]) and not _is_something_else(subject, form, start, match.end()):
            yield Span(start, match.end(), form.kind, form.stands != "alone")
            if form.kind == "aws_access_key_id":
                yield from _aws_secret_near(text, match.end())
            return


def _is_something_else(subject: Subject, form: TokenFormat, start: int, end: int) -> bool:
    text = subject.text
    before = text[start - 1 : start]
    if form.stands == "alone":
        return before in (b"-", b"_") or names.is_identifier(names.label_before(text, start, subject.field))
    if form.kind == "jwt":
        return text.endswith(_MAPBOX_PUBLIC, 0, start) or public.is_public(text[start:end])
    return (before.isalnum() or before in (b"-", b"_", b"+", b"/")) and _is_inside_blob(text, start, end)


def _is_inside_blob(text: bytes, start: int, end: int) -> bool:
    """Megabytes of images and encrypted reasoning spell a short prefix now and then, by chance."""
    end = start + len(text[start:end].rstrip(b"="))  # a match may run on to the blob's padding
    for alphabet in _BLOB_ALPHABETS:
        if alphabet.fullmatch(text, start - 1, end):
            left, right = alphabet.match(text[max(0, start - 64) : start][::-1]), alphabet.match(text, end, end + 64)
            around = left[0] + right[0] if left and right else b""
            if (len(around) >= 48 or end - start > 400) and values.is_noise(around + text[start:end][:32]):
                return True
    return _is_in_wrapped_blob(text, start)


def _is_in_wrapped_blob(text: bytes, start: int) -> bool:
    """Whether it is on one of two full lines of base64, as in an email. One line alone is too short to tell."""
    before, after = text[max(0, start - 160) : start].split(), text[start : start + 160].split()
    line = before[-1] + after[0]
    return _WRAPPED_LINE.fullmatch(line) is not None and any(
        len(other) == len(line) and _WRAPPED_LINE.fullmatch(other) and values.is_noise(line + other)
        for other in before[-2:-1] + after[1:2]
    )


def _aws_secret_near(text: bytes, key_id_end: int) -> Iterator[Span]:
    """A secret access key has no prefix, but travels with its id."""
    for match in _AWS_SECRET.finditer(text, max(0, key_id_end - 160), key_id_end + 200):
        if (
            match.start() != key_id_end - 20
            and values.is_noise(match[0])
            and not text[match.end() : match.end() + 1].isalnum()
        ):
            yield Span(*match.span(), "aws_secret_key")


def _prefixes(anywhere: bool) -> str:
    return any_of(form.prefix for form in TOKEN_FORMATS if (form.stands == "anywhere") == anywhere)


DETECTOR = Detector(rf"(?:{WORD_START}|_){_prefixes(False)}|{_prefixes(True)}", _inspect)
