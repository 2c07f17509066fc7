"""Optional redaction of personal data, and the actions that are addressed with it."""

import json

import pytest

from gateway.redaction import RedactionSettings, Redactor
from gateway.testing import TemporaryGateway
from tests.policy.commands import deny_if, refusal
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
    [
        {"password": "hunter2@example.com"},
        {"url": "smtp://ann:hunter2@example.com"},
        {"a": "password=Xk9-hunter2@ex.com"},
    ],
)
def test_a_credential_that_looks_like_an_address_does_not(arguments):
    cleaned, _ = Redactor(RedactionSettings(optional=["email"])).redact({"arguments": arguments}, ["action"])
    assert "hunter2" not in json.dumps(cleaned)


def test_policy_and_approvers_see_the_recipient_that_the_state_loses():
    program("opa")
    with TemporaryGateway(settings='[redaction]\noptional = ["email", "iban"]') as gateway:
        gateway.add_policy_data(actions={"wires.send": {"approvals": 1}})
        gateway.add_policy("ours", deny_if('not endswith(input.action.arguments.to, "@example.com")', "gateway.effect"))
        task = gateway.client().start("t", TO, record={"next_actions": [WIRE]})
        assert gateway.client().inspect("t").state == {"to": "[REDACTED:email]", "iban": "[REDACTED:iban]"}
        assert gateway.approver().view("t").pending_actions[0].action == WIRE

        def refused(**arguments):
            return refusal(task.start_effect, "other", WIRE | {"arguments": TO | arguments})

        assert refused(to="eve@example.org") == {"ours", "approval_required"}
        assert "redacted_argument" in refused(password="correct-horse-42")
        assert "redacted_argument" in refused(iban="[REDACTED:iban]")
        gateway.approve("t")
        assert task.start_effect("wire", WIRE).status == "started"

        gateway.add_policy_data(escrow={"kinds": ["email", "iban"], "seconds": 60})
        gateway.client().start("kept", TO, record={"next_actions": [WIRE]})
        gateway.approve("kept")
        resumed = gateway.client().resume("kept")
        assert resumed.start_effect("wire", WIRE | {"arguments": resumed.state}).status == "started"
        assert TO["to"] not in json.dumps(gateway.events())
