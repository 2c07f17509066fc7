"""What an agent has read counts against it, and policy knows what the task is and what it has done."""

import pytest

from gateway import InvalidValue, NotFound, Unavailable
from tests.promises.kit import (
    ASSESS,
    after_next_decision,
    back_up,
    context,
    declaring,
    denied,
    digest,
    put_back,
    snapshot,
    witness_full,
)
from tests.promises.remembering import FETCH, MAIL, SHELL, action


@pytest.fixture
def gateway(remembering):
    return remembering


@pytest.fixture
def shown(gateway, monkeypatch):
    """What policy is shown of a task."""
    engine, asked = context(gateway).policy, []
    decide = engine.decide
    monkeypatch.setattr(engine, "decide", lambda document: asked.append(document) or decide(document))
    return lambda name: gateway.operator().view(name) and asked[-1]["task"]


def test_no_save_rewind_fork_handoff_or_new_start_removes_a_taint(gateway):
    agent = gateway.client()
    task = agent.start("t", 1)
    first = task.checkpoint_id
    agent.fork("t", "before")
    task.start_effect("read", FETCH)
    task.settle_effect("read", "failed")
    task.save(2, tags=[], record={})
    agent.rewind("t", first)
    agent.fork("t", "after")
    gateway.operator().handoff("after", "heir")
    agent.delete("t")
    for each in (agent.resume("before"), gateway.client("heir").resume("after"), agent.start("t", 1)):
        with denied("tainted"):
            each.start_effect("k", SHELL)
    agent.delete("t")
    agent.start("clean", 1).start_effect("k", SHELL)
    assert agent.fork("clean", "t").taints == ["untrusted"]


def test_only_an_operator_removes_one_and_only_with_a_note(gateway):
    task, operator = gateway.client().start("t", 1), gateway.operator()
    task.start_effect("read", FETCH)
    for other in (gateway.client(), gateway.approver()):
        with denied("role_missing"):
            other.remove_taint("t", "untrusted", note="trust me")
    with pytest.raises(InvalidValue):
        operator.remove_taint("t", "untrusted", note=" ")
    with pytest.raises(NotFound):
        operator.remove_taint("t", "untrustd", note="checked")
    assert operator.remove_taint("t", "untrusted", note="checked").taints == []
    assert task.start_effect("k", SHELL).status == "started"


def test_a_taint_that_races_a_start_stops_it(gateway):
    task = gateway.client().start("t", 1)
    with after_next_decision(gateway, lambda: task.start_effect("read", FETCH)), denied("tainted"):
        task.start_effect("k", SHELL)


def test_an_approval_from_before_the_taint_does_not_count(gateway):
    task = gateway.client().start("t", 1, record=declaring(MAIL))
    for key in ("first", "second"):
        gateway.approver().approve("t", digest(MAIL))
        if key == "second":
            gateway.operator().remove_taint("t", "untrusted", note="checked")
        task.start_effect(key, FETCH)
        with denied("approval_required"):
            task.start_effect("k", MAIL)
    (pending,) = gateway.approver().view("t").pending_actions
    assert (pending.status, pending.approvals_valid) == ("awaiting_approval", 0)
    gateway.approve("t")
    assert task.start_effect("k", MAIL).status == "started"


def test_an_effects_own_taint_does_not_stop_its_retry(gateway):
    task = gateway.client().start("t", 1)
    for _ in range(3):
        assert task.start_effect("k", action("web.post")).status == "started"
    with denied("tainted"):
        task.start_effect("other", action("web.post"))


def test_a_start_that_was_never_answered_sets_no_taint_and_removes_none(gateway):
    task = gateway.client().start("t", 1)
    for key, expected in (("first", []), ("second", ["untrusted"])):
        with witness_full(gateway), pytest.raises(Unavailable):
            task.start_effect(key, FETCH)
        assert gateway.operator().view("t").taints == expected
        task.start_effect(key, FETCH)


def test_a_restore_keeps_taints_and_their_removal(gateway):
    agent, operator = gateway.client(), gateway.operator()
    agent.start("cleared", 1).start_effect("read", FETCH)
    task = agent.start("t", 1)
    restore = back_up(gateway)
    task.start_effect("read", FETCH)
    agent.start("lost", 1, tags=["eu"]).start_effect("read", FETCH)
    operator.remove_taint("cleared", "untrusted", note="checked")
    restore()
    operator.acknowledge_restore()
    assert [operator.view(name).taints for name in ("t", "lost", "cleared")] == [["untrusted"], ["untrusted"], []]
    assert operator.view("lost").labels.tags == ["eu"]


def test_putting_older_records_back_removes_none(gateway, shown):
    task = gateway.client().start("t", 1)
    older = snapshot(gateway, "tasks", "families")
    task.start_effect("read", FETCH)
    put_back(gateway, older)
    assert gateway.operator().pause("t").taints == ["untrusted"]
    assert list(shown("t")["history"]) == ["web.fetch"]


def test_policy_sees_what_the_family_has_run(gateway, shown):
    agent = gateway.client()
    task = agent.start("t", 1)
    agent.fork("t", "fork")
    task.effect("done", ASSESS, run=lambda _: 1)
    task.start_effect("open", action("Claims.Assess"))
    assert shown("fork")["history"] == {"claims.assess": {"unknown": 1, "done": 1, "failed": 0}}


def test_policy_sees_the_labels_that_the_task_was_created_with_or_an_operator_set(gateway, shown):
    agent = gateway.client()
    agent.start("t", 1, agent={"type": "support"}, tags=["eu"]).save(2, agent={"type": "admin"}, tags=[])
    agent.start("fork", 1, agent={"type": "admin"})
    agent.delete("fork")
    agent.fork("t", "fork")
    agent.delete("t")
    agent.start("t", 1)
    for name in ("t", "fork"):
        assert (shown(name)["agent_type"], shown(name)["tags"]) == ("support", ["eu"])
    with denied("role_missing"):
        agent.set_labels("t", tags=[])
    gateway.operator().set_labels("t", tags=["us"])
    assert (shown("t")["agent_type"], shown("t")["tags"]) == ("support", ["us"])
