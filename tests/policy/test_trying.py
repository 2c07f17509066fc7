"""Rules on trial, actions that are only observed, and the entries that are drafted for them."""

import json

import httpx
import pytest

from gateway import Denied
from tests.policy.commands import run
from tests.promises.kit import ASSESS, declaring


def test_a_warning_is_answered_logged_and_counted_and_blocks_nothing(own_gateway, caplog):
    gateway = own_gateway
    for package in ("resume", "effect", "manage"):
        rule = f'warn contains {{"code": "in_{package}", "message": "on trial"}} if input.caller.subject == "agent"'
        gateway.add_policy(f"trial_{package}", f"package gateway.{package}\n{rule}")
    created = gateway.client().start("t", 1)
    task = gateway.client().resume("t")
    answers = [created, task, task.start_effect("k", ASSESS)]
    assert [[(each.code, each.message) for each in answer.warnings] for answer in answers] == [
        [(f"in_{package}", "on trial")] for package in ("manage", "resume", "effect")
    ]
    assert caplog.text.count("policy warns") == 3
    with pytest.raises(Denied, match="action_unlisted"):
        task.start_effect("other", {"name": "new.thing"})

    assert [event.warnings for event in gateway.operator().timeline("t") if event.operation == "effect"] == [
        ["in_effect"]
    ] * 2
    assert 'gateway_warnings_total{code="in_effect"} 2.0' in httpx.get(f"{gateway.url}/metrics").text
    gateway.verify()

    gateway.add_policy("trial_resume", 'package gateway.resume\nwarn contains "a plain string"')
    assert [warning.code for warning in gateway.client().resume("t").warnings] == ["warning_malformed"]


def test_observed_actions_run_with_no_scope_and_get_a_draft(own_gateway):
    gateway = own_gateway
    gateway.add_policy_data(unlisted_actions="observe")
    task = gateway.client().start("t", 1)
    for key, name in enumerate(["crm.getCustomer", "mail.send", "Mail.Send", "listed.later"]):
        started = task.start_effect(str(key), {"name": name, "arguments": {f"a{key}": "private"}})
        assert (started.scopes, [warning.code for warning in started.warnings]) == ([], ["action_unlisted"])
    assert task.start_effect("listed", ASSESS).warnings == []
    gateway.add_policy_data(actions={"listed.*": {}})

    said = run("suggest", "--config", gateway.folder, "--since", "1h")
    assert "2 calls, with a1, a2" in said.stderr
    assert "private" not in said.output
    draft = json.loads(said.stdout)["actions"]
    assert draft == {"crm.getCustomer": {"scope": "crm:read"}, "Mail.Send": {"scope": "mail:write", "approvals": 1}}

    gateway.add_policy_data(actions=draft, unlisted_actions="deny")
    scoped = gateway.client(scopes=["crm:read", "mail:write"]).start("u", 1)
    assert scoped.start_effect("k", {"name": "crm.getCustomer"}).scopes == ["crm:read"]
    with pytest.raises(Denied, match="approval_required"):
        scoped.start_effect("m", {"name": "mail.send"})
    assert json.loads(run("suggest", "--config", gateway.folder, "--json").stdout) == {"actions": {}, "seen": []}


def test_a_scope_that_a_rule_may_ask_approvals_for_is_not_in_a_resumes_grant(own_gateway):
    gateway = own_gateway
    rule = (
        'also_required contains {"digest": input.action.digest, "approvals": 1} if input.action.name == "claims.close"'
    )
    gateway.add_policy("closing", f"package gateway.actions\n{rule}")
    gateway.client().start("t", 1, record=declaring(ASSESS))
    task = gateway.client().resume("t")
    assert (task.scopes, [warning.code for warning in task.warnings]) == ([], ["scope_held_back"])
    assert task.start_effect("k", ASSESS).scopes == ["claims:read"]

    closing = {"claims.*": {}, "claims.close": {"scope": "claims:close", "guarded": True}}
    gateway.add_policy_data(actions=closing | {"claims.assess": {"scope": "claims:read", "guarded": False}})
    gateway.client().start("u", 1, record=declaring(ASSESS))
    task = gateway.client().resume("u")
    assert (task.scopes, task.warnings) == (["claims:read"], [])
