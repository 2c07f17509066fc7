"""Teams' own rules, checked and turned into detectors."""

import re
from collections.abc import Iterator
from typing import Any

import re2

from gateway.model.errors import ConfigurationError
from gateway.redaction import assignments, names
from gateway.redaction.engine import Detector, Span, Subject, any_of, compiled
from gateway.redaction.names import Expect, Meaning
from gateway.redaction.settings import CustomRule

KIND = "[a-z][a-z0-9_]{0,47}"

_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_. -]{0,63}")
# Strings are screened many at a time, a line apart, so a pattern cannot be tied to the very start or end of one.
_TEXT_ANCHOR = re.compile(r"(?<!\\)(?:\\\\)*(?:\\[AzC]|\(\?[a-zA-Z]*-[a-zA-Z]*m)")
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=[a-z0-9])(?=[A-Z])|(?<=\\[nrt]))"
_STARTS_WORD = re.compile(_WORD_START.encode())


def key_pattern(rule: CustomRule) -> str:
    """Matches the rule's keys in any case and with any separators: `vault_pin`, `VAULT-PIN`, `vaultPin`."""
    return "(?i:" + any_of("[_. -]?".join(names.words(key)) for key in rule.keys) + ")"


def name_ending(rule: CustomRule) -> re.Pattern[str]:
    """Matches the names whose last words are one of the rule's keys: `prod_vault_pin`, but not `chopin`."""
    return re.compile(rf"{_WORD_START}{key_pattern(rule)}\Z", re.ASCII)


def meaning(rule: CustomRule) -> Meaning:
    return Meaning(rule.kind, Expect.ANYTHING)


def detectors(rule: CustomRule) -> Iterator[Detector]:
    _check(rule)

    def inspect_match(_: Subject, match: Any) -> Iterator[Span]:
        start, end = match.span(min(match.re.groups, 1))
        if start < end:
            yield Span(start, end, rule.kind, True)

    def inspect_name(subject: Subject, match: Any) -> Iterator[Span]:
        if _STARTS_WORD.match(subject.text, match.start()):
            yield from assignments.value_after(subject, match.span(), meaning(rule))

    if rule.pattern is not None:
        yield Detector(rule.pattern, inspect_match, unicode=True)
    if rule.keys:
        yield Detector(key_pattern(rule), inspect_name, unicode=True)


def _check(rule: CustomRule) -> None:
    def refuse(problem: str) -> ConfigurationError:
        return ConfigurationError(f"redaction rule {rule.kind!r}: {problem}")

    if not re.fullmatch(KIND, rule.kind):
        raise refuse("its kind must be up to 48 small letters, digits and underscores, such as acme_token")
    if not all(map(_KEY.fullmatch, rule.keys)):
        raise refuse("its keys must be plain names, such as vault_pin; use a pattern for anything else")
    if rule.pattern is None:
        if not rule.keys or rule.examples:
            raise refuse("give it a pattern, or keys and no examples")
        return
    try:
        pattern = compiled(rule.pattern, True)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise refuse(f"its pattern is not RE2 ({reason}); RE2 has no look-around or back-references") from None
    if _TEXT_ANCHOR.search(rule.pattern):
        raise refuse(r"its pattern uses \A, \z, \C or (?-m); use ^ and $, which match at each line")
    if pattern.search(b""):
        raise refuse("its pattern matches empty text; make it require at least one character")
    for number, example in enumerate(rule.examples, 1):
        if not pattern.search(example.encode()):
            raise refuse(f"its pattern does not match example {number}; correct one of them")
