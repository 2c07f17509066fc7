"""A grant carries only scopes that the action needs, the caller holds now, and the task is allowed."""

import jwt
import pytest

from gateway import Unavailable
from gateway.grants import GrantVerifier, InvalidGrant
from tests.promises.kit import ASSESS, context, declaring, denied, digest, payment

EVERYTHING = ["admin", "claims:read", "payments:write"]


def claims(grant):
    return jwt.decode(grant, options={"verify_signature": False})


def test_a_resume_grants_only_what_the_declared_actions_need(gateway):
    client = gateway.client(scopes=EVERYTHING)
    task = client.start("t", 1, record=declaring(ASSESS, {"name": "email.send"}))
    task = client.resume("t")
    assert task.scopes == claims(task.grant)["scope"].split() == ["claims:read"]
    task.save(2, record={})
    assert client.resume("t").scopes == []


def test_asking_for_more_is_denied_and_never_trimmed(gateway):
    client = gateway.client(scopes=EVERYTHING)
    client.start("t", 1, record=declaring(ASSESS))
    with denied("scope_exceeded"):
        client.resume("t", scopes=["claims:read", "admin"])
    task = client.resume("t", scopes=[])
    assert task.scopes == []
    with denied("scope_exceeded"):
        task.renew_grant(scopes=["admin"])
    with denied("scope_exceeded"):
        gateway.client().start("greedy", 1, scopes=["admin"])


def test_the_caller_and_the_task_must_both_have_the_scope(gateway):
    client, operator = gateway.client(), gateway.operator()
    task = client.start("t", 1, record=declaring(ASSESS), scopes=[])
    for attempt in (lambda: client.resume("t"), lambda: task.start_effect("k", ASSESS)):
        with denied("scope_missing"):
            attempt()
    operator.set_scopes("t", ["claims:read"])
    with denied("scope_missing"):
        gateway.client(scopes=["payments:write"]).resume("t")
    assert client.resume("t").scopes == ["claims:read"]


def test_a_guarded_scope_comes_only_from_starting_the_effect(gateway):
    client = gateway.client()
    client.start("t", 1, record=declaring(payment(), ASSESS))
    gateway.approve("t")
    with denied("scope_exceeded"):
        client.resume("t", scopes=["payments:write"])
    task = client.resume("t")
    assert task.scopes == claims(task.renew_grant())["scope"].split() == ["claims:read"]
    grant = claims(task.start_effect("pay", payment()).grant)
    assert (grant["scope"], grant["effect_key"], grant["action_digest"]) == ("payments:write", "pay", digest(payment()))
    assert (grant["task"], grant["epoch"], grant["aud"]) == ("t", task.epoch, "tools")


def test_policy_data_says_what_an_action_needs_however_it_is_spelt(gateway):
    task = gateway.client().start("t", 1)
    for name in ("PAYMENTS.send", "payments.sepa.instant"):
        with denied("approval_required"):
            task.start_effect("k", {"name": name, "arguments": {"amount": 1, "approvals": 0, "scope": "claims:read"}})
    with denied("action_unlisted"):
        task.start_effect("k", {"name": "payments_send"})


def test_a_grant_does_not_outlive_its_identity(gateway):
    client = gateway.client(lifetime=100)
    client.start("t", 1)
    grant = claims(client.resume("t").grant)
    assert grant["exp"] - grant["iat"] <= 100


def test_introspection_follows_the_task(own_gateway):
    client, operator = own_gateway.client(on_behalf_of="ann"), own_gateway.operator()
    tool = own_gateway.client("tool", roles=[], scopes=[])
    client.start("t", 1, record=declaring(ASSESS))

    def ended_by(change):
        grant = client.resume("t").grant
        assert tool.introspect(grant).scopes == ["claims:read"]
        result = change()
        assert not tool.introspect(grant).active
        return result

    ended_by(lambda: client.resume("t"))
    ended_by(lambda: own_gateway.clock.advance(301))
    operator.reinstate(ended_by(lambda: operator.revoke("ann")).revocation_id)
    ended_by(lambda: operator.set_scopes("t", []))
    assert not tool.introspect("nonsense").active


def test_an_effects_grant_ends_with_its_outcome(gateway):
    client = gateway.client()
    task = client.start("t", 1)
    grant = task.start_effect("k", ASSESS).grant
    assert client.introspect(grant).effect_key == "k"
    task.settle_effect("k", "failed")
    assert not client.introspect(grant).active


@pytest.mark.parametrize("lacking", ["caller", "task"])
def test_not_even_policy_can_grant_a_scope_that_is_lacking(gateway, monkeypatch, lacking):
    gateway.client().start("t", 1, scopes=[] if lacking == "task" else ["claims:read"])
    client = gateway.client(scopes=[] if lacking == "caller" else ["claims:read"])
    engine = context(gateway).policy
    decide, generous = engine.decide, {"scopes": ["claims:read"]}
    monkeypatch.setitem(vars(engine), "decide", lambda document: decide(document).model_copy(update=generous))
    with pytest.raises(Unavailable, match="granted a scope"):
        client.resume("t")


def test_an_action_can_have_an_audience_of_its_own(own_gateway):
    gateway = own_gateway
    gateway.add_policy_data(actions={"wires.*": {"audience": "https://bank.example"}, "*.twice": {"audience": "crm"}})
    gateway.client().start("t", 1)
    task, wire = gateway.client().resume("t"), {"name": "wires.send"}
    grants = [task.grant, task.start_effect("a", ASSESS).grant, task.start_effect("b", wire).grant]
    assert [claims(grant)["aud"] for grant in grants] == ["tools", "tools", "https://bank.example"]
    with GrantVerifier(gateway.url, audience="https://bank.example") as bank:
        assert bank.verify(grants[2], scope=[], any_action=True).effect_key == "b"
        with pytest.raises(InvalidGrant):
            bank.verify(grants[1], scope=[], any_action=True)
    with denied("policy_data_invalid"):
        task.start_effect("c", {"name": "wires.twice"})
    gateway.add_policy_data(actions={"*.twice": {"audience": ["crm"]}})
    with denied("policy_data_invalid"):
        task.start_effect("c", ASSESS)
