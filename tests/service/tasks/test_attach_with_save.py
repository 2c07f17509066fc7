"""A save may carry attachments, under the rules of the call that sends them alone."""

import pytest

from gateway import Fenced, InvalidValue
from gateway.model import limits
from tests.promises.kit import Api, fake_token, outcome


@pytest.fixture
def agent(gateway):
    return Api(gateway)


@pytest.fixture
def save(agent):
    lease = agent.post("tasks/t/checkpoints", {"state": 1, "label": "first"}).json()["lease"]

    def save(items, label="first", key=None):
        attach = {"label": label, "items": items}
        return agent.post("tasks/t/checkpoints", {"state": 2, "lease": lease, "attach": attach}, key=key)

    return save


def item(value, key="k", **options):
    return {"key": key, "value": value, **options}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def attached(gateway):
    return gateway.client().inspect("t", label="first").attachments


def test_they_go_to_the_label_in_the_saves_namespace_or_else_to_the_new_checkpoint(gateway):
    client = gateway.client()
    task = client.start("t", 1, label="a")
    task.save(1, namespace="child", label="a")
    task.save(2, namespace="child", label="b", attach={"k": "earlier"}, attach_to="a")
    task.save(2, attach={"k": "own"})
    unlabelled = task.checkpoint_id
    task.save(3)

    assert client.inspect("t", namespace="child", label="a").attachments == {"k": "earlier"}
    assert client.inspect("t", unlabelled).attachments == {"k": "own"}
    assert [client.inspect("t", **where).attachments for where in ({}, {"label": "a"})] == [{}, {}]


def test_the_first_value_stays_unless_it_is_overwritten(gateway, save):
    save([item(1), item(1, "other")])
    save([item(2), item(2, "other", overwrite=True)])

    assert attached(gateway) == {"k": 1, "other": 2}


def test_they_are_redacted(gateway, save):
    secret = fake_token()
    answer = save([item(f"use {secret}")]).json()

    assert [found["path"] for found in answer["redactions"]] == ["items[0].value"]
    assert attached(gateway)["k"].startswith("use ")
    assert secret not in attached(gateway)["k"]


def test_a_retry_gets_the_first_answer_and_undoes_no_later_value(gateway, save):
    items = [item(fake_token(), overwrite=True)]
    first = save(items, key="once").json()
    save([item("later", overwrite=True)])

    assert save(items, key="once").json() == first
    assert attached(gateway) == {"k": "later"}


def test_a_key_cannot_be_used_again_with_other_attachments(save):
    save([item(1)], key="once")

    assert outcome(save([item(2)], key="once")) == (422, "idempotency_mismatch")
    assert outcome(save([item(1)], label="other", key="once")) == (422, "idempotency_mismatch")


def test_attachments_that_are_refused_take_the_save_with_them(gateway, save):
    assert save([item(nested(200))]).status_code == 201

    assert outcome(save([item(1, fake_token())])) == (422, "secret_in_id")
    assert outcome(save([item(1)], label=fake_token())) == (422, "secret_in_id")
    assert save([item(nested(201), "deep")]).status_code == 422
    assert save([item(0, str(number)) for number in range(limits.ATTACHMENTS)]).status_code == 413
    assert (gateway.client().view("t").seq, list(attached(gateway))) == (2, ["k"])


def test_a_replaced_worker_attaches_nothing(gateway):
    task = gateway.client().start("t", 1, label="first")
    gateway.client().resume("t")

    with pytest.raises(Fenced):
        task.save(2, attach={"k": 1}, attach_to="first")
    assert attached(gateway) == {}


def test_the_sdk_refuses_a_value_that_is_not_json(gateway):
    with pytest.raises(InvalidValue, match="attachments"):
        gateway.client().start("t", 1).save(2, attach={"k": object()})
