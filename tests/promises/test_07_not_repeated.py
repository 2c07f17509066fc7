"""An effect is recorded before it runs, and the ledger outlives every rewind, fork and deletion."""

import pytest

from gateway import EffectMismatch, EffectUnknown
from tests.promises.kit import ASSESS, Api, at_once, declaring, denied, digest, outcome, payment, refused

PAY = payment()


@pytest.fixture
def task(gateway):
    task = gateway.client().start("t", 1, record=declaring(PAY))
    gateway.approve("t")
    return task


def test_a_finished_effect_returns_its_result_whatever_happens_to_the_checkpoints(gateway, task):
    client, first = gateway.client(), task.checkpoint_id
    result = {"z": 2**70, "a": [1.0, None]}
    task.effect("pay", PAY, run=lambda _: result)
    task.save(2, record={})

    client.rewind("t", first)
    client.fork("t", "copy")
    holders = [client.resume("t"), client.resume("copy")]
    assert [(effect.key, effect.status) for effect in holders[0].effects] == [("pay", "done")]
    assert [holder.start_effect("pay", PAY).result for holder in holders] == [result, result]

    client.delete("copy")
    client.delete("t")
    assert repr(client.start("t", 1).start_effect("pay", PAY).result) == repr(result)


def test_another_owner_of_a_deleted_tasks_name_gets_none_of_its_results(gateway):
    gateway.client().start("t", 1).effect("k", ASSESS, run=lambda _: "private")
    gateway.client().delete("t")
    assert gateway.client("other").start("t", 1).start_effect("k", ASSESS).status == "started"


def test_an_effect_without_an_outcome_is_unknown_until_settled(gateway, task):
    client = gateway.client()
    task.start_effect("pay", PAY)
    task = client.resume("t")
    assert [(effect.key, effect.status) for effect in task.effects] == [("pay", "unknown")]
    assert [pending.status for pending in client.view("t").pending_actions] == ["started"]
    with pytest.raises(EffectUnknown):
        task.start_effect("pay", PAY)
    gateway.operator().settle_effect("t", "pay", "done", "found at the bank")
    assert task.start_effect("pay", PAY).result == "found at the bank"
    assert client.view("t").pending_actions == []


def test_a_failed_effect_needs_a_new_approval_and_keeps_its_idempotency_key(gateway, task):
    first = task.start_effect("pay", PAY)
    task.settle_effect("pay", "failed")
    with denied("approval_required"):
        task.start_effect("pay", PAY)
    gateway.approve("t")
    assert task.start_effect("pay", PAY).idempotency_key == first.idempotency_key
    assert task.start_effect("other", ASSESS).idempotency_key != first.idempotency_key


def test_done_is_final(gateway, task):
    task.effect("pay", PAY, run=lambda _: "paid")
    assert task.settle_effect("pay", "done", "paid").status == "done"
    for status, result in (("failed", None), ("done", "changed")):
        with refused("effect_done"):
            task.settle_effect("pay", status, result)
        with refused("effect_done"):
            gateway.operator().settle_effect("t", "pay", status, result)


def test_a_key_belongs_to_one_action(task):
    task.start_effect("pay", PAY)
    for outcome_so_far in ("failed", "done"):
        with pytest.raises(EffectMismatch):
            task.start_effect("pay", payment(1000))
        task.settle_effect("pay", outcome_so_far)
    with pytest.raises(EffectMismatch):
        task.start_effect("pay", payment(1000))


def test_of_racing_starts_across_forks_one_wins(gateway):
    client = gateway.client()
    holders = [client.start("t", 1)]
    holders += [client.resume(client.fork("t", f"copy-{n}").task_id) for n in range(5)]
    results = at_once([lambda holder=holder: holder.start_effect("k", ASSESS) for holder in holders])
    assert sum(isinstance(result, EffectUnknown) for result in results) == 5


def test_a_start_whose_answer_was_lost_can_be_retried_only_by_that_call(gateway, task):
    agent, body = Api(gateway), {"key": "pay", "action": PAY, "lease": task.lease}
    first, again = (agent.post("tasks/t/effects", body, key="k") for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 201)
    assert first.json()["idempotency_key"] == again.json()["idempotency_key"]
    assert outcome(agent.post("tasks/t/effects", body, key="other")) == (409, "effect_unknown")
    gateway.operator().revoke("approver")
    assert outcome(agent.post("tasks/t/effects", body, key="k")) == (403, "denied")


def test_a_later_holder_cannot_retry_an_earlier_ones_start(gateway, task):
    agent, body = Api(gateway), {"key": "pay", "action": PAY}
    assert agent.post("tasks/t/effects", body | {"lease": task.lease}, key="k").status_code == 201
    lease = gateway.client().resume("t").lease
    assert outcome(agent.post("tasks/t/effects", body | {"lease": lease}, key="k")) == (409, "effect_unknown")


def test_an_action_under_a_new_key_is_a_new_effect_that_awaits_its_own_outcome(gateway):
    task = gateway.client().start("t", 1, record=declaring(ASSESS))
    first = task.effect("first", ASSESS, run=lambda effect: effect.idempotency_key)
    assert task.start_effect("second", ASSESS).idempotency_key != first
    assert [pending.status for pending in gateway.operator().view("t").pending_actions] == ["started"]


def test_a_start_can_be_retried_only_for_a_minute(own_gateway):
    agent = Api(own_gateway)
    body = {"key": "k", "action": ASSESS, "lease": own_gateway.client().start("t", 1).lease}
    assert agent.post("tasks/t/effects", body, key="k").status_code == 201
    own_gateway.clock.advance(50)
    assert agent.post("tasks/t/effects", body, key="k").status_code == 201
    own_gateway.clock.advance(11)
    assert outcome(agent.post("tasks/t/effects", body, key="k")) == (409, "effect_unknown")


def test_an_effect_denied_in_mid_run_waits_for_approval_across_saves(gateway):
    client = gateway.client()
    task = client.start("t", 1)
    with denied("approval_required"):
        task.start_effect("pay", PAY)
    task.save(2)
    task = client.resume("t")
    assert [(pending.action, pending.digest) for pending in client.view("t").pending_actions] == [(PAY, digest(PAY))]
    gateway.approve("t")
    task.save(3)
    assert task.effect("pay", PAY, run=lambda _: "paid") == "paid"
    assert client.view("t").pending_actions == []


def test_approvers_are_told_that_the_action_ran_in_another_task(gateway, task):
    task.effect("pay", PAY, run=lambda _: "paid")
    gateway.client().start("duplicate", 1, record=declaring(PAY, payment(5)))
    assert [pending.ran_in for pending in gateway.approver().view("duplicate").pending_actions] == [["t"], []]


def test_an_agent_cannot_find_out_what_others_paid_by_declaring_it(gateway, task):
    task.effect("pay", PAY, run=lambda _: "paid")
    for name, spy in enumerate(
        [gateway.client("spy"), gateway.client("spy", roles=["agent", "operator"], on_behalf_of="ann")]
    ):
        spy.start(f"guess{name}", 1, record=declaring(PAY))
        assert spy.view(f"guess{name}").pending_actions[0].ran_in == []
        spy.reject(f"guess{name}", digest(PAY))
        assert spy.view(f"guess{name}").rejections[0].ran_in == []
        assert gateway.operator().view(f"guess{name}").rejections[0].ran_in == ["t"]


def test_once_per_family_is_reset_only_by_an_operator(own_gateway):
    own_gateway.add_policy_data(actions={"claims.close": {"once_per_family": True}})
    client, close = own_gateway.client(), {"name": "claims.close", "arguments": {}}
    task = client.start("t", 1)
    task.start_effect("a", close)
    task.settle_effect("a", "failed")
    fork = client.resume(client.fork("t", "copy").task_id)
    for holder, key in ((task, "a"), (fork, "b")):
        with denied("action_repeated"):
            holder.start_effect(key, close if key == "a" else {"name": "Claims.Close", "arguments": {"again": True}})
    own_gateway.operator().settle_effect("t", "a", "failed")
    assert fork.start_effect("b", close).status == "started"
    own_gateway.verify()


def test_policy_can_leave_settling_to_operators(own_gateway):
    own_gateway.add_policy_data(actions={"claims.*": {"scope": "claims:read", "operator_settles": True}})
    client = own_gateway.client()
    task = client.start("t", 1)
    assert task.effect("smooth", ASSESS, run=lambda _: "ok") == "ok"
    task.start_effect("lost", ASSESS)
    with denied("operator_must_settle"):
        task.settle_effect("lost", "failed")
    task = client.resume("t")
    with denied("operator_must_settle"):
        task.settle_effect("lost", "done")
    with denied("role_missing"):
        client.settle_effect("t", "lost", "failed")
    own_gateway.operator().settle_effect("t", "lost", "failed")
    assert task.start_effect("lost", ASSESS).status == "started"


def test_an_integer_that_could_share_a_digest_is_refused(gateway, task):
    huge = payment(2**53 + 1)
    for attempt in (lambda: task.start_effect("pay", huge), lambda: task.save(2, record=declaring(huge))):
        with refused("invalid"):
            attempt()
