"""Payment cards, and the optional groups of personal data."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.redaction import names, values
from gateway.redaction.engine import WORD_START, Detector, Span, Subject, after_escape
from gateway.redaction.shapes import Shape

_BRANDS = re.compile(
    rb"4\d{15}(?:\d{3})?|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}|3[47]\d{13}"
    rb"|(?:6011|65\d\d|64[4-9]\d|62\d\d|35[2-8]\d)\d{12}(?:\d{3})?|3(?:0[0-5]|[68]\d)\d{11}"
)
_CARD = re.compile(rb"(?:\d{13,19}+|\d{4}([ -])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{4}))(?!\w|[.-]\d|-[A-Za-z])")
_PART_OF_SOMETHING = re.compile(rb"(?:\w[-./]|[+#]|\d{4} )\Z")
_CARD_WORDS = frozenset(
    {"card", "cards", "cc", "pan", "visa", "mastercard", "amex", "discover", "credit", "debit", "karte", "carte"}
)
_BARE_JSON_NUMBER = re.compile(rb"""(?:"\s*:|\[|[\d"\]}el],)\s*\Z""")


def _inspect_card(subject: Subject, hit: Any) -> Iterator[Span]:
    """One number in ten passes Luhn, so the nearest telling word decides, and a card network must own the number."""
    text = subject.text
    start = after_escape(text, hit.start())
    match = _CARD.match(text, start)
    if match is None or not _BRANDS.fullmatch(match[0].translate(None, b" -")) or not values.passes_luhn(match[0]):
        return
    before = text[max(0, start - 48) : start]
    if _PART_OF_SOMETHING.search(before[-5:]):
        return
    if text.startswith((b"{", b"[")) and _BARE_JSON_NUMBER.search(before) and text.count(b'"', 0, start) % 2 == 0:
        subject.work.spend(size=start // 8)
        return  # a JSON number is a card only under a card's name, as it is outside a string
    nearby = names.words(before.decode("latin-1"))[-5:]
    for word in reversed(nearby if start > 48 or len(nearby) == 5 else names.words(subject.field) + nearby):
        if word in _CARD_WORDS:
            break
        if names.is_identifier(word) or word in ("key", "token"):
            return
    yield Span(start, match.end(), "payment_card")


CARD_DETECTOR = Detector(
    WORD_START + r"[2-6][0-9]{3}(?:[0-9]{9}|[ -][0-9]{4}(?:[ -][0-9]{4}|[0-9]{2})[ -][0-9]{4})", _inspect_card
)


def _is_iban(value: bytes) -> bool:
    compact = value.replace(b" ", b"").decode()
    return len(compact) >= 15 and int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


def _is_ssn(value: bytes) -> bool:
    area, group, serial = value.split(b"-")
    return area not in (b"000", b"666") and area < b"900" and group != b"00" and serial != b"0000"


def _is_dni(value: bytes) -> bool:
    return b"TRWAGMYFPDXBNJZSQVHLCKE"[int(value[:8]) % 23] == value[-1]


def _is_cpf(value: bytes) -> bool:
    digits = [byte - 48 for byte in value.translate(None, b".-")]
    return all(sum(d * (n + 1 - i) for i, d in enumerate(digits[:n])) * 10 % 11 % 10 == digits[n] for n in (9, 10))


def _national_id(hint: str, pattern: str, example: str, accepts: Any = bool) -> Shape:
    return Shape("national_id", hint, rf"(?:^|[^\w\\-]|\\[nrt])({pattern})\b", f"«{example}»", accepts)


OPTIONAL_SHAPES = {
    "email": (
        Shape(
            "email",
            r"\w@[A-Za-z0-9]",
            r"""://[^\s/"]*@|"""  # a URL's user and host are no address
            r"(?:\\[nrt]|\\u[0-9a-f]{4})?([\w.%+-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,})",
            "write to «claims.<l6>@example.com».",
            bool,
        ),
    ),
    "iban": (
        Shape(
            "iban",
            r"[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4} ?[0-9]{3}",
            WORD_START + r"([A-Z]{2}[0-9]{2}(?:[A-Z0-9]{11,30}"
            r"|(?: [A-Z0-9]{4}){2}(?: [A-Z0-9]{3}[0-9]){0,5}(?: [0-9]{1,3})?))\b",
            "pay «DE89 3704 0044 0532 0130 00» today",
            _is_iban,
        ),
    ),
    "national_id": (
        _national_id(r"[0-9]{3}-[0-9]{2}-[0-9]{4}", r"[0-9]{3}-[0-9]{2}-[0-9]{4}", "219-09-9999", _is_ssn),
        _national_id(r"[0-9]{2} ?[0-9]{2} ?[A-D]\b", r"[A-CEGHJ-PR-TW-Z]{2}(?: ?[0-9]{2}){3} ?[A-D]", "AB 12 34 56 C"),
        _national_id(r"[0-9]{8}[A-Z]\b", r"[0-9]{8}[A-Z]", "12345678Z", _is_dni),
        _national_id(r"\.[0-9]{3}-[0-9]{2}", r"[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}", "111.444.777-35", _is_cpf),
    ),
}
