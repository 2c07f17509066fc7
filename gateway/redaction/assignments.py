"""Secrets in text that only a name gives away: `NAME=value` in all its spellings."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.redaction import expressions, extents, names, public, spelling, values
from gateway.redaction.engine import Detector, Span, Subject, any_of
from gateway.redaction.extents import QUOTE, Extent
from gateway.redaction.names import Expect, Meaning

_GAP = r"(?:\s|\\+[nrt])"
_VALUE_LABEL = rf"""(?:{QUOTE})?(?i:(?:parameter)?value|default)(?:{QUOTE})? *[:=] *"""
_LINKS = {
    # name: PASSWORD / value: x, in YAML, JSON, XML, Terraform and keyword arguments
    "labelled": rf"(?:{QUOTE})?(?:,| \{{)?{_GAP}+{_VALUE_LABEL}|{QUOTE},{_VALUE_LABEL}",
    "typed": r": *(?:str|string|String|SecretStr|&str) *= *",
    "assigned": rf"(?:{QUOTE})?\]?(?:\*\*)?[ \t]*(?:=>|:=|\?=|===?|[:=]|\xef\xbc\x9a)(?:\*\* )?[ \t]*",
    "paired": rf"(?:{QUOTE},{_GAP}*b?|\(|(?:{QUOTE}[)\]])? (?:\|\||\?\?|or) ){QUOTE}",
    "element": r"""(?: \w+=\\*"[^"<>]*")?>(?:<!\[CDATA\[)?""",
    "cell": r"(?:\*\*|`)? +\| +",
}
_LINK = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _LINKS.items()).encode())
_LINE_END = re.compile(rb"""[ \t]*+(?:[\r\n#]|\\++[nr]|\\*+"|\Z)""")
_NEXT_SETTING = re.compile(rb" [\w.-]++=")
_BLOCK = re.compile(rb"(?:[|>][+-]?)(?:\r?\n|\\++n) ++")
_NEXT_LINE = re.compile(rb"(?:\s|\\++[nr]|```[a-z]*+)++")
_LIST_START = re.compile(rb"""[\[(]\s*+(?=[bfr]{0,2}\\*+["'])|(?:\r?\n|\\++n) *+- ++(?![\w-]++: )""")
_LIST_NEXT = re.compile(rb"""\\*+["'],\s*+(?=\\*+["'])|["']?(?:\r?\n|\\++n) *+- ++""")
_WRAPPED = re.compile(rb"""\{\s*+\\*+["']value\\*+["']: *+""")
_IDENTIFIER = re.compile(rb"[*&(\[{]*+[A-Za-z_]++!?|-?[0-9.]{1,3}")
_DIGITS = re.compile(rb"[0-9]++(?![\w-]|\.[0-9])")
_SIGNATURE_SCOPE = re.compile(rb"=[\w\[\]:]{16,64}+(?:/|%2F)20[0-9]{6}(?:/|%2F)")
_COOKIE_START = re.compile(rb"[\w.\[\]-]++=")
_LONGEST_ELEMENT = 4096


def _inspect(subject: Subject, hit: Any) -> Iterator[Span]:
    if found := extents.name_at(subject.text, hit.start()):
        yield from value_after(subject, *found)


def value_after(subject: Subject, name: Extent, meaning: Meaning) -> Iterator[Span]:
    """The secrets in whatever is assigned to the name at this place."""
    text, (name_start, name_end) = subject.text, name
    link = _LINK.match(text, name_end)
    if link is None:
        return
    start, before = link.end(), text[name_start - 1 : name_start]
    if before == b":" and link[0].startswith((b":", b"]")) and not link[0].endswith(b" "):
        return  # a segment of an ARN, a scope or a placeholder
    if link[0] == b":" and text.endswith(b"://", 0, name_start):
        return  # a URL's user, such as x-access-token; a shape finds where its password ends
    if before in (b'"', b"'") and before not in link[0] and text.startswith(before + b" ", start):
        return  # the quote closes a string that holds only the name, as in grep "password=" src
    if _SIGNATURE_SCOPE.match(text, name_end):
        return  # the scope of an AWS signature, in which only the key id is secret
    if text[name_start:name_end] == b"token" and public.is_public_place(text, name_start):
        return
    if link.lastgroup == "paired":
        start = name_end + len(link[0][:-1].rstrip(b"\\"))
    if link.lastgroup in ("paired", "cell"):
        meaning = meaning.doubted()  # lists and tables of field names look the same
    if link.lastgroup == "element":
        end = text.find(b"]]>" if link[0].endswith(b"[") else b"</", start, start + _LONGEST_ELEMENT)
        value = text[start : max(start, end)]
        if before in (b"<", b":") and b"<" not in value and b'"' not in value:
            yield from values.secrets_in(value, meaning, start)
        return
    name_quote = extents.OPENING.match(text, name_end)
    if wrapped := _WRAPPED.match(text, start):
        start = wrapped.end()
    if listed := _LIST_START.match(text, start):
        yield from _items(subject, listed.end(), meaning.doubted())
    elif block := _BLOCK.match(text, start):
        yield from values.secrets_in(extents.bare(subject, block.end(), extents.LINE), meaning, block.end())
    elif quoted := extents.quoted(subject, start, name_quote is not None and link.lastgroup == "assigned"):
        yield from values.secrets_in(text[slice(*quoted)], meaning, quoted[0])
    elif name_quote and name_quote[2] == b'"' and link[0].rstrip().endswith(b":") and _is_json_value(text, start):
        number = _DIGITS.match(text, start)
        if number and values.is_secret_number(number[0], meaning):
            yield Span(*number.span(), meaning.kind, quote=name_quote[0])
    elif meaning.expect in (Expect.HEADER, Expect.COOKIES):
        yield from _header(subject, start, meaning)
    elif gap := _NEXT_LINE.match(text, start):
        if link[0].rstrip(b"* ") == b":":
            yield from _alone_on_its_line(subject, gap.end(), meaning)
    else:
        yield from _unquoted(subject, name, start, meaning)


def _is_json_value(text: bytes, start: int) -> bool:
    return text[start : start + 1] in b"-0123456789[{" or text.startswith((b"true", b"false", b"null"), start)


def _items(subject: Subject, start: int, meaning: Meaning) -> Iterator[Span]:
    while True:
        subject.work.spend(1)
        start, end = extents.quoted(subject, start, True) or (start, start + len(extents.bare(subject, start)))
        yield from values.secrets_in(subject.text[start:end], meaning, start)
        following = _LIST_NEXT.match(subject.text, end)
        if following is None:
            return
        start = following.end()


def _header(subject: Subject, start: int, meaning: Meaning) -> Iterator[Span]:
    line = extents.bare(subject, start, extents.HEADER)
    parts = line.split(b" ", 2)
    if expressions.is_expression(parts[0]) and not _COOKIE_START.match(parts[0]):
        return
    if meaning.expect is Expect.HEADER and b"=" not in b"".join(parts[:2]).rstrip(b"=.,;"):
        line = extents.trimmed(b" ".join(parts[: 1 if values.is_opaque(parts[0]) else 2]), b".,;")
        if values.is_sentence(line.partition(b" ")[2] + b" ..."):
            return
    elif meaning.expect is Expect.COOKIES and b"=" not in parts[0]:
        line = extents.trimmed(parts[0], b".,;")
    yield from values.secrets_in(line, meaning, start)


def _alone_on_its_line(subject: Subject, start: int, meaning: Meaning) -> Iterator[Span]:
    value = extents.bare(subject, start)
    is_entry = value.endswith(b":") or b"=" in value.rstrip(b"=")
    if not is_entry and not expressions.is_expression(value) and _LINE_END.match(subject.text, start + len(value)):
        yield from values.secrets_in(value, meaning.doubted(), start)


def _unquoted(subject: Subject, place: Extent, start: int, meaning: Meaning) -> Iterator[Span]:
    """Without quotes a value may as well be code or prose, so its surroundings have to speak for it."""
    text = subject.text
    name, link, before = text[slice(*place)], text[place[1] : start], text[place[0] - 1 : place[0]]
    if phrase := extents.phrase_after(name, text, start):
        yield from values.secrets_in(phrase, meaning, start)
        return
    raw = extents.bare(subject, start)
    if before in (b"?", b"&"):
        raw = raw.partition(b"&")[0]
    ends_line = _LINE_END.match(text, start + len(raw)) is not None
    is_setting = link == b"=" and (
        name.isupper()
        or name.startswith(b"-")
        or before in (b"?", b"&", b";", b"=")
        or (_NEXT_SETTING.match(text, start + len(raw)) is not None and not raw.endswith(b","))
    )
    value = extents.trimmed(raw, b".,;:")
    if (
        not value
        or values.is_stand_in(raw)
        or expressions.is_expression(value)
        or (raw != value and expressions.is_expression(raw))
    ):
        return
    if value.isdigit():
        is_secret = is_setting or values.is_secret_number(value, meaning)
    elif not is_setting and not value.isalpha() and spelling.is_program_name(value):
        is_secret = False
    elif values.is_gibberish(value):
        is_secret = True
    elif _IDENTIFIER.fullmatch(value):
        is_word = value.isalpha() and value.islower()
        fills_line = ends_line and value == raw and extents.starts_line(text, place[0])
        is_entry = fills_line and (link == b"=" or link.rstrip(b"* ").endswith(b":"))
        if values.names_a_secret(value):
            is_secret = is_setting and is_word
        else:
            is_secret = is_setting or (is_entry and meaning.kind == "password" and value.isalpha() and len(value) > 3)
    elif values.is_wordy(value) and not values.is_opaque(value):
        is_phrase = b"-" in value and meaning.kind == "password"
        is_secret = is_setting or is_phrase or (ends_line and b"_" not in value and b"." not in value)
    else:
        is_secret = True
    if is_secret:
        yield from values.secrets_in(value, meaning, start)


DETECTOR = Detector(names.ENDING + any_of(_LINKS.values()), _inspect)
