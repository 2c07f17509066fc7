"""Secrets that prose or a flag announces: `my password is x`, `use API key x`, `--token x`."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.redaction import expressions, extents, names, values
from gateway.redaction.engine import WORD_START, Detector, Span, Subject, after_escape
from gateway.redaction.extents import QUOTE
from gateway.redaction.names import Expect, Meaning

_VERBS = "is|was|to|as|be|now|it's|ist|lautet|es|est|é|是|为"
_SPACE = re.compile(rb"[ \t]++(?:\*\*|\xe2\x80[\x9c\x98])?")
# What ends the words between a name and its value, as in `for the staging database is` or `you asked for:`.
_STATES = re.compile(
    rf"(?i)(?:(?:(?: (?:{_VERBS}|still|just|actually|currently)(?![a-z]))++:?|:|'s| ->| =>| -|\xe2\x80[\x93\x94])"
    r"(?:\s|\\++n|```[a-z]*+)++|是 ?|为 ?)(?:\*\*|\xe2\x80[\x9c\x98])?".encode()
)
_ENDS_CLAUSE = re.compile(rb"""[.!?;](?:\s|\Z)|\n|\\++n|"[,}\]]|=(?!>)|[{}]|\w\(""")
_ABOUT_SOMETHING_ELSE = re.compile(
    rb"(?i)\b(?:id|hash|digest|checksum|fingerprint|name[ds]?|called|ending|version|commit|ticket|request|order|"
    rb"arn|file|path|url|link|stored|saved|sent|expire[sd]?|valid|policy|and|but|so|page|cursor|reference|format)\b"
)
_TECHNICAL_TERM = re.compile(
    rb"(?i)\(?(?:sha|md|socks|aes|utf|base|pbkdf|argon|pkcs|rfc|oauth|ipv|rsa|iso|[hre]s|x|ed)[#-]?[0-9]++[\w-]{0,12}\)?"
    rb"|[0-9]++(?:-[a-z]++)++"
)
_PREDICATE = re.compile(
    rb"\w+(?:ed|ing|ly|ble|ive|ous|ful|less|ic|al|ent|ant|ary|en|where|thing)"
    rb"|strong|secure|insecure|unsafe|simple|complex|random|private|unique|longer|shorter|better|secret|correct"
)
_WORD_WITH_DIGIT = re.compile(rb"[A-Za-z-]{4,}+[0-9]++(?:-[A-Za-z0-9]++)*+")
_PASS_AS_NOUN = re.compile(rb"(?: is)? (?!`(?:--|[a-z_]++=)|:)[^\s0-9]{0,32}+[0-9]")
_BEFORE_A_VERB = re.compile(rb"(?i)(?:\b(?:to|can|may|must|should|please|you|we|not)|n't) \Z")
_REACH = 72  # bytes between a name and its value


def _inspect(subject: Subject, hit: Any) -> Iterator[Span]:
    text = subject.text
    found = extents.name_at(text, after_escape(text, hit.start()))
    if found is None or found[1].expect in (Expect.CARD, Expect.HEADER):
        return
    (name_start, name_end), meaning = found
    is_flag = text.startswith(b"-", name_start)
    if meaning.expect is Expect.COOKIES and not is_flag:
        return
    name = text[name_start:name_end]
    if name.lower() == b"pass" and not is_flag:
        is_verb = _BEFORE_A_VERB.search(text, max(0, name_start - 12), name_start)
        if is_verb or not _PASS_AS_NOUN.match(text, name_end):
            return
    if space := _SPACE.match(text, name_end):
        start, value, quoted = _value_at(subject, space.end())
        if _follows_flag(value, meaning, quoted) if is_flag else _is_told(value, meaning):
            yield from values.secrets_in(value, meaning, start)
            return
    clause_end = _ENDS_CLAUSE.search(text, name_end, name_end + _REACH)
    for link in _STATES.finditer(text, name_end, name_end + _REACH + 16):
        between = text[name_end : link.start()]
        if (clause_end and clause_end.start() < link.start()) or _ABOUT_SOMETHING_ELSE.search(between):
            return
        subject.work.spend(1)
        if (phrase := extents.phrase_after(name, text, link.end())).count(b" ") >= 3:
            first = phrase.partition(b" ")[0]  # `the passphrase is not needed for this key` states none
            if not (values.is_sentence(phrase) and (first == b"not" or first.endswith(b"ed"))):
                yield from values.secrets_in(phrase, meaning, link.end())
            return
        start, value, quoted = _value_at(subject, link.end())
        is_direct = not between or between.startswith((b" for ", b" of ", b" on ", b" to "))
        is_own = not between and text[max(0, name_start - 3) : name_start].lower() == b"my "
        if (
            _is_told(value, meaning)
            or (is_direct and _is_stated(value, meaning, quoted))
            or (is_own and meaning is names.PASSWORD and _is_last_noun(text, start, value))
        ):
            yield from values.secrets_in(value, meaning, start)
            return


def _value_at(subject: Subject, start: int) -> tuple[int, bytes, bool]:
    """Where the value starts, the value, and whether it is in quotes."""
    if quoted := extents.quoted(subject, start):
        value = subject.text[slice(*quoted)]
        return quoted[0], b"" if value.startswith(b" ") or expressions.is_expression(value) else value, True
    is_bold = subject.text.endswith(b"**", 0, start)
    raw = extents.bare(subject, start)
    value = extents.trimmed(raw, b".,;:?*" if is_bold else b".,;:?")
    is_something_else = (
        value.startswith(b"-") or b"://" in value or values.is_stand_in(raw) or expressions.is_expression(value)
    )
    return start, b"" if is_something_else else value, False


def _follows_flag(value: bytes, meaning: Meaning, quoted: bool) -> bool:
    if quoted or meaning.expect is Expect.DIGITS:
        return True
    if value.isupper() and values.is_wordy(value):  # a usage line
        return False
    return values.is_opaque(value) or (b"-" in value and meaning.kind == "password")


def _is_told(value: bytes, meaning: Meaning) -> bool:
    """So unlike a word that standing near the name is enough."""
    if meaning.expect is Expect.DIGITS:
        return value.isdigit()
    if meaning.kind == "password":
        return values.is_opaque(value) and not _TECHNICAL_TERM.fullmatch(value)
    return len(value) >= 16 and values.is_opaque(value) and not values.is_wordy(value)


def _is_stated(value: bytes, meaning: Meaning, quoted: bool) -> bool:
    """Enough after `is`."""
    if meaning.kind != "password":
        return len(value) >= 10 and values.is_opaque(value) and not values.is_wordy(value)
    is_plain = quoted or (value.isdigit() and len(value) >= 4) or value.count(b"-") >= 3
    is_plain = is_plain or bool(_WORD_WITH_DIGIT.fullmatch(value) and not _describes(value))
    return is_plain and not values.names_a_secret(value)


def _is_last_noun(text: bytes, start: int, value: bytes) -> bool:
    """`My password is sunshine.`, but not `My password is expiring.`"""
    ends = text[start + len(value) : start + len(value) + 1] in b'.,\n"\\'
    return ends and len(value) >= 6 and value.replace(b"-", b"").isalpha() and not _describes(value)


def _describes(value: bytes) -> bool:
    """As `expired`, `case-sensitive` and `sha256-hashed` do."""
    return bool(_PREDICATE.fullmatch(value.lower().rpartition(b"-")[2]) or _TECHNICAL_TERM.fullmatch(value))


_PASSWORD = (
    rf"(?i:pass(?:w(?:or[dt]|d)|phrase|code|e)|requirepass|storepass|keypass|mnemonic|{'|'.join(names.FOREIGN)})"
)
_SECRET_PHRASE = "(?i:(?:(?:seed|recovery|pass)[^A-Za-z]*|_)phrase)"
_SHORT = rf"(?:{WORD_START}|_)(?:pin|otp|pwd?|pass|auth)"
_OTHER = rf"(?i:secret|token|key|cv[vc]2?|(?:security|recovery|backup) code|credentials?|{_SHORT})"
_UNLIKE_A_WORD = r"(?:\*\*|\xe2\x80[\x9c\x98])?(?:[A-Za-z_+/*.-]*[0-9]|[A-Za-z][a-z]*[A-Z][A-Za-z]*[a-z][A-Z])"
_IN_CLAUSE = r"""(?:[^\n.{}"\\=]|=>|\\+[^n\\"]|\\*"[^,}\]])*?["\\=]*"""  # stops where `_ENDS_CLAUSE` would
_CLAUSE = rf"(?:[ ,']{_IN_CLAUSE})?(?: (?:{_VERBS}|-)|:)(?:\s|\\+n|```[a-z]*)+"
_VALUE = f"(?:{QUOTE}|{_UNLIKE_A_WORD})"

DETECTOR = Detector(
    rf"(?:{_PASSWORD}|{_SECRET_PHRASE})(?:[ ,'\t]|是|为)|--cookie |{_OTHER}(?:[ \t]+|{_CLAUSE}){_VALUE}",
    _inspect,
    rf"(?:{_PASSWORD}|(?i:phrase)|{_OTHER}|cookie)(?:[ ,'\t]|是|为)",
)
