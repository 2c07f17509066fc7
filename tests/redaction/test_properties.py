"""What holds for any value. Texts are spliced from pieces that the rules and decoders react to."""

import base64
import copy
import json
import os
import re
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.redaction.scanners import texts_of
from gateway.model import placeholders
from gateway.redaction.base64_runs import decode_base64
from gateway.redaction.token_formats import TOKEN_FORMATS
from tests.redaction.support import REDACTOR, Escrow, fake, redacted

SEEDED = settings(max_examples=int(os.environ.get("REDACTION_EXAMPLES", "120")), derandomize=True, deadline=None)
TOKEN = fake("ghp_<a36>")
NAMES = ["password", "token", "api_key", "Cookie", "Authorization", "name", "value", "auth", "card", "kty", "d", "pin"]
PIECES = [
    *NAMES,
    *"=: \\\"'\n,.;&[]{}<>|/@+-#`é密",
    *("\\n", '\\"', "\\u0041", "\\ud800", "\\x41", "\\/", "%", "%22", "%3D", "%25", "%C3", "&quot;", "&#39;", "&#x41;"),
    *(": ", " is ", "Bearer ", "://", "mysql -p", "[REDACTED:secret]", "[REDACTED:", "hunter2", "4111111111111111"),
    *(TOKEN, fake("<a24>"), "-----BEGIN PRIVATE" + " KEY-----\n"),
]
IN_BASE64 = [base64.b64encode(data).decode() for data in (b"password=hunter2!", b"\x80\x04\x00" + TOKEN.encode())]
NOT_BASE64 = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
TRICKY = st.lists(st.sampled_from(PIECES + IN_BASE64), max_size=12).map("".join)
WORDS = st.lists(st.sampled_from(["the", "claim", "was", "paid", "2026", "Müller", "\n", "ok.", "€5"])).map(" ".join)


def json_values(texts, keys):
    return st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4) | inner.map(json.dumps),
        max_leaves=8,
    )


ANY_VALUE = json_values(TRICKY, st.sampled_from(NAMES) | TRICKY)


def outline(value):
    if isinstance(value, dict):
        return {"members": [outline(member) for member in value.values()]}
    if isinstance(value, list):
        return [outline(item) for item in value]
    return "text or integer" if type(value) in (str, int) else value


@SEEDED
@given(json_values(WORDS, WORDS))
def test_a_value_without_secrets_is_unchanged(value):
    assert REDACTOR.redact(value, ("state",)) == (value, [])


@SEEDED
@given(ANY_VALUE)
def test_the_input_and_structure_are_kept_and_a_second_pass_changes_nothing(value):
    original = copy.deepcopy(value)
    result, findings = REDACTOR.redact(value, ("state",))
    assert value == original
    assert outline(result) == outline(value)
    assert bool(findings) == (result != value)
    assert placeholders.occur_in(json.dumps(result).encode()) or not findings
    assert TOKEN not in json.dumps(result) + repr(findings)
    assert REDACTOR.redact(result, ("state",)) == (result, [])


@SEEDED
@given(
    st.dictionaries(st.sampled_from(NAMES) | TRICKY, ANY_VALUE, min_size=1), st.sampled_from([None, 1]), st.booleans()
)
def test_embedded_json_is_redacted_like_the_value_that_it_spells(value, indent, ascii_only):
    assert json.loads(redacted(json.dumps(value, indent=indent, ensure_ascii=ascii_only))) == redacted(value)


ENCODINGS = [
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    lambda text: quote(text, safe=""),
    lambda text: json.dumps({"text": text}),
]


@SEEDED
@given(st.sampled_from(TOKEN_FORMATS), st.integers(0, 999), TRICKY, TRICKY)
def test_a_planted_token_is_gone_whatever_surrounds_it(form, seed, before, after):
    token = fake(form.example, seed)
    assert not any(token in text for text in texts_of(redacted(f"{before} see {token} {after}")))


@SEEDED
@given(st.lists(st.sampled_from(ENCODINGS), max_size=4), st.integers(0, 5))
def test_a_token_is_found_under_any_four_encodings(encodings, shift):
    text = "x" * shift + f" found {TOKEN} here"
    for encode in encodings:
        text = encode(text)
    assert REDACTOR.redact(text, ("state",))[1] != []


@SEEDED
@given(st.binary(max_size=200))
def test_the_base64_decoder_reads_both_alphabets_and_survives_any_bytes(data):
    assert decode_base64(base64.b64encode(data)) == data
    assert decode_base64(base64.urlsafe_b64encode(data).rstrip(b"=")) == data
    assert len(decode_base64(data)) <= len(data)


@SEEDED
@given(st.binary(max_size=60), TRICKY)
def test_encoded_bytes_that_are_not_text_still_give_valid_unicode(data, text):
    raw = text.encode() + data + text.encode()
    for encoded in (quote(raw), base64.b64encode(raw).decode()):
        result = redacted(encoded)
        assert result.isascii()
        assert redacted(result) == result


@SEEDED
@given(ANY_VALUE)
def test_handles_change_only_placeholders_and_a_second_pass_leaves_them_alone(value):
    plain, findings = REDACTOR.redact(value, ("state",))
    escrow = Escrow()
    result, same_findings = REDACTOR.redact(value, ("state",), escrow.keep)
    assert same_findings == findings
    unnumbered = re.compile(r"(?::[0-9a-f]{32})?\](?:#[0-9]+)*")
    assert unnumbered.sub("]", json.dumps(result)) == unnumbered.sub("]", json.dumps(plain))
    assert REDACTOR.redact(result, ("state",), escrow.keep) == (result, [])
    assert not any(TOKEN in text for kind, text in escrow.offered if kind != "github_token")


@SEEDED
@given(st.lists(NOT_BASE64, min_size=1, max_size=3), st.integers(0, 3), st.randoms(use_true_random=False))
def test_kept_secrets_go_back_byte_for_byte_however_json_spells_them(lines, depth, random):
    def spelled(char):
        return f"\\u{ord(char):04x}" if random.random() < 0.05 else json.dumps(char, ensure_ascii=False)[1:-1]

    text = "\nDB_PASSWORD=é/hunter2!\n".join(["", *lines])
    for _ in range(depth):
        text = f'{{ "text":"{"".join(map(spelled, text))}"}}'
    escrow = Escrow()
    restored = escrow.restored(REDACTOR.redact(text, ("state",), escrow.keep)[0])
    assert escrow.offered
    # What was not kept is a gap, and all between the gaps is as it was.
    gaps = re.split(r'(?:\\*")?\[REDACTED:[a-z0-9_]+\](?:#[0-9]+)?(?:\\*")?', restored)
    assert re.fullmatch(".+".join(map(re.escape, gaps)), text, re.DOTALL)
