"""Saves and effects need the current lease and its holder's identity."""

from collections import Counter

import pytest

from gateway import Fenced
from tests.promises.kit import ASSESS, Api, at_once, outcome


def assert_fenced(task):
    attempts = [
        lambda: task.save("late"),
        lambda: task.attach({"key": 1}),
        lambda: task.start_effect("new", ASSESS),
        lambda: task.settle_effect("older", "failed"),
        task.renew_grant,
    ]
    for attempt in attempts:
        with pytest.raises(Fenced):
            attempt()


def test_a_replaced_worker_is_fenced_off(gateway):
    client = gateway.client()
    client.start("t", 1).start_effect("older", ASSESS)
    old, new = client.resume("t"), client.resume("t")
    assert (old.epoch, new.epoch) == (2, 3)
    assert_fenced(old)
    assert new.save(2).seq == 2


@pytest.mark.parametrize("how", ["pause", "rewind", "handoff", "terminate", "complete"])
def test_steering_fences_the_holder_at_once(gateway, how):
    client, operator = gateway.client(), gateway.operator()
    client.start("t", 1).start_effect("older", ASSESS)
    task = client.resume("t")
    grant = task.start_effect("running", ASSESS).grant
    getattr(operator, how)("t", *{"rewind": [task.checkpoint_id], "handoff": ["ann"]}.get(how, []))
    assert_fenced(task)
    assert not operator.introspect(grant).active


def test_continuing_does_not_revive_the_old_lease(gateway):
    task, operator = gateway.client().start("t", 1), gateway.operator()
    operator.pause("t")
    operator.continue_("t")
    assert_fenced(task)


def test_a_lease_is_no_use_to_another_identity_or_on_another_task(gateway):
    client = gateway.client()
    lease = client.start("t", 1).lease
    client.start("other", 1)
    assert outcome(Api(gateway, "thief").post("tasks/t/checkpoints", {"state": 2, "lease": lease})) == (403, "denied")
    for body in ({"lease": lease}, {"lease": "é"}, {"lease": ""}, {}):
        assert outcome(Api(gateway).post("tasks/other/checkpoints", {"state": 2, **body})) == (409, "fenced")


def test_of_many_tokens_issued_at_one_epoch_one_wins(gateway):
    agent = Api(gateway)
    agent.post("tasks/t/checkpoints", {"state": 1})
    tokens = [agent.resume_token() for _ in range(8)]
    answers = at_once([lambda token=token: outcome(agent.redeem(token)) for token in tokens])
    assert Counter(answers) == {(200, None): 1, (409, "token_stale"): 7}


def test_of_many_creators_one_wins(gateway):
    agent = Api(gateway)
    answers = at_once([lambda: outcome(agent.post("tasks/t/checkpoints", {"state": 1}))] * 8)
    assert Counter(answers) == {(201, None): 1, (409, "fenced"): 7}


def test_looking_never_takes_the_lease(gateway):
    client = gateway.client()
    task = client.start("t", 1)
    for looker in (client, gateway.operator()):
        assert looker.view("t").epoch == 1
        assert looker.inspect("t").state == 1
        assert len(list(looker.history("t", state=True))) == 1
    client.request_token("t")
    client.fork("t", "copy")
    assert task.save(2).epoch == 1
    assert task.lease not in Api(gateway).get("tasks/t").text


def test_concurrent_saves_under_one_lease_are_all_kept_in_one_order(gateway):
    agent = Api(gateway)
    lease = agent.post("tasks/t/checkpoints", {"state": -1}).json()["lease"]
    at_once([lambda n=n: agent.post("tasks/t/checkpoints", {"state": n, "lease": lease}) for n in range(10)])
    history = list(gateway.client().history("t", state=True))
    assert sorted(checkpoint.state for checkpoint in history) == list(range(-1, 10))
    assert [checkpoint.parent for checkpoint in history[:-1]] == [older.checkpoint_id for older in history[1:]]
