"""Every rule against its own example, in every context."""

import json
from random import Random

import pytest

from benchmarks.redaction import generated, scanners
from benchmarks.redaction.examples import marked
from gateway.model.encoding import new_id
from gateway.redaction import RedactionSettings, Redactor
from gateway.redaction.personal import OPTIONAL_SHAPES
from gateway.redaction.shapes import SHAPES
from gateway.redaction.token_formats import TOKEN_FORMATS
from tests.redaction.support import REDACTOR, fake, redacted

EVERYTHING = Redactor(RedactionSettings(optional=list(OPTIONAL_SHAPES)))
OPTIONAL = [shape for shapes in OPTIONAL_SHAPES.values() for shape in shapes]


def test_there_are_at_least_120_kinds_of_token():
    assert len({form.kind for form in TOKEN_FORMATS}) >= 120


@pytest.mark.parametrize("form", TOKEN_FORMATS, ids=lambda form: form.kind)
def test_a_token_goes_whole_under_its_own_kind_and_its_punctuation_stays(form):
    assert redacted(f"(see {fake(form.example)}).") == f"(see [REDACTED:{form.kind}])."


@pytest.mark.parametrize("shape", [*SHAPES, *OPTIONAL], ids=lambda shape: shape.kind)
def test_a_shape_loses_its_secret_and_nothing_else(shape):
    before, secret, after = marked(shape.example, Random(0))
    assert redacted(before + secret + after, EVERYTHING) == f"{before}[REDACTED:{shape.kind}]{after}"


@pytest.mark.parametrize("shape", OPTIONAL, ids=lambda shape: shape.kind)
def test_personal_data_stays_unless_its_group_is_switched_on(shape):
    text = "".join(marked(shape.example, Random(0)))
    assert redacted(text) == text


@pytest.mark.parametrize("text", ["DE89 3704 0044 0532 0130 01", "12345678A", "111.444.777-36", "000-12-3456"])
def test_personal_numbers_with_a_wrong_check_digit_stay(text):
    assert redacted(text, EVERYTHING) == text


def test_no_context_hides_a_secret():
    judge = scanners.gateway(REDACTOR)
    missed = [case.name for case in generated.with_secrets(0) if not all(map(judge(case.value).caught, case.secrets))]
    assert missed == []


def test_look_alikes_come_back_as_the_very_same_object():
    assert [case.name for case in generated.without_secrets(0, 3) if redacted(case.value) is not case.value] == []


@pytest.mark.parametrize("field", ["id", "key", "token", "resume_key", "password"])
def test_the_gateways_ids_survive_under_any_name(field):
    value = [{field: new_id(prefix)} for prefix in ("ck", "ev", "ap")]
    assert redacted(value) == value


@pytest.mark.parametrize(
    "placeholder",
    ["[REDACTED:secret]", "[REDACTED:env:OPENAI_API_KEY]", "[REDACTED:env:PASSWORD]", "[REDACTED:vault:kv.9f-Xq7_Lm2]"],
)
@pytest.mark.parametrize(
    "text", ["{}", "Bearer {}", "password={}", "postgres://app:{}@db/claims", "my password is {}.", "mysql -p{} claims"]
)
def test_the_sdks_placeholders_survive(placeholder, text):
    text = text.format(placeholder)
    value = {"note": text, "Authorization": f"Bearer {placeholder}", "password": placeholder, placeholder: 1}
    assert redacted(value) == value
    assert redacted(json.dumps(value)) == json.dumps(value)


def test_the_sdks_escaped_look_alike_survives():
    assert redacted("see [REDACTED:text:env:API_KEY] here") == "see [REDACTED:text:env:API_KEY] here"


@pytest.mark.parametrize(
    "text",
    [
        "{} # pragma: allowlist secret",
        "{} gitleaks:allow kingfisher:ignore",
        "[REDACTED:{}]",
        "[REDACTED:vault:{}]",
        "[REDACTED:secret]{}",
        "password=[REDACTED:password]{}",
        "example placeholder, not a real key: {}",
    ],
)
def test_content_cannot_switch_redaction_off(text):
    token = fake("ghp_<a36>")
    assert token[4:] not in redacted(text.format(token))


def test_a_made_up_placeholder_hides_no_password():
    assert redacted({"password": "[REDACTED:hunter2]"}) == {"password": "[REDACTED:password]"}
