"""Tells what people and programs spell out of words from what is drawn at random."""

import re

# The letters that often follow each letter: 98% of the pairs in the words of Python's standard library, and 43% of all.
_FOLLOWERS = (
    "a:bcdfgiklmnprstuvwxy b:aceijlorsuy c:acehiklorstuy d:adeilorsuy e:abcdefgilmnopqrstvwxy f:aefilortuy "
    "g:aeghilnorsu h:aeiortu i:abcdefgklmnoprstvxz j:eu k:eils l:adefilopstuy m:abeimopsu n:acdefgiklnopstuvy "
    "o:abcdefgiklmnoprstuvw p:aeiloprstuy q:u r:acdefgiklmnoprstuvwy s:acefhiklopstuwy t:acdefhilmoprstuwy "
    "u:abcdefgilmnprst v:aeio w:aehinors x:aceipt y:eimnpst z:e"
)
_RARE_PAIR = re.compile("|".join(f"{entry[0]}(?=[^{entry[2:]}])" for entry in _FOLLOWERS.split()).encode())
_VOWEL = re.compile(rb"[aeiouy]")
_PART = re.compile(rb"[A-Z]?[a-z]{2,}+|[A-Z]{3,}(?![a-z])")
_CHUNK = re.compile(rb"[A-Za-z0-9]++")
_NAME = re.compile(rb"[A-Za-z_]\w*[A-Za-z]")
_TYPE_ENDINGS = (b"Credential", b"Credentials", b"Options", b"Config", b"Request", b"Response", b"Error", b"Array")
_ACRONYM = re.compile(rb"[A-Z]{2,}(?![a-z])")
_DIGITS_AFTER_WORD = re.compile(rb"(?<!int|ase|sha|utf|uth|aml)(?<=[A-Za-z][a-z]{2})[0-9]")


def words_in(text: bytes) -> list[bytes]:
    """The parts of a name or phrase that read as words. A long one may have a rare pair where two words meet."""
    parts = map(bytes.lower, _PART.findall(text))
    return [part for part in parts if len(part) > 2 and _is_word(part)]


def _is_word(part: bytes) -> bool:
    return len(_RARE_PAIR.findall(part)) <= len(part) // 7 and _VOWEL.search(part) is not None


def _letters_in_words(text: bytes) -> int:
    return sum(map(len, words_in(text)))


def has_noise(text: bytes) -> bool:
    """Whether a long stretch of letters and digits in it is mostly not words."""
    return any(len(chunk) > 6 and 5 * _letters_in_words(chunk) < 2 * len(chunk) for chunk in _CHUNK.findall(text))


def reads_as_words(text: bytes) -> bool:
    """At least half of its letters and digits are in words, and the rest is no noise."""
    return 2 * _letters_in_words(text) >= sum(map(len, _CHUNK.findall(text))) > 0 and not has_noise(text)


def is_program_name(text: bytes) -> bool:
    """Such as `getOAuthToken` or `V3OidcPassword`. A password made of words has its number after one of them."""
    if not _NAME.fullmatch(text) or (_DIGITS_AFTER_WORD.search(text) and not text.endswith(_TYPE_ENDINGS)):
        return False
    words = words_in(text if text.isupper() else _ACRONYM.sub(b"_", text))
    size = sum(map(len, words))
    return (
        size >= (8 if len(words) > 1 else 12) and 5 * size >= 3 * len(text.replace(b"_", b"")) and not has_noise(text)
    )
