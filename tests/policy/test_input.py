"""The input's schema is true of the service, and the reference is true of the schema."""

import contextlib
import copy

import jsonschema

from gateway import GatewayError
from tests.authenticator import signer
from tests.policy import input_reference
from tests.policy.commands import PAYMENT, READING, context_of
from tests.policy.input_reference import SCHEMA


def do_everything(gateway):
    agent = gateway.client(on_behalf_of="pat", claims={"amr": ["mfa"], "auth_time": 1, "acr": "high"})
    approver, operator = gateway.approver(), gateway.operator()
    auditor = gateway.client("auditor", roles=["auditor"], scopes=["audit:inputs"])
    record = {"objective": "pay", "resources": [{"uri": "db://a", "version": 1}], "next_actions": [READING, PAYMENT]}
    task = agent.start("t", {}, record=record, agent={"type": "a", "version": "1"}, tags=["x"], milestone="first")
    first = task.checkpoint_id
    task.save({"step": 2}, record=record)
    second = task.checkpoint_id

    operator.publish({"db://a": 2})
    with contextlib.suppress(GatewayError):
        agent.resume("t", acknowledge=["db://a"])
    (approval,) = gateway.approve("t")
    approver.withdraw("t", approval.approval_id)
    approver.reject("t", approval.action_digest)
    approver.approve("t", approval.action_digest)
    ann = signer(gateway)
    ann.approve(PAYMENT)
    operator.remove_passkey(ann.passkey_id)
    auditor.list_passkeys()
    task = agent.resume("t", acknowledge=["db://a"])
    operator.introspect(task.renew_grant(scopes=["claims:read"]))
    for _ in range(2):
        task.effect("pay", PAYMENT, run=lambda _: "paid")
    task.start_effect("read", READING)
    operator.settle_effect("t", "read", "failed")

    list(agent.history("t"))
    list(agent.history("t", namespace="empty"))
    agent.inspect("t")
    agent.diff("t", first, second)
    list(agent.list_tasks())
    agent.list_effects("t")
    list(agent.timeline("t"))
    approver.objective("t")
    agent.fork("t", "f", history=True)

    operator.pause("t")
    operator.continue_("t")
    operator.rewind("t", first)
    operator.prune("t", [second])
    operator.set_scopes("t", [])
    operator.set_retention("t", legal_hold=False, archived=False)
    operator.handoff("t", "another")
    operator.complete("t")
    operator.terminate("f")
    operator.delete("f")
    operator.reinstate(operator.revoke("mallory").revocation_id)
    auditor.list_revocations()
    operator.lift_halt(operator.halt(actions="mail.*").halt_id)
    auditor.list_budgets()
    operator.set_labels("t", tags=["eu"])
    with contextlib.suppress(GatewayError):
        operator.remove_taint("t", "untrusted", note="checked")
    list(auditor.export())
    list(auditor.export("t", inputs=True))
    list(auditor.export("t", checkpoint_id=first))
    operator.erase("f")
    for refused in (operator.acknowledge_restore, lambda: approver.approve("u", "0" * 64)):
        agent.open("u", initial={})
        with contextlib.suppress(GatewayError):
            refused()


def test_the_input_of_every_operation_fits_the_schema(gateway, monkeypatch):
    engine, asked = context_of(gateway).policy, []
    decide = engine.decide

    def note(document):
        asked.append((copy.deepcopy(document), decide(document)))
        return asked[-1][1]

    monkeypatch.setattr(engine, "decide", note)
    do_everything(gateway)

    validator = jsonschema.Draft7Validator(SCHEMA)
    faults = [(doc["operation"], err.json_path, err.message) for doc, _ in asked for err in validator.iter_errors(doc)]
    assert faults == []
    allowed = {document["operation"] for document, decision in asked if decision.allow}
    assert allowed == set(SCHEMA["properties"]["operation"]["enum"]), "call a new operation in do_everything"


def test_the_reference_is_the_schema():
    remedy = "run: python -m tests.policy.input_reference"
    assert input_reference.PAGE.read_text().endswith(input_reference.tables()), remedy
