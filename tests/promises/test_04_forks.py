"""A fork is no way round a handoff, a pause, a termination, a rejection or a cut in scopes. Nor is starting afresh."""

import pytest

from gateway import EffectUnknown, Fenced, InvalidValue
from tests.promises.kit import ASSESS, declaring, denied, digest, payment

PAY = payment()
STOPS = {
    "pause": lambda operator, **options: operator.pause("t", **options),
    "terminate": lambda operator, **options: operator.terminate("t", **options),
    "handoff": lambda operator, **options: operator.handoff("t", "heir", **options),
}


@pytest.fixture
def agent(gateway):
    client = gateway.client()
    client.start("t", 1)
    client.fork("t", "fork")
    return client


def statuses(gateway):
    return {task.task_id: task.status for task in gateway.operator().list_tasks() if task.task_id != "t"}


@pytest.mark.parametrize("stop", STOPS)
def test_stopping_a_task_pauses_the_forks_that_its_agent_made(gateway, agent, stop):
    operator, holder = gateway.operator(), agent.resume("fork")
    agent.fork("fork", "between")
    agent.fork("between", "grandchild")
    agent.delete("between")
    operator.fork("t", "operators")
    agent.fork("t", "given-away")
    operator.handoff("given-away", "someone")

    assert sorted(STOPS[stop](operator).forks_changed) == ["fork", "grandchild"]
    assert statuses(gateway) == {
        "fork": "paused",
        "grandchild": "paused",
        "operators": "active",
        "given-away": "active",
    }
    with pytest.raises(Fenced):
        holder.start_effect("k", ASSESS)
    operator.continue_("fork")
    assert agent.resume("fork").state == 1


@pytest.mark.parametrize("stop", STOPS)
def test_an_operator_can_leave_the_forks(gateway, agent, stop):
    holder = agent.resume("fork")
    assert STOPS[stop](gateway.operator(), leave_forks=True).forks_changed == []
    assert holder.save(2).seq == 2


def test_a_fork_that_was_put_aside_before_the_stop_comes_back_paused(gateway, agent):
    agent.fork("t", "finished")
    agent.complete("finished")
    agent.fork("t", "deleted")
    agent.delete("deleted")
    agent.delete("fork")
    agent.start("fork", 1)
    gateway.operator().terminate("t")
    agent.fork("finished", "again")
    agent.start("deleted", 1)
    gateway.operator().fork("finished", "operators")
    paused = dict.fromkeys(["again", "deleted", "fork"], "paused")
    assert statuses(gateway) == paused | {"finished": "completed", "operators": "active"}


def test_an_effect_belongs_to_whoever_started_it(gateway, agent):
    operator, heir = gateway.operator(), gateway.client("heir")
    agent.resume("t").effect("before", ASSESS, run=lambda _: "the agent's")
    operator.handoff("t", "heir", leave_forks=True)
    gateway.clock.advance(0.002)
    successor = heir.resume("t")
    successor.effect("done", ASSESS, run=lambda _: "the heir's")
    successor.start_effect("running", ASSESS)

    old = agent.resume("fork")
    for attempt in (
        lambda: old.settle_effect("running", "done", "made up"),
        lambda: old.settle_effect("running", "failed"),
        lambda: old.settle_effect("done", "done", "the heir's"),
        lambda: old.start_effect("done", ASSESS),
        lambda: old.start_effect("running", ASSESS),
    ):
        with denied("foreign_effect"):
            attempt()
    assert [effect.key for effect in old.effects] == [effect.key for effect in agent.list_effects("fork")] == ["before"]
    assert old.start_effect("before", ASSESS).result == "the agent's"
    assert len(operator.list_effects("fork")) == 3

    old.start_effect("later", ASSESS)
    with denied("foreign_effect"):
        successor.settle_effect("later", "done", "made up")
    assert successor.settle_effect("running", "done", "real").result == "real"


def test_a_new_owner_takes_over_what_the_task_had_done(gateway, agent):
    heir, task = gateway.client("heir"), agent.resume("t")
    task.effect("done", ASSESS, run=lambda _: "result")
    task.start_effect("open", ASSESS)
    agent.resume("fork").start_effect("forks", ASSESS)
    gateway.operator().handoff("t", "heir")
    heir.fork("t", "heirs")
    heir.delete("t")
    for holder in (heir.resume("heirs"), heir.start("t", 1)):
        assert holder.start_effect("done", ASSESS).result == "result"
        with pytest.raises(EffectUnknown):
            holder.start_effect("open", ASSESS)
        with denied("foreign_effect"):
            holder.settle_effect("forks", "failed")
    assert holder.settle_effect("open", "done").status == "done"


def test_a_rejection_reaches_the_family(gateway):
    agent, approver = gateway.client(), gateway.approver()
    agent.start("t", 1, record=declaring(PAY))
    for name in ("approved", "finished", "deleted"):
        agent.fork("t", name)
    gateway.approve("approved")
    agent.complete("finished")
    agent.delete("deleted")
    approver.reject("t", digest(PAY), note="Wrong payee.")

    agent.fork("finished", "again")
    assert agent.resume("approved").rejections[0].note == "Wrong payee."
    for holder in (agent.resume("approved"), agent.resume("again"), agent.start("deleted", 1)):
        with denied("action_rejected", "approval_required"):
            holder.start_effect("pay", PAY)


def test_an_owners_retraction_stays_in_its_task(gateway):
    agent = gateway.client()
    agent.start("t", 1, record=declaring(PAY))
    agent.fork("t", "fork")
    gateway.approve("fork")
    agent.reject("t", digest(PAY))
    assert agent.resume("fork").start_effect("pay", PAY).status == "started"


def test_a_rejection_tells_another_owners_fork_nothing_until_it_asks(gateway, agent):
    gateway.operator().handoff("t", "heir", leave_forks=True)
    gateway.client("heir").resume("t").save(2, record=declaring(PAY))
    gateway.approver().reject("t", digest(PAY), note="For the heir.")
    old = agent.resume("fork")
    assert old.rejections == agent.view("fork").rejections == []
    with denied("action_rejected", "approval_required"):
        old.start_effect("pay", PAY)
    assert [rejection.note for rejection in agent.view("fork").rejections] == [None]


def test_a_view_shows_a_tasks_source_and_forks(agent):
    agent.fork("fork", "grandchild")
    agent.fork("t", "deleted")
    agent.delete("deleted")
    views = [agent.view(name) for name in ("t", "fork", "grandchild")]
    assert [(view.forked_from, view.forks) for view in views] == [(None, ["fork"]), ("t", ["grandchild"]), ("fork", [])]


def test_a_cut_in_scopes_reaches_forks_and_outlives_the_task(gateway, agent):
    operator = gateway.operator()
    assert operator.set_scopes("t", ["claims:read", "new:scope"]).forks_changed == ["fork"]
    agent.start("other", 1)
    for name in ("t", "fork"):
        for _ in range(2):
            agent.delete(name)
            holder = agent.start(name, 1)
            assert agent.view(name).scopes == ["claims:read"]
        with denied("approval_required", "scope_missing"):
            holder.start_effect("pay", PAY)
    agent.delete("fork")
    assert agent.fork("other", "fork").scopes == ["claims:read"]

    operator.set_scopes("t", ["claims:read", "payments:write"])
    agent.delete("t")
    agent.start("t", 1)
    assert agent.view("t").scopes == ["claims:read", "payments:write"]


def test_a_cut_in_the_source_does_not_loosen_a_forks_own(gateway, agent):
    gateway.operator().set_scopes("fork", [])
    gateway.operator().set_scopes("t", ["claims:read"])
    agent.delete("fork")
    agent.start("fork", 1)
    assert agent.view("fork").scopes == []


def test_a_cut_stands_for_an_earlier_owner_and_not_for_a_stranger(gateway, agent):
    operator = gateway.operator()
    operator.set_scopes("t", [])
    operator.handoff("t", "heir")
    operator.delete("t")
    for client, scopes in ((gateway.client("stranger"), ["claims:read", "payments:write"]), (agent, [])):
        client.start("t", 1)
        assert client.view("t").scopes == scopes
        client.delete("t")


def test_using_a_forks_id_again_does_not_cut_its_own_forks_loose(gateway, agent):
    agent.fork("fork", "grandchild")
    agent.delete("fork")
    agent.fork("grandchild", "fork")
    assert sorted(gateway.operator().pause("t").forks_changed) == ["fork", "grandchild"]


def test_continuing_the_source_frees_an_ended_fork_only_for_the_same_owner(gateway, agent):
    operator = gateway.operator()
    agent.delete("fork")
    operator.pause("t")
    operator.continue_("t")
    agent.start("fork", 1).save(2)
    agent.delete("fork")
    operator.handoff("t", "heir")
    operator.continue_("t")
    agent.start("fork", 1)
    assert agent.view("fork").status == "paused"


def test_an_effect_that_went_with_a_handoff_is_no_longer_its_starters_to_settle(gateway, agent):
    agent.resume("t").start_effect("first", ASSESS)
    agent.delete("t")
    agent.start("t", 1).start_effect("second", ASSESS)
    old = agent.resume("fork")
    gateway.operator().handoff("t", "heir", leave_forks=True)
    for key in ("first", "second"):
        with denied("foreign_effect"):
            old.settle_effect(key, "done", "made up")
        assert gateway.client("heir").resume("t").settle_effect(key, "done", "real").result == "real"


def test_a_handoff_passes_on_only_what_earlier_owners_did_in_their_time(gateway, agent):
    operator = gateway.operator()
    operator.handoff("t", "heir", leave_forks=True)
    gateway.clock.advance(0.002)
    agent.resume("fork").effect("planted", ASSESS, run=lambda _: "made up")
    operator.fork("t", "for-review")
    gateway.clock.advance(0.002)
    gateway.client("heir").resume("t").effect("private", ASSESS, run=lambda _: "the heir's")
    operator.handoff("for-review", "reviewer")
    operator.handoff("t", "next", leave_forks=True)
    for owner, name, key in (("next", "t", "planted"), ("reviewer", "for-review", "private")):
        with denied("foreign_effect"):
            gateway.client(owner).resume(name).start_effect(key, ASSESS)


def test_an_old_agent_cannot_guess_what_its_successor_ran_by_retracting_it(gateway, agent):
    gateway.operator().handoff("t", "heir")
    gateway.client("heir").resume("t").start_effect("k", ASSESS)
    for guess in (ASSESS, PAY):
        with pytest.raises(InvalidValue):
            agent.reject("fork", digest(guess))


def test_using_an_id_again_sheds_neither_its_ledger_nor_its_rejections(gateway):
    agent, heir = gateway.client(), gateway.client("heir")
    agent.start("t", 1, record=declaring(PAY)).effect("mine", ASSESS, run=lambda _: "once")
    gateway.approver().reject("t", digest(PAY), note="No.")
    gateway.operator().handoff("t", "heir")
    gateway.clock.advance(0.002)
    heir.resume("t").effect("theirs", ASSESS, run=lambda _: "the heir's")
    heir.delete("t")

    again = agent.start("t", 1)
    assert again.effect("mine", ASSESS, run=lambda _: "twice") == "once"
    with denied("foreign_effect"):
        again.start_effect("theirs", ASSESS)
    with denied("action_rejected", "approval_required"):
        again.start_effect("pay", PAY)
    agent.delete("t")
    agent.start("other", 1)
    agent.fork("other", "t")
    assert [rejection.action for rejection in agent.resume("t").rejections] == [PAY]
