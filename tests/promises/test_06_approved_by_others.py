"""An approval comes from someone else, is bound to one exact action of one task, and is used once."""

import pytest

from tests.promises.kit import ASSESS, Api, at_once, declaring, denied, digest, outcome, payment, refused

PAY = payment()


@pytest.fixture
def task(gateway):
    return gateway.client(on_behalf_of="ann").start("t", 1, record=declaring(PAY))


@pytest.fixture
def agent(gateway):
    return gateway.client(on_behalf_of="ann")


def assert_unapproved(agent, name="t"):
    with denied("approval_required"):
        agent.resume(name)


def test_neither_the_agent_nor_its_person_may_approve(gateway, task, agent):
    for subject in ("agent", "ann", "ANN"):
        with denied("self_approval"):
            gateway.approver(subject).approve("t", digest(PAY))
    with denied("delegated_approver"):
        gateway.client("bot", roles=["approver"], on_behalf_of="bea").approve("t", digest(PAY))
    with denied("role_missing"):
        gateway.operator().approve("t", digest(PAY))
    assert_unapproved(agent)


def test_a_former_owner_may_not_approve_even_in_a_fork(gateway, task):
    gateway.operator().handoff("t", "bea")
    gateway.operator().fork("t", "copy")
    for name in ("t", "copy"):
        with denied("self_approval"):
            gateway.approver("ann").approve(name, digest(PAY))


def test_an_approval_stops_counting_when_its_giver_is_handed_the_task(gateway, task):
    gateway.approve("t", by="bea")
    gateway.operator().handoff("t", "bea")
    assert_unapproved(gateway.client("bea"))


def test_an_approval_is_void_once_its_giver_is_revoked_even_if_that_is_lifted(gateway, task, agent):
    operator = gateway.operator()
    gateway.approve("t", by="bea")
    revocation = operator.revoke("bea")
    assert_unapproved(agent)
    operator.reinstate(revocation.revocation_id)
    assert_unapproved(agent)
    gateway.approve("t", by="bea")
    assert agent.resume("t").state == 1


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [({"amount": 10_000}, 1), ({"amount": 10_000.01}, 2), ({"amount": "5"}, 2), ({"amount": True}, 2), ({}, 2)],
)
def test_the_quorum_counts_different_people(gateway, arguments, needed):
    client, action = gateway.client(), {"name": "payments.send", "arguments": arguments}
    client.start("t", 1, record=declaring(action))
    for _ in range(2):
        gateway.approver("bea").approve("t", digest(action))
    if needed == 2:
        assert_unapproved(client)
        gateway.approve("t", by="cy")
    (pending,) = client.view("t").pending_actions
    assert (pending.status, pending.approvals_required, pending.approvals_valid) == ("ready", needed, needed)
    assert client.resume("t").start_effect("pay", action).status == "started"


def test_an_approval_covers_only_its_exact_action_and_task(gateway, task, agent):
    gateway.approve("t")
    other = agent.start("other", 1, record=declaring(PAY))
    for holder, action in ((task, payment(1000)), (task, payment(to="thief")), (other, PAY)):
        with denied("approval_required"):
            holder.start_effect("pay", action)
    reordered = {"arguments": {"to": "garage", "amount": 100.0}, "name": "payments.send", "id": "call_1"}
    assert task.start_effect("pay", reordered).status == "started"


def test_an_approval_expires(own_gateway):
    client = own_gateway.client()
    client.start("t", 1, record=declaring(PAY))
    own_gateway.approve("t")
    own_gateway.clock.advance(hours=23)
    client.resume("t")
    own_gateway.clock.advance(hours=2)
    assert_unapproved(client)
    with refused("invalid"):
        own_gateway.approver().approve("t", digest(PAY), expires_in=1e300)


def test_a_crash_keeps_an_approval_and_starting_spends_it(gateway, task, agent):
    gateway.approve("t")
    agent.resume("t").save(2)
    task = agent.resume("t")
    task.effect("pay", PAY, run=lambda _: "paid")
    with denied("approval_required"):
        task.start_effect("pay-again", PAY)


def test_one_approval_starts_one_of_many_racing_keys(gateway, task):
    gateway.approve("t")
    results = at_once([lambda n=n: task.start_effect(f"pay-{n}", PAY) for n in range(8)])
    assert [getattr(result, "status", None) for result in results].count("started") == 1


def test_dropping_the_action_spends_its_approval_and_no_rewind_or_fork_revives_it(gateway, task, agent):
    approved_at = task.checkpoint_id
    gateway.approve("t")
    agent.fork("t", "early-copy")
    task.save(2, record={})
    agent.rewind("t", approved_at)
    agent.fork("t", "late-copy")
    for name in ("t", "early-copy", "late-copy"):
        assert_unapproved(agent, name)


def test_a_save_in_a_namespace_leaves_approvals_alone(gateway, task, agent):
    gateway.approve("t")
    task.save("side", namespace="subgraph", record={})
    assert agent.resume("t").state == 1


def test_only_a_pending_action_can_be_approved(gateway, task):
    approver = gateway.approver("cy")
    with refused("action_not_pending"):
        approver.approve("t", digest(payment(999)))
    gateway.approve("t")
    task.effect("pay", PAY, run=lambda _: "paid")
    with refused("action_not_pending"):
        approver.approve("t", digest(PAY))


def test_withdrawing_undoes_a_double_click_too(gateway, task, agent):
    approver = gateway.approver()
    first, _ = (approver.approve("t", digest(PAY)) for _ in range(2))
    with denied("role_missing"):
        agent.withdraw("t", first.approval_id)
    approver.withdraw("t", first.approval_id)
    assert_unapproved(agent)
    with refused("approval_not_found"):
        approver.withdraw("t", first.approval_id)


def test_a_retried_approval_is_one_approval(gateway, task):
    approver = Api(gateway, "bea", roles=["approver"])
    answers = [approver.post("tasks/t/approvals", {"action_digest": digest(PAY)}, key="k") for _ in range(2)]
    assert outcome(answers[0]) == (201, None)
    assert answers[0].json() == answers[1].json()


def test_one_approvers_call_is_not_taken_for_a_retry_of_anothers(gateway, task):
    for name in ("bea", "cal"):
        approver = Api(gateway, name, roles=["approver"])
        given = approver.post("tasks/t/approvals", {"action_digest": digest(PAY)}, key="k").json()
        assert given["approver"]["subject"] == name


def test_a_rejection_voids_approvals_and_reaches_the_agent(gateway, task, agent):
    gateway.approve("t")
    gateway.approver("cy").reject("t", digest(PAY), note="Wrong garage.")
    task = agent.resume("t")
    assert [(rejection.note, rejection.by.subject) for rejection in task.rejections] == [("Wrong garage.", "cy")]
    with denied("action_rejected", "approval_required"):
        task.start_effect("pay", PAY)
    assert agent.view("t").pending_actions == []


def test_the_agent_cannot_shake_a_rejection_off(gateway):
    client = gateway.client()
    task = client.start("t", 1, record=declaring(ASSESS))
    gateway.operator().reject("t", digest(ASSESS))
    client.reject("t", digest(ASSESS))
    client.fork("t", "copy")
    client.delete("t")
    for holder in (client.resume("copy"), task := client.start("t", 1)):
        with denied("action_rejected"):
            holder.start_effect("k", ASSESS)
    task.save(2, record=declaring(ASSESS))
    with denied("approval_required"):
        task.start_effect("k", ASSESS)


def test_the_owner_can_retract_an_action_and_take_it_up_again(gateway, task, agent):
    gateway.approve("t")
    agent.reject("t", digest(PAY))
    task = agent.resume("t")
    with denied("approval_required"):
        task.start_effect("pay", PAY)
    gateway.approve("t")
    assert task.start_effect("pay", PAY).status == "started"
