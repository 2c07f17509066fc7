"""The interface: findings, paths, settings and limits."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from benchmarks.redaction.chat import chat_state
from benchmarks.redaction.dense import DENSE
from benchmarks.redaction.hostile import HOSTILE
from gateway.model import placeholders
from gateway.model.errors import ConfigurationError, InvalidValue
from gateway.model.jsonvalue import MAX_DEPTH
from gateway.redaction import Finding, RedactionSettings, Redactor
from gateway.redaction.scanner import MAX_LAYERS
from tests.redaction.support import REDACTOR, fake, redacted

TOKEN, OTHER_TOKEN = fake("ghp_<a36>"), fake("ghp_<a36>", 1)
GONE = "[REDACTED:github_token]"
ACME = {"kind": "acme_token", "pattern": r"\bacme-([0-9]{6})$", "examples": ["acme-123456"]}


def configured(**settings):
    return Redactor(RedactionSettings(**settings))


def test_findings_give_path_and_kind():
    value = {"messages": [{"content": f"{TOKEN} {OTHER_TOKEN}"}], "a b": {"password": "sunshine"}}
    assert REDACTOR.redact(value, ("state",))[1] == [
        Finding("state.messages[0].content", "github_token"),
        Finding('state["a b"].password', "password"),
    ]


def test_a_secret_key_is_in_no_path_even_when_the_caller_passes_it():
    for value, path in (({TOKEN: {"password": "sunshine"}}, ("state",)), ("sunshine", ("state", TOKEN, "password"))):
        assert REDACTOR.redact(value, path)[1][-1] == Finding(f'state["{GONE}"].password', "password")


def test_a_path_is_safe_to_print():
    (finding,) = REDACTOR.redact({"\x1b[2J\n" + "x" * 500: TOKEN}, ("state",))[1]
    assert finding.path.isprintable()
    assert len(finding.path) < 120


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (("state", "db", "password"), "sunshine", "[REDACTED:password]"),
        (("state", "passwords", 3), "sunshine", "[REDACTED:password]"),
        (("state", "card"), {"number": 4111111111111111}, {"number": "[REDACTED:payment_card]"}),
        (("state", "order_number"), "4111111111111111", "4111111111111111"),
    ],
)
def test_the_path_names_a_subtree(path, value, expected):
    assert REDACTOR.redact(value, path)[0] == expected


def test_redacted_keys_never_merge_and_keep_their_order():
    value = {"a": 0, TOKEN: 1, GONE: 2, OTHER_TOKEN: 3}
    expected = [("a", 0), (f"{GONE}#2", 1), (GONE, 2), (f"{GONE}#3", 3)]
    assert list(redacted(value).items()) == expected
    assert list(json.loads(redacted(json.dumps(value))).items()) == expected
    assert len(json.loads(redacted("Result: " + json.dumps(value)).removeprefix("Result: "))) == 4


def test_embedded_json_keeps_its_spelling():
    text = '\ufeff{ "n":1.50, "big":%s, "x":NaN,\r\n "t":"\\u00e9 \\/ \\ud83d\\ude00\\n%s", "u":"\\u0041" }\n'
    assert redacted(text % ("9" * 5000, TOKEN)) == text % ("9" * 5000, GONE)


@pytest.mark.parametrize(
    "text", ['{"a": "%s", "a": 1}', '{"a": "\\ud800 %s"}', '{"a": "%s", "b": ', "[" * 5000 + '"%s"' + "]" * 5000]
)
def test_odd_embedded_json_hides_nothing(text):
    assert redacted(text % TOKEN) == text % GONE


@pytest.mark.parametrize("before", ["密码\uff1a", "token\uff1a", "contraseña: ", "é password=", "\npin is "])
def test_unicode_escapes_in_embedded_json_hide_no_name(before):
    secret = "4821" if "pin" in before else fake("<a20>7")
    assert secret not in redacted(json.dumps({"text": before + secret}))


def test_the_deepest_allowed_value_is_redacted():
    def nest(value, depth):
        for _ in range(depth):
            value = [value]
        return value

    for outer in (10, 150, MAX_DEPTH):
        assert redacted(nest(json.dumps(nest(TOKEN, 280)), outer)) == nest(json.dumps(nest(GONE, 280)), outer)


def test_encodings_are_undone_to_the_stated_depth():
    text = TOKEN
    for layers in range(1, MAX_LAYERS + 1):
        text = base64.b64encode(text.encode()).decode()
        result = redacted(text).encode()
        assert placeholders.occur_in(result)
        for _ in range(2 - layers % 2):  # a third layer would hide the placeholder, so those inside it are dropped
            result = base64.b64decode(result, validate=True)
        assert result.decode() == GONE


def test_real_private_keys_and_jwts_go_and_the_public_key_stays():
    key = ed25519.Ed25519PrivateKey.generate()
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    value = [key.private_bytes(pem, kind, serialization.NoEncryption()).decode() for kind in (form.PKCS8, form.OpenSSH)]
    value += [jwt.encode({"sub": "agent"}, key, "EdDSA", {"typ": "resume+jwt", "kid": "k1"}), public]
    assert redacted(value) == ["[REDACTED:private_key]\n", "[REDACTED:private_key]\n", "[REDACTED:jwt]", public]


def test_refusing_names_the_place_but_not_the_secret():
    redactor = configured(on_secret="refuse")
    assert redactor.redact({"a": "fine"}, ("state",)) == ({"a": "fine"}, [])
    with pytest.raises(InvalidValue, match=r"state\.a \(github_token\)") as refusal:
        redactor.redact({"a": TOKEN}, ("state",))
    assert refusal.value.code == "secret_found"
    assert TOKEN not in str(refusal.value)


def test_the_work_limit_refuses_rather_than_skipping():
    with pytest.raises(InvalidValue, match=r"redaction\.work_limit") as refusal:
        redacted("token=a " * 500 + TOKEN, configured(work_limit=100))
    assert refusal.value.code == "redaction_limit"


@pytest.mark.parametrize("name", DENSE)
def test_ordinary_text_full_of_secrets_is_within_the_work_limit(name):
    share = 16  # of a MiB, and so of its allowance
    redactor = configured(work_limit=RedactionSettings().work_limit // share)
    assert TOKEN not in redacted(f"{DENSE[name](2**20 // share)}\n{TOKEN}", redactor)


def test_keys_met_before_hide_nothing_later():
    redactor = Redactor()
    for _ in range(2):
        assert redacted({"note": "paid", "password": None}, redactor) == {"note": "paid", "password": None}
        assert redacted({"note": TOKEN, "password": "hunter2", TOKEN: 1}, redactor) == {
            "note": "[REDACTED:github_token]",
            "password": "[REDACTED:password]",
            "[REDACTED:github_token]": 1,
        }


@pytest.mark.parametrize("before", ["", "é密 ", "\n\0\n", "the key is\n"])
def test_a_token_is_found_whatever_string_is_screened_before_it(before):
    texts = [text for _ in range(100) for text in (before, f"{before}{TOKEN} {TOKEN}", "mysql")]
    assert TOKEN not in json.dumps(redacted(texts))


def test_an_assigned_placeholder_excuses_nothing_beside_it():
    for value in ("[REDACTED:password]hunter2", '"[REDACTED:password] hunter2"', "'[REDACTED:hunter2]'"):
        assert "hunter2" not in redacted(f"DB_PASSWORD={value}\n")


@pytest.mark.parametrize("name", HOSTILE)
def test_a_token_behind_hostile_input_is_removed_or_refused(name):
    value = HOSTILE[name](20_000)
    value = f"{value} {TOKEN}" if isinstance(value, str) else [value, TOKEN]
    try:
        result = json.dumps(redacted(value, configured(work_limit=2000)))
    except InvalidValue as refusal:
        result = refusal.code
    assert result == "redaction_limit" or TOKEN not in result


def test_exemptions_cover_only_their_paths_and_kinds():
    redactor = configured(exempt=["state.keep[*].id", {"path": 'state.*["a b"]', "kinds": ["password"]}])
    value = {"keep": [{"id": TOKEN, "text": TOKEN}], "x": {"a b": {"password": "sunshine", "t": TOKEN}}}
    assert redacted(value, redactor) == {
        "keep": [{"id": TOKEN, "text": GONE}],
        "x": {"a b": {"password": "sunshine", "t": GONE}},
    }
    assert redactor.redact(TOKEN, ("state", "keep", 7, "id"))[0] == TOKEN
    assert redactor.redact(TOKEN, ("record", "keep", 7, "id"))[0] == GONE


def test_a_teams_pattern_applies_in_embedded_json_too():
    redactor = configured(rules=[ACME])
    assert redacted("a\nacme-123456", redactor) == "a\nacme-[REDACTED:acme_token]"
    assert redacted('{"t": "a\\nacme-123456"}', redactor) == '{"t": "a\\nacme-[REDACTED:acme_token]"}'


def test_a_teams_keys_match_whole_words_in_any_spelling():
    redactor = configured(rules=[{"kind": "door", "keys": ["door_code"]}])
    value = {"frontDoorCode": "opal", "indoor_code": "opal", "env": "DOOR_CODE=opal\nINDOOR_CODE=opal"}
    assert redacted(value, redactor) == value | {
        "frontDoorCode": "[REDACTED:door]",
        "env": "DOOR_CODE=[REDACTED:door]\nINDOOR_CODE=opal",
    }


def test_a_teams_pattern_that_matches_placeholders_still_settles():
    redactor = configured(rules=[{"kind": "shout", "pattern": "[A-Z]{4,}"}])
    assert redacted("say HELLO", redactor) == "say [REDACTED:shout]"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rules": [ACME | {"kind": "Acme Token"}]}, "small letters"),
        ({"rules": [ACME | {"pattern": "(?<=a)b"}]}, "not RE2"),
        ({"rules": [ACME | {"pattern": "a*"}]}, "empty text"),
        ({"rules": [ACME | {"pattern": r"\Aacme"}]}, "use \\^ and"),
        ({"rules": [ACME | {"examples": ["acme-1"]}]}, "example 1"),
        ({"rules": [{"kind": "acme"}]}, "give it a pattern"),
        ({"rules": [{"kind": "acme", "keys": ["a|b"]}]}, "plain names"),
        ({"exempt": ["state..a"]}, "cannot be read"),
        ({"exempt": [""]}, "cannot be read"),
        ({"exempt": [{"path": "state", "kinds": ["pasword"]}]}, "unknown kind"),
    ],
)
def test_a_faulty_setting_is_named_at_start_up(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        configured(**settings)


def test_the_version_follows_the_settings():
    assert configured().version == REDACTOR.version != configured(optional=["email"]).version


def test_one_redactor_serves_many_threads():
    states = [chat_state(40_000, secrets) for secrets in range(8)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda state: REDACTOR.redact(state, ("state",)), states))
    assert results == [REDACTOR.redact(state, ("state",)) for state in states]
    assert [len(findings) for _, findings in results] == list(range(8)) * 4
