"""Private keys in text: PEM, OpenSSH and PGP blocks, whole or cut short, and the private members of a JWK."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.redaction.engine import Detector, Span, Subject

JWK_MEMBERS = frozenset({"d", "p", "q", "dp", "dq", "qi", "k"})

_LABEL = "[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_BREAK = rb"(?:[\s>#]|\\++[nrt])"
_BASE64 = rb"(?:[A-Za-z0-9+/=]|\\++/)"
_HEADERS = rb"(?:%s*+(?:Proc-Type|DEK-Info|Version|Comment): (?:[^\r\n\\\"]{1,120}+))*+" % _BREAK
_WHOLE = re.compile(
    rb"%s%s*+%s{16}(?:%s|%s)*+-{4,5} ?END %s" % (_HEADERS, _BREAK, _BASE64, _BASE64, _BREAK, _LABEL.encode())
)
_CUT_SHORT = re.compile(rb"%s(?:%s*+%s{16,}+)++(?:(?:\n|\\++n)%s++(?![ \w]))?" % (_HEADERS, _BREAK, _BASE64, _BASE64))
# A key written as one string literal a line, or behind line numbers or log prefixes.
_NEXT_LINE = re.compile(
    rb"(?:(?!-----)(?:\\++[nrt]?+|[^\\])){0,48}?([A-Za-z0-9+/]{40,}+=*+"
    rb"|[A-Za-z0-9+/]{2,}+=*+(?=(?:\\++[nr]|[^A-Za-z]){1,24}?-----END))",
    re.DOTALL,
)
_JWK_MEMBER = re.compile(
    rb"""["'](?:%s)\\*+["']: *+\\*+["']([\w+/=-]{16,}+)""" % "|".join(sorted(JWK_MEMBERS)).encode()
)
_JWK_REACH = 8192


def _inspect_block(subject: Subject, begin: Any) -> Iterator[Span]:
    text, position = subject.text, begin.end()
    subject.work.spend(1)
    if whole := _WHOLE.match(text, position):
        yield Span(begin.start(), whole.end(), "private_key", True)
        return
    if cut_short := _CUT_SHORT.match(text, position):
        yield Span(begin.start(), cut_short.end(), "private_key", True)
        return
    while line := _NEXT_LINE.match(text, position):
        subject.work.spend(1)
        yield Span(*line.span(1), "private_key", True)
        position = line.end()


def _inspect_jwk(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    before = text[max(0, hit.start() - _JWK_REACH) : hit.start()].rpartition(b"{")[2]
    after = text[hit.start() : hit.start() + _JWK_REACH].partition(b"}")[0]
    subject.work.spend(size=4 * (len(before) + len(after)))
    for member in _JWK_MEMBER.finditer(text, hit.start() - len(before), hit.start() + len(after)):
        yield Span(*member.span(1), "private_key")


DETECTORS = (
    Detector("PRIVATE KEY", _inspect_block, f"-{{4,5}} ?BEGIN {_LABEL}"),
    Detector(r"""kty\\*["']:""", _inspect_jwk),
)
