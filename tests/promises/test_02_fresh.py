"""The decision is made at the token request and again at redemption."""

import pytest

from gateway import Denied, TokenStale
from tests.promises.kit import after_next_decision, declaring, denied, deny_rule, payment


@pytest.fixture(params=["before_redemption", "racing_the_commit"])
def redeem_despite(request, own_gateway):
    """Gets a token, lets something happen, and redeems the token."""

    def redeem(client, interference):
        token = client.request_token("t")
        if request.param == "before_redemption":
            interference()
            client.redeem("t", token)
        else:
            with after_next_decision(own_gateway, interference):
                client.redeem("t", token)

    yield redeem
    assert not [event for event in own_gateway.events() if event["type"] == "release"]
    own_gateway.verify()


@pytest.mark.parametrize("who", ["agent", "ann"])
def test_revoking_the_agent_or_its_person_stops_the_release(own_gateway, redeem_despite, who):
    client, operator = own_gateway.client(on_behalf_of="ann"), own_gateway.operator()
    client.start("t", 1)
    with denied("identity_revoked"):
        redeem_despite(client, lambda: operator.revoke(who))


def test_a_new_deny_rule_stops_the_release(own_gateway, redeem_despite):
    client = own_gateway.client()
    client.start("t", 1)
    with denied("house_rule"):
        redeem_despite(client, lambda: own_gateway.add_policy("house", deny_rule("resume")))


def test_any_other_change_of_policy_makes_the_token_stale(own_gateway, redeem_despite):
    client = own_gateway.client()
    client.start("t", 1)
    with pytest.raises(TokenStale):
        redeem_despite(client, lambda: own_gateway.add_policy("house", deny_rule("effect")))


def test_a_withdrawn_approval_stops_the_release(own_gateway, redeem_despite):
    client, approver = own_gateway.client(), own_gateway.approver()
    client.start("t", 1, record=declaring(payment()))
    (approval,) = own_gateway.approve("t")
    with denied("approval_required"):
        redeem_despite(client, lambda: approver.withdraw("t", approval.approval_id))


def test_an_approval_that_expires_stops_the_release(own_gateway, redeem_despite):
    client = own_gateway.client()
    client.start("t", 1, record=declaring(payment()))
    own_gateway.approve("t", expires_in=25)
    with denied("approval_required"):
        redeem_despite(client, lambda: own_gateway.clock.advance(26))


def test_a_token_that_expires_stops_the_release(own_gateway, redeem_despite):
    client = own_gateway.client()
    client.start("t", 1)
    with pytest.raises(TokenStale):
        redeem_despite(client, lambda: own_gateway.clock.advance(61))


def test_a_newer_checkpoint_stops_the_release(own_gateway, redeem_despite):
    client = own_gateway.client()
    holder = client.start("t", 1)
    with pytest.raises(TokenStale):
        redeem_despite(client, lambda: holder.save(2))


def test_a_pause_stops_the_release(own_gateway, redeem_despite):
    client, operator = own_gateway.client(), own_gateway.operator()
    client.start("t", 1)
    with denied("task_paused"):
        redeem_despite(client, lambda: operator.pause("t"))


def test_a_resource_that_changes_while_the_release_commits_stops_it(gateway):
    client, operator = gateway.client(), gateway.operator()
    operator.publish({"crm://7": "1"})
    client.start("t", 1, record={"resources": [{"uri": "crm://7", "version": "1"}]})
    token = client.request_token("t")
    with after_next_decision(gateway, lambda: operator.publish({"crm://7": "2"})), denied("resource_changed"):
        client.redeem("t", token)


def test_the_scopes_that_count_are_those_held_at_redemption(gateway):
    client = gateway.client()
    client.start("t", 1, record=declaring({"name": "claims.assess"}))
    token = client.request_token("t")
    with denied("scope_missing"):
        gateway.client(scopes=[]).redeem("t", token)


def test_a_revocation_that_races_an_effect_stops_it(own_gateway):
    task, operator = own_gateway.client().start("t", 1, record=declaring(payment())), own_gateway.operator()
    own_gateway.approve("t")
    with pytest.raises(Denied), after_next_decision(own_gateway, lambda: operator.revoke("approver")):
        task.start_effect("pay", payment())
    assert operator.list_effects("t") == []


def test_a_revoked_holder_can_neither_save_nor_act(gateway):
    client = gateway.client()
    task = client.start("t", 1)
    gateway.operator().revoke("agent", issuer="https://elsewhere.example")
    task.save(2)
    gateway.operator().revoke(" agent ")
    for attempt in (lambda: task.save(3), lambda: task.attach({"k": 1}), lambda: client.start("new", 1)):
        with denied("identity_revoked"):
            attempt()


def test_revoking_an_agent_stops_those_it_delegated_to(gateway):
    chain = {"sub": "ann", "act": {"sub": "agent", "act": {"sub": "planner"}}}
    client = gateway.client(claims=chain)
    client.start("t", 1)
    gateway.operator().revoke("planner")
    with denied("identity_revoked"):
        client.resume("t")
