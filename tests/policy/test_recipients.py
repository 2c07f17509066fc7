"""Optional redaction of personal data, and the actions that are addressed with it."""

import json

import pytest

from gateway.redaction import RedactionSettings, Redactor
from gateway.testing import TemporaryGateway
from tests.policy.commands import default_policy, deny_if, refusal
from tests.programs import program

TO = {"to": "ann@example.com", "iban": "DE89370400440532013000"}
WIRE = {"name": "wires.send", "arguments": TO}


@pytest.mark.parametrize("on_secret", ["redact", "refuse"])
def test_recipients_stay_in_arguments(on_secret):
    redactor = Redactor(RedactionSettings(optional=["email", "iban", "national_id"], on_secret=on_secret))
    action = {"name": "a", "arguments": TO | {"body": json.dumps({"ssn": "219-09-9999"})}}
    assert redactor.redact(action, ["action"]) == (action, [])
    assert redactor.redact({"next_actions": [action]}, ["record"])[1] == []


@pytest.mark.parametrize(
    "arguments",
    [{"password": "hunter2@example.com"}, {"url": "smtp://ann:hunter2@example.com"}, {"a": "password=hunter2@ex.com"}],
)
def test_a_credential_that_looks_like_an_address_does_not(arguments):
    cleaned, _ = Redactor(RedactionSettings(optional=["email"])).redact({"arguments": arguments}, ["action"])
    assert "hunter2" not in json.dumps(cleaned)
