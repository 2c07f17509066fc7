import asyncio
import threading

import pytest

from gateway import (
    Denied,
    EffectFailed,
    EffectMismatch,
    EffectUnknown,
    InvalidValue,
    ResultNotStored,
    find_placeholders,
)
from gateway.model import limits
from gateway.service.service import Service
from tests.client.support import ASSESS, PAYMENT, eventually, never


@pytest.fixture
def task(client):
    return client.start("t", {})


def times_out(_):
    raise TimeoutError


def statuses(client):
    return [effect.status for effect in client.list_effects("t")]


def test_an_effect_runs_once_with_its_grant_and_returns_the_same_result_ever_after(gateway, client, task):
    with pytest.raises(Denied, match="approval_required"):
        task.effect("payout", PAYMENT, run=never)
    gateway.approve("t")

    def pay(effect):
        grant = gateway.client().introspect(effect.grant)
        assert (grant.effect_key, grant.scopes) == ("payout", ["payments:write"])
        assert effect.arguments == PAYMENT["arguments"]
        assert effect.grant not in repr(effect)
        return {"id": 7}

    assert task.effect("payout", PAYMENT, run=pay) == {"id": 7}
    assert client.resume("t").effect("payout", PAYMENT, run=never, reconcile=never) == {"id": 7}
    with pytest.raises(EffectMismatch):
        client.resume("t").effect("payout", ASSESS, run=never)


def test_an_effect_waits_for_approval_and_runs_what_was_approved(gateway, task):
    action = {"name": "payments.send", "arguments": {"amount": 100}}

    def approve():
        eventually(lambda: gateway.approver().view("t").pending_actions)
        action["arguments"]["amount"] = 9999
        gateway.approve("t")

    approver = threading.Thread(target=approve)
    approver.start()
    assert task.effect("payout", action, run=lambda effect: effect.arguments["amount"], wait=60) == 100
    approver.join()


def test_an_exception_leaves_the_outcome_unknown_until_it_is_reconciled(client, task):
    with pytest.raises(TimeoutError):
        task.effect("assess", ASSESS, run=times_out)
    task = client.resume("t")
    assert [(effect.key, effect.status) for effect in task.effects] == [("assess", "unknown")]
    with pytest.raises(EffectUnknown):
        task.effect("assess", ASSESS, run=never)
    with pytest.raises(TimeoutError):
        task.effect("assess", ASSESS, run=never, reconcile=times_out)
    assert task.effect("assess", ASSESS, run=never, reconcile=lambda _: 0) == 0
    assert statuses(client) == ["done"]


def test_an_effect_that_never_happened_needs_a_new_approval_and_keeps_its_idempotency_key(gateway, task):
    keys = []

    def note(effect):
        keys.append(effect.idempotency_key)

    task.save(record={"next_actions": [PAYMENT]})
    gateway.approve("t")
    with pytest.raises(TimeoutError):
        task.effect("payout", PAYMENT, run=lambda effect: times_out(note(effect)))
    with pytest.raises(Denied, match="approval_required"):
        task.effect("payout", PAYMENT, run=never, reconcile=note)
    gateway.approve("t")
    task.effect("payout", PAYMENT, run=note, reconcile=never)
    assert keys == [keys[0]] * 3


def test_a_declared_failure_may_be_tried_again(client, task):
    def refused(_):
        raise EffectFailed("closed \ud800 " * 1000)

    with pytest.raises(EffectFailed):
        task.effect("assess", ASSESS, run=refused)
    assert statuses(client) == ["failed"]
    assert task.effect("assess", ASSESS, run=lambda _: "open", reconcile=never) == "open"


def test_a_result_that_cannot_be_stored_is_handed_back_and_the_effect_is_not_repeated(task, monkeypatch):
    monkeypatch.setattr(limits, "RESULT_BYTES", 2**20)
    for key, result in {"foreign": {1, 2}, "large": "x" * 2**21}.items():
        with pytest.raises(ResultNotStored) as error:
            task.effect(key, ASSESS, run=lambda _, result=result: result)
        assert error.value.result is result
        assert task.effect(key, ASSESS, run=never) is None


def test_wrong_usage_is_refused_before_anything_starts(client, task):
    with pytest.raises(TypeError, match="function of one argument"):
        task.effect("assess", ASSESS, run={"already": "called"})
    with pytest.raises(InvalidValue, match="effect key"):
        task.effect("a/b", ASSESS, run=never)
    with pytest.raises(InvalidValue, match=r"2\^53"):
        task.effect("assess", {"name": "claims.assess", "arguments": {"n": 2**60}}, run=never)
    assert statuses(client) == []


def test_an_operator_settles_an_unknown_effect(gateway, task):
    assert task.start_effect("assess", ASSESS).status == "started"
    gateway.operator().settle_effect("t", "assess", "done", {"by": "phone"})
    assert task.effect("assess", ASSESS, run=never) == {"by": "phone"}


def test_an_effect_that_is_still_running_is_not_reconciled(gateway):
    task = gateway.client().start("t", {})

    def run(_):
        with pytest.raises(EffectUnknown, match="already running"):
            task.effect("assess", ASSESS, run=never, reconcile=never)
        return "once"

    assert task.effect("assess", ASSESS, run=run) == "once"


def test_a_blocking_task_refuses_an_async_function_before_it_starts(gateway):
    async def run(_):
        pass

    with pytest.raises(TypeError, match="AsyncClient"):
        gateway.client().start("t", {}).effect("assess", ASSESS, run=run)
    assert statuses(gateway.client()) == []


def test_a_cancelled_async_effect_is_unknown_and_can_be_reconciled(gateway):
    async def story():
        running = asyncio.Event()

        async def hangs(_):
            running.set()
            await asyncio.Future()

        async def finds(_):
            return "found"

        async with gateway.async_client() as client:
            task = await client.start("t", {})
            job = asyncio.create_task(task.effect("assess", ASSESS, run=hangs))
            await running.wait()
            job.cancel()
            await asyncio.wait([job])
            return await task.effect("assess", ASSESS, run=never, reconcile=finds)

    assert asyncio.run(story()) == "found"


def test_a_listed_exception_is_recorded_as_a_failure(client, task):
    with pytest.raises(TimeoutError):
        task.effect("k", ASSESS, run=times_out, failed_on=[TimeoutError])
    assert statuses(client) == ["failed"]
    with pytest.raises(TypeError, match="exception classes"):
        task.effect("k", ASSESS, run=never, failed_on=["TimeoutError"])


@pytest.mark.parametrize(("during", "status"), [("start_effect", "failed"), ("run", "done"), ("settle_effect", "done")])
def test_a_cancellation_loses_no_outcome_that_is_known(gateway, monkeypatch, during, status):
    reached, go_on, call = threading.Event(), threading.Event(), Service.call

    def pause(at):
        if at == during:
            reached.set()
            go_on.wait(60)

    async def in_the_loop(_):
        return "ran"

    async def story():
        async with gateway.async_client() as client:
            task = await client.start("t", 1)
            run = (lambda _: pause("run")) if during == "run" else in_the_loop
            effect = asyncio.create_task(task.effect("k", ASSESS, run=run))
            await asyncio.to_thread(reached.wait, 60)
            effect.cancel()
            asyncio.get_running_loop().call_later(0.1, go_on.set)
            await asyncio.wait([effect])
            assert effect.cancelled()
            if during == "run":
                await asyncio.to_thread(eventually, lambda: statuses(gateway.client()) == [status])

    monkeypatch.setattr(Service, "call", lambda self, asked, *rest: pause(asked.route) or call(self, asked, *rest))
    asyncio.run(story())
    assert statuses(gateway.client()) == [status]


def test_with_escrow_a_result_and_an_older_checkpoint_come_back_whole(own_gateway):
    own_gateway.add_policy_data(escrow={"kinds": ["password"], "seconds": 60})
    client, login = own_gateway.client(), {"password": "testpass" + "123"}
    task = client.start("t", [login])
    first = task.checkpoint_id
    task.save([])
    assert task.effect("k", ASSESS, run=lambda _: login) == login

    older = client.inspect("t", first)
    assert find_placeholders(older.state) == ["[0].password"]
    assert client.resume("t").put_back(older).state == [login]
