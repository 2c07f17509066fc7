"""Where a name or a value in text begins and ends.

Text may hold JSON inside JSON to any depth, so a quote counts together with the backslashes before it. No value ever
runs over a quote that could close the string around it.
"""

import re
from functools import cache

from gateway.redaction import names, values
from gateway.redaction.engine import Subject
from gateway.redaction.names import Expect, Meaning

Extent = tuple[int, int]

QUOTE = r"""\\*["'`]"""
OPENING = re.compile(rb"""(?:(?:SecretStr|Secret|String)\(|[brufF]{1,2}(?=\\*["'])|@(?="))?(\\{0,31}+)(["'`])""")

_ENDS_STRING = rb"""\\*+["'`](?:[\s,;:)}\]>.\\"'`]|\Z)"""
_WIDE_PUNCTUATION = rb"\xe2\x80|\xe3\x80|\xef\xbc"
# A run of backslashes is always taken whole: looking ahead from each of them would take quadratic time.
WORD = re.compile(
    rb"(?:[\w+/=.-]++|(?!%s|%s|\\++[nrt]|</)(?:\\++|[^\s\x00-\x1f]))++" % (_ENDS_STRING, _WIDE_PUNCTUATION)
)
_IN_LINE = rb"[\w ]++|(?!%s|\\++[nr])(?:\\++|[^\r\n])" % _ENDS_STRING
LINE = re.compile(rb"(?:%s)++" % _IN_LINE)
HEADER = re.compile(rb"""(?:=\\*+"[^\s"\\]*+\\*+"(?![,:]\s*+\\*+"|[}\]])|%s)++""" % _IN_LINE)

_NAME_BACKWARDS = re.compile(rb"(?:(?![nrt]\\|m[0-9;]*+\[\x1b)[\w.-])*+")
_ENDING = re.compile(rf"{names.ENDING}(?![A-Za-z0-9_])".encode())
_CLOSES_OUTER_STRING = re.compile(
    rb"""(?:\s|\\++[nrt])*+(?:[,:](?:\s|\\*+["']|[\[{]|[\w.+-]++\s*+[,}\]]|\Z)"""
    rb"""|[}\]](?:[\s,}\]]|\\*+"|\Z)|\)(?:[\s,;.)]|\Z)|\+\s|\.format\(|\Z)"""
)
_NEXT_FIELD = re.compile(rb"[&;,](?:amp;)?[A-Za-z_][\w.\[\]-]{0,40}+(?:=| [A-Za-z]++=)")
_LINE_START = re.compile(rb"""(?:\A|\n|\\n|: ?\\*")[ \t>*-]*\Z""")
_OPENERS = {b")": b"(", b"]": b"[", b"}": b"{", b">": b"<"}
_LONGEST_QUOTED = 65_536


def starts_line(text: bytes, position: int) -> bool:
    return _LINE_START.search(text, max(0, position - 40), position) is not None


def name_at(text: bytes, hit_start: int) -> tuple[Extent, Meaning] | None:
    """The whole name whose ending starts here, if it announces a secret."""
    ending = _ENDING.search(text, hit_start, hit_start + names.LONGEST)
    rest = _NAME_BACKWARDS.match(text[max(0, hit_start - names.LONGEST) : hit_start][::-1])
    if ending is None or rest is None:
        return None
    start, end = hit_start - rest.end(), ending.end()
    name = text[start:end].decode(errors="replace")
    if (
        name.lower() in ("key", "token", "keys", "tokens", "phrase", "code", "passe")
        and text[start - 1 : start] == b" "
    ):
        # The word before decides: `API key`, `page token`. Prose is looser than a field, so more is asked of the value.
        meaning = names.meaning(f"{names.label_before(text, start, '')} {name}")
        if meaning and meaning.expect is Expect.ANYTHING and name.lower() != "phrase":
            meaning = Meaning(meaning.kind, Expect.OPAQUE)
    else:
        meaning = names.meaning(name)
    return ((start, end), meaning) if meaning else None


@cache
def _quoted_body(escapes: int, quote: bytes) -> re.Pattern[bytes]:
    """What lies between two quotes that have `escapes` backslashes before them."""
    if quote != b'"':
        inside = rb'[^"\\\r\n%s]++|\\++[^"\r\n]|\\*+"(?!\s*+(?:[,:}\]]|\Z))' % quote
        return re.compile(rb"((?:%s)*?)\\{%d}%s" % (inside, escapes, quote))
    backslash = rb"(?:\\{%d})" % (2 * escapes + 2)
    inside = rb'[^"\\\r\n]++|\\++(?!")|%s*\\{%d}"' % (backslash, 2 * escapes + 1)
    return re.compile(rb'((?:%s)*+%s*)(?:\\{%d}"|\Z)' % (inside, backslash, escapes))


def quoted(subject: Subject, start: int, after_quoted_name: bool = False) -> Extent | None:
    """The inside of the quoted string at `start`. It is empty if the quote opens no string."""
    text = subject.text
    opening = OPENING.match(text, start)
    if opening is None:
        return None
    start = opening.end()
    if not after_quoted_name and _CLOSES_OUTER_STRING.match(text, start):
        return start, start
    body = _quoted_body(len(opening[1]), opening[2]).match(text, start, start + _LONGEST_QUOTED)
    subject.work.spend(size=16 * (body.end() - start if body else min(len(text) - start, _LONGEST_QUOTED)))
    return body.span(1) if body else (start, start + len(bare(subject, start)))


def bare(subject: Subject, start: int, extent: re.Pattern[bytes] = WORD) -> bytes:
    match = extent.match(subject.text, start)
    value = match[0] if match else b""
    subject.work.spend(size=8 * len(value))
    return value


def phrase_after(name: bytes, text: bytes, start: int) -> bytes:
    """The words up to the end of the line, if the name promises a phrase."""
    phrase = name.lower().endswith((b"phrase", b"mnemonic")) and values.PHRASE.match(text, start)
    return phrase[0] if phrase else b""


def trimmed(value: bytes, punctuation: bytes) -> bytes:
    """A bare value without the fields, punctuation and unmatched brackets that follow it."""
    if next_field := _NEXT_FIELD.search(value):
        value = value[: next_field.start()]
    for _ in range(8):
        last = value[-1:]
        opener = _OPENERS.get(last)
        if not last or not (value.count(opener) < value.count(last) if opener else last in punctuation):
            break
        value = value[:-1]
    return value
