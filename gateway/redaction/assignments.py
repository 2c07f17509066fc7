"""Secrets in text that only a name gives away: `NAME=value` in all its spellings, and sentences.

Text may be JSON inside JSON to any depth, so a quote counts together with the backslashes before it. No value ever
runs over a quote that could close the string around it.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from gateway.redaction import names, values
from gateway.redaction.engine import Detector, Span, Subject
from gateway.redaction.names import Expect, Meaning

_Q = r"""\\*["'`]"""
_GAP = r"(?:\s|\\+[nrt])"
_VALUE_LABEL = rf"""(?:{_Q})?(?i:(?:parameter)?value|default)(?:{_Q})? *[:=] *"""
_LINKS = {
    # name: PASSWORD / value: x, in YAML, JSON, XML and keyword arguments
    "labelled": rf"(?:{_Q})?,?{_GAP}+{_VALUE_LABEL}|{_Q},{_VALUE_LABEL}",
    "typed": r": *(?:str|string|String|SecretStr|&str) *= *",
    "assigned": rf"(?:{_Q})?\]?(?:\*\*)?[ \t]*(?:=>|:=|\?=|===?|[:=]|\xef\xbc\x9a)(?:\*\* )?[ \t]*",
    "paired": rf"{_Q}, *b?{_Q}|\({_Q}",
    "element": r">(?:<!\[CDATA\[)?",
    "cell": r"(?:\*\*|`)? +\| +",
}
_LINK = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _LINKS.items()).encode())
_NAME_BACKWARDS = re.compile(rb"(?:(?![nrt]\\)[\w.-])*+")
_ENDING = re.compile(rf"{names.ENDING}(?![A-Za-z0-9_])".encode())
_OPENING = re.compile(rb"""(?:(?:SecretStr|Secret|String)\(|[bru]{1,2}(?=\\*["'])|@(?="))?(\\{0,31}+)(["'`])""")
_CLOSES_OUTER_STRING = re.compile(
    rb"""(?:\s|\\++[nrt])*+(?:[,:](?:\s|\\*+["']|[\[{]|[\w.+-]++\s*+[,}\]]|\Z)|[}\]](?:[\s,}\]]|\\*+"|\Z)|\)|\+\s|\Z)"""
)
_ENDS_STRING = rb"""\\*+["'`](?:[\s,;:)}\]>.\\"']|\Z)"""
_WIDE_PUNCTUATION = rb"\xe2\x80|\xe3\x80|\xef\xbc"
_BARE = re.compile(rb"(?:(?!%s|%s|\\++[nrt]|</)[^\s\x00-\x1f])++" % (_ENDS_STRING, _WIDE_PUNCTUATION))
_LINE = re.compile(rb"""(?:(?!%s|\\++[nr])[^\r\n])++""" % _ENDS_STRING)
_HEADER = re.compile(rb"""(?:=\\*+"[^\s"\\]*+\\*+"(?![,:]\s*+\\*+"|[}\]])|(?!%s|\\++[nr])[^\r\n])++""" % _ENDS_STRING)
_NEXT_FIELD = re.compile(rb"[&;,](?:amp;)?[A-Za-z_][\w.\[\]-]{0,40}+(?:=| [A-Za-z]++=)")
_LINE_END = re.compile(rb"""[ \t]*+(?:[\r\n#]|\\++[nr]|\\*+"|\Z)""")
_BLOCK = re.compile(rb"[|>][+-]?(?:\r?\n|\\++n) ++")
_LIST_START = re.compile(rb"""\[\s*+(?=\\*+["'])|(?:\r?\n|\\++n) *+- ++(?![\w-]++: )""")
_LIST_NEXT = re.compile(rb"""\\*+["'],\s*+(?=\\*+["'])|["']?(?:\r?\n|\\++n) *+- ++""")
_WRAPPED = re.compile(rb"""\{\s*+\\*+["']value\\*+["']: *+""")
_CODE = re.compile(
    rb"""[*&!(\[{@]*+(?:[A-Za-z_$][A-Za-z_]*+[0-9]{0,3}+[a-z_]*+(?:\??\.|::|->))*+[A-Za-z_$][A-Za-z_]*+[0-9]{0,3}+[a-z_]*+"""
    rb"""(?:[(\[](?:[\w.,*=:\[\]()-]*+|.*["'].*)|<[A-Za-z_<>,\[\]]*+)|[A-Za-z_]++[0-9]?(?:\??\.[A-Za-z_]++[0-9]?)++!?|[(\[{].{0,2}|:\w++:.*"""
)
_IDENTIFIER = re.compile(rb"[*&(\[{]*+[A-Za-z_]++!?|-?[0-9.]{1,3}")
_NAMES_A_SECRET = re.compile(rb"(?i)pass|pwd|secret|token|key|cred|auth")
_SENTENCE_LINK = re.compile(
    rb"(?i)(?P<verb>(?: (?:for|of|on|to|in|at)(?: [^\s\"]{1,48}+){1,5}?)??(?:(?: (?:is|was|to|as|be|ist|es|est|now|still|"
    rb"set|reset|changed|updated|has|been|will|should|currently|just|actually))++:?|:)|'s| -| \xe2\x80[\x93\x94]|,? it's|,? which is)?"
    rb"(?:[ \t]++|(?<=:)\s++)(?:\*\*|\xe2\x80[\x9c\x98])?"
)
_DIGITS = re.compile(rb"[0-9]++(?![\w-]|\.[0-9])")


@cache
def _quoted_body(escapes: int, quote: bytes) -> re.Pattern[bytes]:
    """What lies between two quotes that have `escapes` backslashes before them."""
    if quote == b'"':
        inner_quote = rb'(?:\\{%d})*\\{%d}"' % (2 * escapes + 2, 2 * escapes + 1)
        return re.compile(
            rb'((?:[^"\\\r\n]++|\\++(?!")|%s)*+(?:\\{%d})*)(?:\\{%d}"|\Z)' % (inner_quote, 2 * escapes + 2, escapes)
        )
    return re.compile(
        rb'((?:[^"\\\r\n%s]++|\\++[^"\r\n]|\\*+"(?!\s*+(?:[,:}\]]|\Z)))*?)\\{%d}%s' % (quote, escapes, quote)
    )


def _quoted(subject: Subject, start: int, after_quoted_name: bool = False) -> tuple[int, int] | None:
    """The inside of the quoted string at `start`. It is empty if the quote opens no string."""
    text = subject.text
    opening = _OPENING.match(text, start)
    if opening is None:
        return None
    start = opening.end()
    if not after_quoted_name and _CLOSES_OUTER_STRING.match(text, start):
        return start, start
    body = _quoted_body(len(opening[1]), opening[2]).match(text, start, start + 65_536)
    subject.work.spend(size=16 * (body.end() - start if body else min(len(text) - start, 4096)))
    return body.span(1) if body else _bare(subject, start)


def _bare(subject: Subject, start: int, extent: re.Pattern[bytes] = _BARE) -> tuple[int, int]:
    match = extent.match(subject.text, start)
    end = match.end() if match else start
    subject.work.spend(size=128 * (end - start))
    return start, end


def _trimmed(value: bytes, punctuation: bytes) -> bytes:
    """A bare value without the fields, punctuation and unmatched brackets that follow it."""
    if next_field := _NEXT_FIELD.search(value):
        value = value[: next_field.start()]
    for _ in range(8):
        last = value[-1:]
        opener = {b")": b"(", b"]": b"[", b"}": b"{", b">": b"<"}.get(last)
        if not last or not (value.count(opener) < value.count(last) if opener else last in punctuation):
            break
        value = value[:-1]
    return value


def _name_at(text: bytes, hit_start: int) -> tuple[int, int] | None:
    ending = _ENDING.search(text, hit_start, hit_start + names.LONGEST)
    rest = _NAME_BACKWARDS.match(text[max(0, hit_start - names.LONGEST) : hit_start][::-1])
    return (hit_start - rest.end(), ending.end()) if ending and rest else None


def _meaning_at(text: bytes, start: int, end: int) -> Meaning | None:
    """What a name means, taking in the word before it: `API key`, `page token`."""
    name = text[start:end].decode("latin-1")
    if name.lower() in ("key", "token", "keys", "tokens", "phrase") and text[start - 1 : start] == b" ":
        found = names.meaning(f"{names.label_before(text, start, '')} {name}")
        return found and Meaning(found.kind, Expect.OPAQUE if found.expect is Expect.ANYTHING else found.expect)
    return names.meaning(name)


def _inspect_assignment(subject: Subject, hit: Any) -> Iterator[Span]:
    name = _name_at(subject.text, hit.start())
    if name and (meaning := _meaning_at(subject.text, *name)):
        yield from value_after(subject, *name, meaning)


def value_after(subject: Subject, name_start: int, name_end: int, meaning: Meaning) -> Iterator[Span]:
    """The secrets in whatever is assigned to the name at this place."""
    text = subject.text
    link = _LINK.match(text, name_end)
    if link is None or text.endswith((b"[REDACTED:", b"[REDACTED:env:", b"[REDACTED:vault:"), 0, name_start):
        return
    start = link.end()
    if link.lastgroup == "paired":
        start = name_end + len(link[0][:-1].rstrip(b"\\"))
    if link.lastgroup in ("paired", "cell") and meaning.expect is Expect.ANYTHING:
        meaning = Meaning(meaning.kind, Expect.OPAQUE)  # lists and tables of field names look the same
    if link.lastgroup == "element":
        end = text.find(b"]]>" if link[0].endswith(b"[") else b"</", start, start + 4096)
        value = text[start : max(start, end)]
        if text[name_start - 1 : name_start] in (b"<", b":") and b"<" not in value and b'"' not in value:
            yield from values.secrets_in(value, meaning, start)
        return
    name_quote = _OPENING.match(text, name_end)
    if wrapped := _WRAPPED.match(text, start):
        start = wrapped.end()
    if listed := _LIST_START.match(text, start):
        yield from _items(subject, listed.end(), meaning)
    elif block := _BLOCK.match(text, start):
        yield from _judged(subject, _bare(subject, block.end(), _LINE), meaning)
    elif quoted := _quoted(subject, start, name_quote is not None and link.lastgroup == "assigned"):
        yield from _judged(subject, quoted, meaning)
    elif name_quote and name_quote[2] == b'"' and link[0].rstrip().endswith(b":") and _is_json_scalar(text, start):
        number = _DIGITS.match(text, start)
        if number and is_secret_number(number[0], meaning):
            yield Span(*number.span(), meaning.kind, quote=name_quote[0])
    elif meaning.expect in (Expect.HEADER, Expect.COOKIES):
        yield from _header(subject, start, meaning)
    else:
        yield from _unquoted(subject, name_start, name_end, start, meaning)


def _is_json_scalar(text: bytes, start: int) -> bool:
    return text[start : start + 1] in b"-0123456789[{" or text.startswith((b"true", b"false", b"null"), start)


def is_secret_number(digits: bytes, meaning: Meaning) -> bool:
    """Under most names a number is a count or a setting, such as `tokens: 1500`."""
    if meaning.expect is Expect.ANYTHING:
        return len(digits) >= 4
    return meaning.expect in (Expect.DIGITS, Expect.CARD) and any(values.secrets_in(digits, meaning))


def _judged(subject: Subject, place: tuple[int, int], meaning: Meaning) -> Iterator[Span]:
    return values.secrets_in(subject.text[place[0] : place[1]], meaning, place[0])


def _items(subject: Subject, start: int, meaning: Meaning) -> Iterator[Span]:
    if meaning.expect is Expect.ANYTHING:
        meaning = Meaning(meaning.kind, Expect.OPAQUE)
    while True:
        subject.work.spend(1)
        place = _quoted(subject, start, True) or _bare(subject, start)
        yield from _judged(subject, place, meaning)
        following = _LIST_NEXT.match(subject.text, place[1])
        if following is None:
            return
        start = following.end()


def _header(subject: Subject, start: int, meaning: Meaning) -> Iterator[Span]:
    line = subject.text[slice(*_bare(subject, start, _HEADER))]
    parts = line.split(b" ", 2)
    if meaning.expect is Expect.HEADER and b"=" not in b"".join(parts[:2]).rstrip(b"=.,;"):
        line = _trimmed(b" ".join(parts[: 1 if values.is_opaque(parts[0]) else 2]), b".,;")
        if values.is_sentence(line.partition(b" ")[2] + b" ...") or _CODE.fullmatch(line):
            return
    elif meaning.expect is Expect.COOKIES and b"=" not in parts[0]:
        line = b"" if _CODE.fullmatch(parts[0]) else _trimmed(parts[0], b".,;")
    yield from values.secrets_in(line, meaning, start)


def _unquoted(subject: Subject, name_start: int, name_end: int, start: int, meaning: Meaning) -> Iterator[Span]:
    """Without quotes a value may as well be code or prose, so its surroundings have to speak for it."""
    text = subject.text
    name, link, before = text[name_start:name_end], text[name_end:start], text[name_start - 1 : name_start]
    raw = text[slice(*_bare(subject, start))]
    ends_line = _LINE_END.match(text, start + len(raw)) is not None
    is_setting = link == b"=" and (name.isupper() or name.startswith(b"-") or before in (b"?", b"&", b";"))
    if before in (b"?", b"&"):
        raw = raw.partition(b"&")[0]
    starts_line = not before.strip() and not text[max(0, name_start - 8) : name_start].rpartition(b"\n")[2].strip()
    value = _trimmed(
        raw,
        b",;"
        if ends_line and (starts_line or is_setting) and b".." not in raw[-2:] and raw.count(b".") > 1
        else b".,;:",
    )
    if (
        not value
        or raw.startswith((b"${", b"{{", b"$(", b"<", b"="))
        or _CODE.fullmatch(value[:256])
        or _CODE.fullmatch(raw[:256])
    ):
        return
    if (
        _IDENTIFIER.fullmatch(value)
        and not values.is_noise(value * (len(value) >= 16))
        and meaning.expect is not Expect.DIGITS
    ):
        is_entry = ends_line and value == raw and (link == b"=" or link.strip() == b":") and starts_line
        if _NAMES_A_SECRET.search(value) and not (is_setting and value.islower() and b"_" not in value):
            return
        if not is_setting and not (is_entry and meaning.kind == "password" and value.isalpha() and len(value) > 3):
            if link.strip() == b":" and starts_line and meaning.expect is Expect.ANYTHING:
                yield from _phrase(subject, name, start, meaning)
            return
    elif not is_setting and values.is_wordy(value) and not values.is_opaque(value) and not value.isdigit():
        is_phrase = b"-" in value and meaning.kind == "password"
        if not (is_phrase or (ends_line and b"_" not in value and b"." not in value)):
            return
    if value.isdigit() and not is_setting and not is_secret_number(value, meaning):
        return
    yield from values.secrets_in(value, meaning, start)


def _phrase(subject: Subject, name: bytes, start: int, meaning: Meaning) -> Iterator[Span]:
    """Several words to the end of the line, after a name that promises a phrase."""
    place = _bare(subject, start, _LINE)
    line = subject.text[slice(*place)]
    if name.lower().endswith((b"phrase", b"mnemonic")) and line.count(b" ") >= 2 and line.replace(b" ", b"").isalpha():
        yield from _judged(subject, place, meaning)


def _inspect_sentence(subject: Subject, hit: Any) -> Iterator[Span]:
    """`my password is x`, `use API key x`, `--token x`."""
    text = subject.text
    name = _name_at(text, hit.start())
    if name is None:
        return
    is_flag = text.startswith(b"-", name[0])
    meaning = _meaning_at(text, *name)
    link = _SENTENCE_LINK.match(text, name[1])
    if meaning is None or link is None or meaning.expect in (Expect.CARD, Expect.HEADER, Expect.COOKIES):
        return
    start = link.end()
    quoted = _quoted(subject, start)
    if quoted:
        start, value = quoted[0], text[slice(*quoted)]
    else:
        value = _trimmed(text[slice(*_bare(subject, start))], b".,;:?*" if link[0].endswith(b"*") else b".,;:?")
        if value.startswith((b"-", b"<", b"${", b"$(", b"{{")) or _CODE.fullmatch(value[:256]):
            return
    if _is_told(value, meaning, is_flag=is_flag, quoted=quoted is not None, stated=bool(link["verb"])):
        yield from values.secrets_in(value, meaning, start)


def _is_told(value: bytes, meaning: Meaning, *, is_flag: bool, quoted: bool, stated: bool) -> bool:
    if meaning.expect is Expect.DIGITS:
        return True
    if is_flag and (quoted or not (value.isupper() and values.is_wordy(value))):
        return quoted or values.is_opaque(value) or (b"-" in value and meaning.kind == "password")
    if meaning.kind != "password":
        return len(value) >= (12 if stated else 16) and values.is_opaque(value) and not values.is_wordy(value)
    if stated and (quoted or (value.isdigit() and len(value) >= 4) or value.count(b"-") >= 3):
        return not _NAMES_A_SECRET.fullmatch(value)
    return values.is_opaque(value) and not _TECHNICAL_TERM.fullmatch(value)


_TECHNICAL_TERM = re.compile(
    rb"(?i)(?:sha|md|aes|utf|base|pbkdf|argon|pkcs|rfc|oauth|ipv|rsa|iso)[#-]?[0-9]+[\w-]{0,12}"
)
_SPOKEN = r"(?i:secret|token|key|\bpin|\botp|cv[vc]|\bpwd?|\bpass|\bauth|security code|credentials?)"

DETECTORS = (
    Detector(
        rf"""{names.ENDING}(?:(?:{_Q})?\]?(?:\*\*)?[ \t]*(?:[:=]|\?=|\xef\xbc\x9a)|{_Q}, *b?{_Q}|\({_Q}|>|(?:\*\*|`)? +\|"""
        rf"""|(?:{_Q})?,?{_GAP}*{_VALUE_LABEL})""",
        _inspect_assignment,
    ),
    Detector(
        r"(?i:pass(?:w(?:or[dt]|d)|phrase|code)|requirepass|storepass|keypass)[ ,'\t]"
        rf"""|{_SPOKEN}(?: (?:is|was|for|to|has)[ :]|[ \t]+(?:{_Q}|[A-Za-z_+/*-]*[0-9]|[A-Za-z][a-z]*[A-Z][A-Za-z]*[a-z][A-Z]))""",
        _inspect_sentence,
    ),
)
