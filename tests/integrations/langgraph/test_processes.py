"""One saver across forks and event loops, and runs that outlive their identity token."""

import asyncio
import threading
import time
from contextvars import ContextVar

import pytest
from langgraph.config import get_config

from gateway import ConfigurationError, Task, Unauthenticated
from gateway.integrations.langgraph import GatewaySaver
from gateway.integrations.langgraph._run import Run
from tests.client.support import in_child
from tests.integrations.langgraph.support import THREAD, Awaited, agent, ask, call, chain, on, says, tool_results


def test_a_saver_that_was_used_before_a_fork_runs_graphs_in_parent_and_child(gateway, driven):
    graph = driven(chain(GatewaySaver(gateway.client())))

    def turn():
        return graph.invoke({"log": []}, THREAD)["log"]

    assert [turn(), in_child(turn), turn()] == [["a", "b"] * turns for turns in (1, 2, 3)]


def test_a_saver_with_an_async_client_serves_loop_after_loop_and_a_child(gateway):
    client = gateway.async_client()
    graph = Awaited(chain(GatewaySaver(client)))

    def turn():
        return graph.invoke({"log": []}, THREAD)["log"]

    assert [turn(), turn(), in_child(turn)] == [["a", "b"] * turns for turns in (1, 2, 3)]
    asyncio.run(client.close())


@pytest.mark.parametrize("what", ["guarded tool", "subgraph"])
def test_a_child_that_is_forked_in_mid_run_is_refused_and_does_not_wait_for_its_parents_save(
    gateway, bank, monkeypatch, what
):
    saver, save, forked = GatewaySaver(gateway.client()), Task.save, threading.Event()
    inner = chain(None) if what == "subgraph" else saver.guard(bank.pay, action="claims.refund")
    monkeypatch.setattr(Task, "save", lambda *given, **options: forked.wait(5) and save(*given, **options))

    def child():
        with pytest.raises(ConfigurationError, match="forked from"):
            inner.invoke({"log": [], "amount": 1})
        return "refused"

    def node(state):
        outcome = in_child(child)
        forked.set()
        return {"log": [outcome]}

    assert chain(saver, a=node).invoke({"log": []}, THREAD) == {"log": ["refused"]}


def test_a_loop_can_shut_down_while_a_blocking_tool_waits_for_a_save(saver, bank, monkeypatch):
    refund, save, runs = saver.guard(bank.pay, action="claims.refund"), Task.save, []
    monkeypatch.setattr(Task, "save", lambda *given, **options: time.sleep(0.1) or save(*given, **options))

    def node(state):
        runs.append(Run.of(get_config()))
        refund.invoke({"amount": 1})

    async def leave_early():
        run = asyncio.create_task(chain(saver, a=says("a"), b=node).ainvoke({"log": []}, THREAD))
        while not (runs or run.done()):
            await asyncio.sleep(0.001)

    (thread := threading.Thread(target=asyncio.run, args=[leave_early()])).start()
    thread.join(10)
    hung = thread.is_alive()
    runs[0].saves.failed("", RuntimeError("the test is over"))

    assert not hung


def test_a_token_that_expires_while_a_tool_works_is_replaced_by_the_same_users_only(own_gateway, bank):
    gateway, tokens, asked, team = own_gateway, {}, [], ContextVar("team")

    def identity(config):
        asked.append((team.get(), config["configurable"]["user"]))
        return tokens["current"]

    def pay_slowly(graph, thread_id, next_user):
        def meanwhile():
            gateway.clock.advance(1000)
            tokens["current"] = gateway.identity(next_user, lifetime=300)
            config["configurable"]["user"] = "somebody else"
            team.set("another team")

        config, bank.afterwards = on(thread_id, user="ann"), meanwhile
        tokens["current"] = gateway.identity("ann", lifetime=300)
        return graph.invoke(ask(), config)

    def paying(client):
        saver = GatewaySaver(client, identity=identity)
        return agent(saver, [saver.guard(bank.pay, action="claims.assess")], [call(amount=1)])

    team.set("claims")
    blocking, awaiting = paying(gateway.client()), Awaited(paying(gateway.async_client()))
    for thread_id, graph in (("sync", blocking), ("async", awaiting)):
        asked.clear()
        assert tool_results(pay_slowly(graph, thread_id, "ann")) == ["paid 1"]
        assert [effect.status for effect in gateway.operator().list_effects(thread_id)] == ["done"]
        assert asked == [("claims", "ann")] * 2
    with pytest.raises(Unauthenticated, match="someone other"):
        pay_slowly(blocking, "swapped", "bob")
    assert bank.paid == [1, 1, 1]
