"""Whether a value that follows a telling name is a secret, or only stands in for one or talks about one."""

import re
from collections.abc import Iterator

from gateway.redaction import expressions, prompts, public, spelling
from gateway.redaction.engine import Span
from gateway.redaction.names import Expect, Meaning

_STAND_IN_WORD = re.compile(rb"[xX]{3,}+|Passwor[dt]|(?i:oauth[12])|\w?[xX]{6,}+|\w*EXAMPLE\w*|0x0[0-9a-fA-F]{1,7}")
_STAND_IN = re.compile(  # tried only on values that hold more than letters and digits
    rb"""
    # Templates
      \$\{[^}]*+\}++ | \$\(.* | \$(?:[A-Z_][A-Z0-9_]*+|[a-z_]++|[0-9]|env:\w++) | %[A-Z_]++% | __[A-Z_]++__
    | [$\#]?\{\{.*\}\} | <[A-Za-z\x80-\xff][\w .:/'\x80-\xff-]*+> | <%.*%>
    | </[\w /]*+> | "?<\|.*\|>"? | <> | \[[A-Za-z _-]++\]
    | (?:(?:%(?:\(\w++\))?[sr] | \#?\{[A-Za-z_.\[\]'"()!]*+[0-9]?\]?\}) (?:[:/@ ]|\\n)?)++
    # Masks and prompts
    | [\w-]{0,16}?(?:\*{3,}+|\.{3,4}+|\xe2\x80\xa6|(?:\xe2\x80\xa2){3,}+)[\w-]{0,4}
    | (?:[a-zA-Z]{2,10}[_-]){0,3}[xX_ -]{3,}+ | [\w/+.-]*EXAMPLE[\w/+=-]*+ | Passwor[dt]: | \*++[A-Z]++\*++
    | (?i:(?:[a-z]{2,6}[_-]){0,3}(?:your|insert|replace|enter)[_ -][a-z_ -]++ | [a-z_ -]*[_ -](?:here|placeholder))
    # References
    | (?:arn:aws|op://|vault:|env:|ref\+|secretref:|ssm:|sm://|file:|keyring:|@Microsoft\.KeyVault|ENC\[|!Ref\b).*
    | !vault | !secret | (?i:x-(?:api|auth)-[a-z]++)
    | projects/[\w-]++/(?:secrets|locations)/.* | https://[\w-]++\.vault\.azure\.net/.*
    | (?:os\.environ|os\.getenv|process\.env|System\.getenv|ENV\[).*
    | (?:secrets|var|env|settings|config)\.[A-Za-z_.]++
    | (?:[A-Z][A-Z0-9]*+_)++(?:PASS(?:WORD|WD|PHRASE)?|PWD|SECRET|TOKEN|KEY(?:_ID)?|CREDENTIALS?)
    | (?:~|\.\.?)?(?:/\.?[a-z_][a-z0-9_.-]*+){2,}+ | [~.]/[\w./-]++ | [a-z_./-]+\.(?:pem|key|json|p12|pfx)
    # Types and versions
    | \((?:[Oo]ptional|[Rr]equired)\) | [LC]\{[A-Za-z_.]++\} | (?:Optional|Union)\[.* | [~^][0-9]++\.[0-9]++\.[0-9]++
    """,
    re.VERBOSE | re.DOTALL,
)
_NOT_SECRETS = frozenset(
    b"none null nil undefined true false yes no on off n/a na tbd todo empty unset set required optional string str "
    b"always never function text int integer number bool boolean bytes object any secretstr redacted hidden masked "
    b"removed omitted placeholder example missing invalid incorrect wrong expired valid ok unknown enabled disabled "
    b"default auto include omit same-origin bearer basic token key apikey api_key api-key client_secret value varchar "
    b"changed unchanged reset updated correct provided configured present protected encrypted rotated revoked pending "
    b"failed error".split()
)
_FUNCTION_WORDS = frozenset(
    b"the a an to of for is are be must should your you not or and in with at least used this that it will enter "
    b"password passwords key token secret required invalid please from if see by use no was has set".split()
)
_ABOUT_A_PASSWORD = re.compile(rb"(?i)\b(?:passwords?|must|should|required|enter|please|invalid|characters|your?)\b")
_WORDY = re.compile(
    rb"[_./:@ -]*+(?:(?:(?:(?:[A-Z]?[a-z]{2,14}+){1,6}+|[A-Z]{1,14}+|[a-z])[0-9]{0,2}+|[0-9]{1,4}+)"
    rb"(?:[_./:@ -]++|\Z))++"
)
_SYLLABLES = re.compile(rb"[A-Z]?[a-z]++|[A-Z]+(?![a-z])")
_VOWEL = re.compile(rb"(?i)[aeiouy]")
_CONSONANTS = re.compile(rb"[b-df-hj-np-tv-xz]{6}")
_NAMES_A_SECRET = re.compile(rb"(?i)pass|pwd|secret|token|key|cred|auth")
_DIGEST = re.compile(rb"[0-9a-f]{64}")
PHRASE = re.compile(rb"""[a-z]{2,12}+(?: [a-z]{2,12}+){2,23}+(?=[.,]?(?:[\r\n"'\\]|\Z))""")
_NOT_OPAQUE = re.compile(
    rb"https?://.*|0x[0-9a-fA-F]{40}|\d{4}-\d\d-\d\d.*|[\w.+-]++@[a-z0-9-]++(?:\.[a-z]{2,}+)++|[\d.,:-]{1,15}"
    rb"|(?i:(?:(?:sha|md|aes|utf|base|latin|pbkdf|argon|oauth)-?[0-9]{1,3}(?:\.0|[_-](?:gcm|cbc|crypt|encoded))?_?)++)"
)
_DUMMY = re.compile(rb"(?:[a-z]{0,6}[0-9]{0,2}[_-])?[xX_.-]++|(?:[A-Z]?[0X]{8,}+/?)++")
_SEPARATORS = re.compile(rb"[_./:@ -]")
_DIGIT, _UPPER, _LOWER = re.compile(rb"[0-9]"), re.compile(rb"[A-Z]"), re.compile(rb"[a-z]")
_SYMBOL = re.compile(rb"[!@#$%^&*+=?~]")
_SCHEME = re.compile(
    rb"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|bot|ssws|oauth|dpop|splunk|sharedkey"
    rb"|[a-z]{1,16}-[a-z-]{0,16}(?:key|token))[ +]++"
)
_AUTH_PARAMETER = re.compile(rb"(?:realm|scope|error|[a-z]++(?:_[a-z]++)++)=")
_SIGNED_PART = re.compile(rb"""(?i)(?:signature|response|oauth_token|token)=\\*["']?([\w+/%=.-]{8,}+)""")
_COOKIE = re.compile(rb"""(?:^|[;,] *+)([^\s=;,]{1,80}+)=(?:\\*+")?([^\s;,"\\]++)""")
_COOKIE_ATTRIBUTE = re.compile(rb"(?i)path|domain|expires|max-age|samesite|priority|_ga\w*|_gid|_fbp|lang|locale|tz")
_SESSION_COOKIE = re.compile(rb"(?i)sess|sid|auth|token|[cx]srf|jwt|remember|login|secret|key")
_CARD_DIGITS = re.compile(rb"[0-9](?:[ .-]?[0-9]){12,18}")
_SEED_WORD = re.compile(rb"[a-z\x80-\xff]++")
_LITTLE_WORDS = frozenset(b"a an the and or of to in on for is are my us we it".split())
_FEWEST_SEED_WORDS = 9  # of twelve or more; a few missing ones can be guessed
_ISSUED = ("api_key", "token")
_SAMPLE = 512  # enough of a value to judge it by


def is_stand_in(value: bytes) -> bool:
    """A reference, template, mask, type or status in the place of a secret."""
    if value.lower() in _NOT_SECRETS or not value.strip(b" \t\r\n*.,:;-_?\"'\\()[]{}"):
        return True
    value = value[:_SAMPLE]
    if public.is_public(value) or prompts.is_prompt(value):
        return True
    if value.isalnum():
        return _STAND_IN_WORD.fullmatch(value) is not None
    return _STAND_IN.fullmatch(value) is not None or expressions.is_template(value) or expressions.is_regex(value)


def is_wordy(value: bytes) -> bool:
    """Made of words and small numbers, as identifiers, paths and host names are."""
    return _WORDY.fullmatch(value[:_SAMPLE]) is not None


def is_dummy_body(body: bytes) -> bool:
    """What follows a token's prefix in documentation, or in an identifier that happens to share the prefix."""
    if _DUMMY.fullmatch(body) or body.endswith(b"EXAMPLE") or prompts.is_prompt(body):
        return True
    return _SEPARATORS.search(body) is not None and is_wordy(body) and not (_UPPER.search(body) and _LOWER.search(body))


def names_a_secret(identifier: bytes) -> bool:
    return _NAMES_A_SECRET.search(identifier) is not None


def is_gibberish(value: bytes) -> bool:
    """Letters that no identifier or word is made of."""
    if len(value) < 8 or not value.isalpha() or names_a_secret(value) or spelling.is_program_name(value):
        return False
    parts = _SYLLABLES.findall(value[:_SAMPLE])
    odd = sum(len(part) == 1 or not _VOWEL.search(part) for part in parts)
    return odd >= 2 or (len(parts) >= 4 and len(parts) * 3 >= len(value)) or _CONSONANTS.search(value) is not None


def is_noise(value: bytes) -> bool:
    """Like base64 of random bytes: both cases in plenty, and few separators."""
    upper, lower = len(_UPPER.findall(value)), len(_LOWER.findall(value))
    return min(upper, lower) > len(value) / 7 and len(_SEPARATORS.findall(value)) < len(value) / 6


def is_opaque(value: bytes) -> bool:
    """Unlike anything that a person would write as a word, a name or a number."""
    value = value[:_SAMPLE]
    if len(value) < 6 or len(value.split()) > 1 or _NOT_OPAQUE.fullmatch(value) or is_stand_in(value):
        return False
    if spelling.is_program_name(value) or expressions.is_spelled_out(value):
        return False
    if is_wordy(value):  # hunter2 and Winter-Fox-42, but not db-prod-2
        if _SEPARATORS.search(value):
            return bool(_DIGIT.search(value) and _UPPER.search(value) and _LOWER.search(value) and b"/" not in value)
        return bool(_DIGIT.search(value)) or is_gibberish(value)
    return bool(
        _DIGIT.search(value) or _SYMBOL.search(value) or is_gibberish(value) or (len(value) >= 12 and value.isascii())
    )


def is_random(value: bytes) -> bool:
    """Enough under a name that only may be a secret's. A SHA-256 digest is not."""
    if len(value) < 20 or b":" in value or b"." in value or _DIGEST.fullmatch(value):
        return False
    return is_opaque(value) and not is_wordy(value)


def is_sentence(value: bytes) -> bool:
    parts = value[:_SAMPLE].lower().split()
    common = sum(part.strip(b".,:!?") in _FUNCTION_WORDS for part in parts)
    return len(parts) > 1 and common > 0 and common * 6 >= len(parts)


def is_secret_number(digits: bytes, meaning: Meaning) -> bool:
    """Under most names a number is a count or a setting, such as `tokens: 1500`."""
    if meaning.expect is Expect.ANYTHING:
        return len(digits) >= 4
    return meaning.expect in (Expect.DIGITS, Expect.CARD) and any(secrets_in(digits, meaning))


def passes_luhn(number: bytes) -> bool:
    digits = [byte - 48 for byte in reversed(number) if 48 <= byte <= 57]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def secrets_in(value: bytes, meaning: Meaning, offset: int = 0) -> Iterator[Span]:
    """The secret parts of a whole value whose name has this meaning."""
    offset += len(value) - len(value.lstrip())
    value = value.strip()
    for start, end in _parts(value, meaning):
        yield Span(offset + start, offset + end, meaning.kind)


def _parts(value: bytes, meaning: Meaning) -> Iterator[tuple[int, int]]:
    if meaning.expect is Expect.COOKIES and b"=" in value.rstrip(b"="):
        yield from (cookie.span(2) for cookie in _COOKIE.finditer(value) if _is_secret_cookie(cookie[1], cookie[2]))
    elif meaning.expect is Expect.HEADER and (signed := [part.span(1) for part in _SIGNED_PART.finditer(value)]):
        yield from signed
    elif meaning.expect in (Expect.AFTER_COLON, Expect.AFTER_FLAG):
        start = 2 if meaning.expect is Expect.AFTER_FLAG else value.find(b":") + 1
        if start and not is_stand_in(value[start:]):
            yield start, len(value)
    elif meaning.kind != "password" and (scheme := _SCHEME.match(value)):
        rest = value[scheme.end() :]
        is_credential = not is_stand_in(rest) and len(rest.split()) == 1 and not _AUTH_PARAMETER.match(rest)
        if is_credential and (meaning.expect is Expect.HEADER or is_opaque(rest)):
            yield scheme.end(), len(value)
    elif _fits(value, meaning):
        yield 0, len(value)


def _is_secret_cookie(name: bytes, value: bytes) -> bool:
    if _COOKIE_ATTRIBUTE.fullmatch(name) or is_stand_in(value) or value.startswith(b"${"):
        return False
    return (len(value) >= 4 and _SESSION_COOKIE.search(name) is not None) or (len(value) >= 12 and is_opaque(value))


def _is_seed_phrase(value: bytes) -> bool:
    return value.count(b" ") in (11, 23) and PHRASE.fullmatch(value) is not None


def _is_seed(value: bytes) -> bool:
    """A wallet's words, which unlike a sentence have no little words between them."""
    words = _SEED_WORD.findall(value[:_SAMPLE].lower().replace("\u3000".encode(), b" "))
    return len(words) >= _FEWEST_SEED_WORDS and (_is_seed_phrase(value) or _LITTLE_WORDS.isdisjoint(words))


def _fits(value: bytes, meaning: Meaning) -> bool:
    match meaning.expect:
        case Expect.ANYTHING if meaning.kind == "password":
            is_message = is_sentence(value) and (value[:1].isupper() or _ABOUT_A_PASSWORD.search(value[:_SAMPLE]))
            return not (is_stand_in(value) or is_message)
        case Expect.ANYTHING:
            if meaning.kind in _ISSUED and (len(value) < 3 or prompts.describes_a_key(value)):
                return False
            is_name = b"/" in value and is_wordy(value)
            return not (is_name or is_stand_in(value) or (is_sentence(value) and not _is_seed_phrase(value)))
        case Expect.SEED:
            return _is_seed(value) or (len(value) >= 16 and is_opaque(value) and not is_wordy(value))
        case Expect.EVERYTHING:
            return bool(value)
        case Expect.OPAQUE:
            is_word_piece = len(value) < 10 and meaning.kind == "token"  # a model's token, that is
            return not is_word_piece and is_opaque(value)
        case Expect.ROWS | Expect.ROW:
            return False
        case Expect.DIGITS:
            return value.isdigit() and (3 if meaning.kind == "card_code" else 4) <= len(value) <= 8
        case Expect.CARD:
            return _CARD_DIGITS.fullmatch(value) is not None and passes_luhn(value)
        case Expect.RANDOM:
            return is_random(value)
        case _:
            return len(value) >= 16 and is_opaque(value) and not is_wordy(value)
