"""Unusual orders of calls, and failures at awkward moments."""

import json
import sqlite3
from contextlib import closing, suppress

import pytest

from gateway import Denied, GatewayError, Unavailable
from tests.promises.kit import (
    Api,
    context,
    database,
    declaring,
    deny_rule,
    digest,
    fake_token,
    payment,
    refused,
)


def test_a_revocation_cannot_be_undone_by_making_its_events_wait_again(own_gateway):
    agent = own_gateway.client()
    agent.start("t", 1)
    own_gateway._running.service.sequencer.flush()
    with database(own_gateway) as db:
        (record,) = db.execute("SELECT record FROM tenants").fetchone()
        (last,) = db.execute("SELECT max(position) FROM events").fetchone()
    own_gateway.operator().revoke("agent")
    with database(own_gateway) as db:
        db.execute("UPDATE tenants SET record = ?", [record])
        db.execute("UPDATE events SET position = NULL WHERE position > ?", [last])
    with refused("rollback_detected"):
        agent.resume("t")


def test_a_retried_approval_does_not_pay_a_second_time(gateway):
    task = gateway.client().start("t", 1, record=declaring(payment()))
    approver, body = Api(gateway, "approver", roles=["approver"]), {"action_digest": digest(payment())}
    assert approver.post("tasks/t/approvals", body, key="one click").status_code == 201
    task.start_effect("first", payment())
    with pytest.raises(Denied):
        task.start_effect("second", payment())
    approver.post("tasks/t/approvals", body, key="one click")
    with pytest.raises(Denied):
        task.start_effect("second", payment())


def test_a_retried_approval_does_not_overturn_a_later_rejection(gateway):
    task = gateway.client().start("t", 1, record=declaring(payment()))
    approver, body = Api(gateway, "approver", roles=["approver"]), {"action_digest": digest(payment())}
    assert approver.post("tasks/t/approvals", body, key="one click").status_code == 201
    gateway.operator().reject("t", digest(payment()))
    approver.post("tasks/t/approvals", body, key="one click")
    with pytest.raises(Denied):
        task.start_effect("pay", payment())


def test_an_approval_in_a_fork_does_not_repeat_what_the_family_has_since_paid(gateway):
    agent = gateway.client()
    task = agent.start("t", 1, record=declaring(payment()))
    assert Api(gateway).post("tasks/t/fork", {"task_id": "f"}).status_code == 200
    gateway.approve("t")
    gateway.approve("f")
    task.start_effect("first", payment())
    gateway.operator().settle_effect("t", "first", "done")
    assert not gateway.approver().view("f").pending_actions
    with pytest.raises(Denied):
        agent.resume("f").start_effect("second", payment())


def test_a_label_does_not_reach_the_attachments_of_an_abandoned_checkpoint(gateway):
    agent = Api(gateway)
    first = agent.post("tasks/t/checkpoints", {"state": 1}).json()
    bad = agent.post("tasks/t/checkpoints", {"state": 2, "lease": first["lease"]}).json()["checkpoint_id"]
    attached = {"lease": first["lease"], "label": bad, "items": [{"key": "k", "value": "poisoned"}]}
    assert agent.post("tasks/t/attachments", attached).status_code == 200
    gateway.operator().rewind("t", first["checkpoint_id"])
    assert agent.get(f"tasks/t/checkpoints/{bad}").status_code == 403
    lease = agent.redeem(agent.resume_token()).json()["lease"]
    agent.post("tasks/t/checkpoints", {"state": 3, "lease": lease, "label": bad})
    assert "poisoned" not in agent.get("tasks/t/checkpoints/latest").text


def test_an_erasure_that_the_witness_missed_still_outlasts_a_restore(own_gateway, monkeypatch, tmp_path):
    agent, operator = own_gateway.client(), own_gateway.operator()
    agent.start("t", "personal data")
    with database(own_gateway) as live, closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        live.backup(copy)

    def down(*_):
        raise Unavailable("the witness is down")

    with monkeypatch.context() as patch:
        patch.setattr(context(own_gateway).storage.witness, "update", down)
        with pytest.raises(Unavailable):
            operator.erase("t")
    with suppress(GatewayError):
        operator.erase("t")
    operator.revoke("someone")
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy, database(own_gateway) as live:
        copy.backup(live)
    operator.acknowledge_restore()
    with refused("task_not_found"):
        operator.inspect("t")


def test_a_withdrawal_that_the_witness_missed_is_witnessed_once_it_is_back(own_gateway, monkeypatch):
    own_gateway.client().start("t", 1, record=declaring(payment()))
    (approval,), approver = own_gateway.approve("t"), own_gateway.approver()
    sequencer, witness = own_gateway._running.service.sequencer, context(own_gateway).witness
    sequencer.flush()
    before = witness.head("default").frontier.size

    def down(*_):
        raise Unavailable("the witness is down")

    with monkeypatch.context() as patch:
        patch.setattr(context(own_gateway).storage.witness, "update", down)
        with pytest.raises(Unavailable):
            approver.withdraw("t", approval.approval_id)
    with suppress(GatewayError):
        approver.withdraw("t", approval.approval_id)
    sequencer.flush()
    assert witness.head("default").frontier.size > before


@pytest.mark.parametrize(("path", "field"), [("revocations", "subject"), ("tasks/t/handoff", "to")])
def test_a_secret_pasted_as_a_subject_stays_out_of_the_log(gateway, path, field):
    gateway.client().start("t", 1)
    secret = fake_token()
    assert Api(gateway, "operator", roles=["operator"]).post(path, {field: secret}).status_code == 422
    assert secret not in json.dumps(gateway.events())


def test_a_subject_that_only_looks_like_a_secret_can_be_revoked_by_naming_its_issuer(gateway):
    subject = fake_token()
    gateway.operator().revoke(subject, issuer="local")
    with refused("denied"):
        gateway.client(subject).start("t", 1)


def test_an_agent_is_no_operator_by_acting_for_one(gateway):
    agent = gateway.client(roles=["agent", "operator"], on_behalf_of="operator")
    agent.start("t", 1)
    gateway.operator().pause("t")
    for attempt in (agent.continue_, agent.inspect, agent.delete):
        with refused("denied"):
            attempt("t")


def test_a_record_may_list_its_sources(gateway):
    answer = Api(gateway).post("tasks/t/checkpoints", {"state": 1, "record": {"sources": ["a report"]}})
    assert answer.status_code == 201


def test_a_restore_of_the_tenants_row_alone_can_be_acknowledged(own_gateway):
    operator = own_gateway.operator()
    own_gateway.client().start("t", 1)
    with database(own_gateway) as db:
        (record,) = db.execute("SELECT record FROM tenants").fetchone()
    operator.revoke("someone")
    with database(own_gateway) as db:
        db.execute("UPDATE tenants SET record = ?", [record])
    assert operator.acknowledge_restore().revocations_reapplied == 1
    assert own_gateway.verify().counts["revocation"] == 2


def test_pruning_the_head_does_not_get_round_a_rule_against_rewinds(own_gateway):
    own_gateway.add_policy("no_rewinds", deny_rule("manage", 'input.operation == "rewind"'))
    agent = Api(own_gateway)
    first = agent.post("tasks/t/checkpoints", {"state": 1}).json()
    head = agent.post("tasks/t/checkpoints", {"state": 2, "lease": first["lease"]}).json()["checkpoint_id"]
    assert agent.post("tasks/t/rewind", {"checkpoint_id": first["checkpoint_id"]}).status_code == 403
    assert agent.post("tasks/t/prune", {"checkpoint_ids": [head]}).status_code == 403
