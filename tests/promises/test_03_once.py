"""A token is short-lived, bound to its caller, checkpoint, epoch and task, and releases once."""

from collections import Counter

import pytest

from tests.promises.kit import Api, at_once, outcome


@pytest.fixture
def agent(gateway):
    api = Api(gateway)
    api.post("tasks/t/checkpoints", {"state": {"step": 1}})
    return api


def test_twenty_concurrent_redemptions_give_one_release(gateway, agent):
    token = agent.resume_token()
    answers = at_once([lambda: outcome(agent.redeem(token))] * 20)
    assert Counter(answers) == {(200, None): 1, (409, "token_spent"): 19}
    assert gateway.verify().releases == 1


def test_a_replay_is_refused_and_logged(gateway, agent):
    token = agent.resume_token()
    agent.redeem(token)
    assert outcome(agent.redeem(token)) == (409, "token_spent")
    last = gateway.events()[-1]
    assert (last["type"], last["task"], last["reasons"]) == ("refusal", "t", ["token_spent"])


def test_a_token_lasts_sixty_seconds(own_gateway):
    agent = Api(own_gateway)
    agent.post("tasks/t/checkpoints", {"state": 1})
    expired = agent.resume_token()
    own_gateway.clock.advance(30)
    live = agent.resume_token()
    own_gateway.clock.advance(31)
    assert outcome(agent.redeem(expired)) == (409, "token_stale")
    assert agent.redeem(live, key="k").status_code == 200
    own_gateway.clock.advance(30)
    assert outcome(agent.redeem(live, key="k")) == (409, "token_spent")


def test_another_caller_can_neither_use_nor_burn_a_token(gateway, agent):
    token = agent.resume_token()
    for other in (Api(gateway, "thief"), Api(gateway, on_behalf_of="ann"), Api(gateway, "boss", roles=["operator"])):
        assert outcome(other.redeem(token)) == (403, "denied")
    assert agent.redeem(token).status_code == 200


def test_another_caller_is_not_told_that_a_token_is_spent(gateway, agent):
    token = agent.resume_token()
    agent.redeem(token)
    assert outcome(Api(gateway, "thief").redeem(token)) == (403, "denied")


def test_no_other_kind_of_token_passes_as_a_resume_token(agent):
    token = agent.resume_token()
    header, claims, signature = token.split(".")
    grant = agent.redeem(agent.resume_token()).json()["grant"]
    for forged in (grant, agent.token, f"{header}.{claims}.", f"{header}.{claims[:-2]}.{signature}", "", "é"):
        assert [reason["code"] for reason in agent.redeem(forged).json()["reasons"]] == ["token_invalid"]


def test_a_token_does_not_open_a_later_task_of_the_same_name(agent):
    token = agent.resume_token()
    agent.request("DELETE", "tasks/t")
    assert outcome(agent.redeem(token)) == (409, "token_stale")
    agent.post("tasks/t/checkpoints", {"state": "new"})
    assert outcome(agent.redeem(token)) == (409, "token_stale")


def test_a_retry_with_the_same_key_gets_the_same_release(agent):
    token = agent.resume_token()
    first, again = (agent.redeem(token, key="k").json() for _ in range(2))
    assert first == again
    assert first["state"] == {"step": 1}
    assert outcome(agent.redeem(token, key="other")) == (409, "token_spent")


def test_a_retry_gets_nothing_once_its_lease_has_ended(agent):
    token = agent.resume_token()
    agent.redeem(token, key="k")
    agent.redeem(agent.resume_token())
    assert outcome(agent.redeem(token, key="k")) == (409, "token_spent")


def test_a_retry_is_decided_again(gateway, agent):
    token = agent.resume_token()
    agent.redeem(token, key="k")
    gateway.operator().revoke("agent")
    assert outcome(agent.redeem(token, key="k")) == (403, "denied")


def test_a_retried_save_makes_one_checkpoint(gateway):
    agent = Api(gateway)
    created = at_once([lambda: agent.post("tasks/t/checkpoints", {"state": 1}, key="a").json()] * 4)
    assert all(answer == created[0] for answer in created)
    body = {"state": 2, "lease": created[0]["lease"]}
    saved = at_once([lambda: agent.post("tasks/t/checkpoints", body, key="b").json()] * 4)
    assert [answer["seq"] for answer in saved] == [2] * 4
    assert outcome(agent.post("tasks/t/checkpoints", body | {"state": 3}, key="b")) == (422, "idempotency_mismatch")
    assert agent.get("tasks/t").json()["seq"] == 2


def test_a_retried_creation_never_gives_away_a_later_lease(gateway):
    agent = Api(gateway)
    agent.post("tasks/t/checkpoints", {"state": 1}, key="a")
    assert outcome(Api(gateway, "thief").post("tasks/t/checkpoints", {"state": 1}, key="a")) == (409, "fenced")
    agent.redeem(agent.resume_token())
    assert outcome(agent.post("tasks/t/checkpoints", {"state": 1}, key="a")) == (409, "fenced")
