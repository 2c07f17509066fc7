"""A user's program, written against the SDK of 3c72d10. test_released_sdk.py runs it on that SDK, in its own process.

It reads the gateway's URL and identity tokens as JSON, and prints the methods that it called.
"""

import asyncio
import importlib.util
import inspect
import json
import sys
from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import gateway
from gateway.grants import GrantVerifier, InvalidGrant
from gateway.integrations.langgraph import GatewaySaver, current_effect

PAY, REFUSED = ({"name": "payments.send", "arguments": {"amount": amount}} for amount in (100, 200))
LOOK = {"name": "claims.assess", "arguments": {}}
TWO_CALLS = (("call_1", 10), ("call_2", 20))
HALF_PAID = ("resumed", "in-code", "regenerated", "next-turn")

called = set()


class Watched:
    """A client or a task whose calls are noted. Given a runner, it makes an async one look blocking."""

    def __init__(self, target, runner=None):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return member

        async def awaited(*arguments, **options):
            result = member(*arguments, **options)
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return await result if inspect.isawaitable(result) else result

        def call(*arguments, **options):
            result = self._runner.run(awaited(*arguments, **options)) if self._runner else member(*arguments, **options)
            called.add(f"{type(self._target).__name__}.{name}")
            if isinstance(result, gateway.Client | gateway.AsyncClient | gateway.Task | gateway.AsyncTask):
                return Watched(result, self._runner)
            return list(result) if inspect.isgenerator(result) else result

        return call


@contextmanager
def raising(kind, *reasons):
    with pytest.raises(kind) as caught:
        yield
    assert getattr(caught.value, "codes", set()) == set(reasons), caught.value


def save_and_read(agent, operator):
    assert operator.publish({"crm://7": "3"}).published == 1
    record = {"objective": "Settle", "resources": [{"uri": "crm://7", "version": "3"}]}
    task = agent.start("notes", {"log": ["a" * 5000]}, record=record, tags=["motor"], label="first")
    first = task.checkpoint_id
    task.attach({"write": [1]})
    task.state["log"].append("b")
    second = task.save(milestone="assessed", attach={"step": 2}).checkpoint_id
    task.save("side", namespace="subgraph")
    task.save_later({"log": []}, within=60)
    task.flush()
    assert [saved.seq for saved in agent.history("notes", state=True)] == [4, 3, 2, 1]
    assert agent.inspect("notes", label="first").attachments == {"write": [1]}
    assert agent.inspect("notes", second).state == {"log": ["a" * 5000, "b"]}
    assert [(change.path, change.new) for change in agent.diff("notes", first, second)] == [(["state", "log", 1], "b")]
    assert [summary.task_id for summary in operator.list_tasks(tag="motor")] == ["notes"]
    assert agent.rejoin("notes", task.lease).save({"log": ["c"]}).seq == 5

    token = agent.request_token("notes")
    assert agent.redeem("notes", token).state == {"log": ["c"]}
    with raising(gateway.TokenSpent):
        agent.redeem("notes", token)
    with raising(gateway.Fenced):
        task.save(1)
    assert agent.prune("notes", [second]).pruned == [second]
    with raising(gateway.Gone):
        agent.inspect("notes", second)

    operator.publish({"crm://7": "4"})
    with raising(gateway.Denied, "resource_changed"):
        agent.resume("notes")
    task = agent.open("notes", {}, acknowledge=["crm://7"])
    assert (task.origin, task.acknowledged[0].current_version) == ("resumed", "4")
    assert task.complete().status == "completed"
    assert {"save", "release", "prune"} <= {event.type for event in operator.timeline("notes", looks=True)}


def approve_and_pay(agent, approver, operator, bank):
    agent.start("claim", 1, record={"objective": "Pay", "next_actions": [PAY, REFUSED]})
    pay, refused = (pending.digest for pending in approver.view("claim").pending_actions)
    assert approver.objective("claim") == "Pay"
    approver.reject("claim", refused, note="Too much.")
    approver.withdraw("claim", approver.approve("claim", pay).approval_id)
    with raising(gateway.Denied, "approval_required"):
        agent.resume("claim")
    approver.approve("claim", pay, expires_in=600, note="Checked.")
    task = agent.resume("claim")
    assert task.rejections[0].note == "Too much."

    def send(effect):
        grant = bank.verify(effect.grant, scope="payments:write", action="payments.send", arguments=effect.arguments)
        assert grant.idempotency_key == effect.idempotency_key
        return "receipt"

    assert task.effect("pay", PAY, run=send) == task.effect("pay", PAY, run=lambda _: "again") == "receipt"
    with raising(gateway.EffectMismatch):
        task.start_effect("pay", LOOK)
    for key in ("settled", "reconciled", "left"):
        assert task.start_effect(key, LOOK).status == "started"
    assert task.settle_effect("settled", "done", 1).result == 1
    assert task.effect("reconciled", LOOK, run=lambda _: "again", reconcile=lambda _: "found") == "found"
    with raising(gateway.EffectUnknown):
        task.start_effect("left", LOOK)
    assert operator.settle_effect("claim", "left", "failed").status == "failed"
    statuses = {effect.key: effect.status for effect in agent.list_effects("claim")}
    assert statuses == {"pay": "done", "settled": "done", "reconciled": "done", "left": "failed"}

    grant = task.renew_grant()
    assert agent.introspect(grant).active
    assert bank.verify(grant, scope=[]).task == "claim"
    assert operator.pause("claim").status == "paused"
    with raising(InvalidGrant):
        bank.verify(grant, scope=[])


def steer(agent, operator):
    task = agent.open("steered", {"step": 1})
    first = task.checkpoint_id
    task.save({"step": 2})
    operator.pause("steered")
    assert operator.continue_("steered").status == "active"
    assert operator.rewind("steered", first, note="Again.").checkpoint_id == first
    assert agent.resume("steered").instruction == "Again."
    assert agent.fork("steered", "fork", history=True).task_id == "fork"
    assert agent.complete("fork").status == "completed"
    agent.delete("fork")
    assert operator.set_scopes("steered", ["claims:read"]).scopes == ["claims:read"]
    assert operator.handoff("steered", "successor").owner.subject == "successor"
    assert operator.terminate("steered").status == "terminated"
    assert operator.set_retention("steered", legal_hold=True).legal_hold
    with raising(gateway.Conflict):
        operator.erase("steered")
    operator.set_retention("steered", legal_hold=False)
    operator.erase("steered")
    for name in ("steered", "fork"):
        with raising(gateway.NotFound):
            operator.view(name)

    revocation = operator.revoke("agent")
    assert [entry.revocation_id for entry in operator.list_revocations()] == [revocation.revocation_id]
    with raising(gateway.Denied, "identity_revoked"):
        agent.start("new", 1)
    operator.reinstate(revocation.revocation_id)
    assert agent.start("new", 1).epoch == 1


def use_every_method(agent, url, tokens):
    approver, operator, auditor = (agent.acting_as(tokens[role]) for role in ("approver", "operator", "auditor"))
    with raising(gateway.RollbackDetected):
        agent.resume("backed-up")
    assert operator.acknowledge_restore(note="The disk failed.").generation == 2
    save_and_read(agent, operator)
    with GrantVerifier(url, identity=tokens["auditor"]) as bank:
        approve_and_pay(agent, approver, operator, bank)
    steer(agent, operator)
    with raising(gateway.Unauthenticated):
        agent.acting_as("a.b.c").view("claim")
    assert "head" in json.loads(auditor.export()[0])
    agent.close()


def paying_graph(client, payments, calls=(("call_1", 1200),), *, direct=False):
    @tool
    def send_payment(amount: int) -> str:
        """Pay out a claim."""
        payments.append((amount, current_effect().idempotency_key))
        return f"Paid {amount}."

    def ask(_):
        made = [{"name": "send_payment", "args": {"amount": amount}, "id": call_id} for call_id, amount in calls]
        return {"messages": [AIMessage("", tool_calls=made)]}

    def pay_in_code(_):
        return {"messages": [AIMessage(pay.invoke({"amount": amount})) for _, amount in calls]}

    saver = GatewaySaver(client, strict=True)
    pay = saver.guard(send_payment, action="payments.send")
    builder = StateGraph(MessagesState).add_node("ask", ask)
    builder.add_node("tools", pay_in_code if direct else ToolNode([pay]))
    return builder.add_edge(START, "ask").add_edge("ask", "tools").compile(checkpointer=saver)


def thread(name):
    return {"configurable": {"thread_id": name}}


def pay_with_langgraph(url, tokens):
    """Leaves the thread `waiting` at its pause for approval."""
    payments = []
    with gateway.Client(url, tokens["agent"]) as client:
        graph = paying_graph(client, payments)
        graph.invoke({"messages": [("user", "Settle it.")]}, thread("waiting"))
        request = graph.invoke({"messages": [("user", "Settle it.")]}, thread("paid"))["__interrupt__"][0].value
        assert (request["reason"], payments) == ("approval_required", [])
        before_paying = graph.get_state(thread("paid")).config
        client.acting_as(tokens["approver"]).approve(request["task_id"], request["digest"])
    with gateway.Client(url, tokens["agent"]) as client:
        graph = paying_graph(client, payments)
        assert graph.invoke(Command(resume=True), thread("paid"))["messages"][-1].content == "Paid 1200."
        assert graph.invoke(None, before_paying)["messages"][-1].content == "Paid 1200."
    return payments


def pay_half(url, tokens):
    """Leaves each thread interrupted in a step that has made the first of its two payments."""
    payments = []
    with gateway.Client(url, tokens["agent"]) as client:
        for name in HALF_PAID:
            graph = paying_graph(client, payments, TWO_CALLS, direct=name == "in-code")
            request = graph.invoke({"messages": [("user", "Settle it.")]}, thread(name))["__interrupt__"][0].value
            client.acting_as(tokens["approver"]).approve(name, request["digest"])
            assert "__interrupt__" in graph.invoke(Command(resume=True), thread(name))
    assert [amount for amount, _ in payments] == [10] * len(HALF_PAID)


def main(url, tokens):
    use_every_method(Watched(gateway.Client(url, tokens["blocking"]["agent"])), url, tokens["blocking"])
    with asyncio.Runner() as runner:
        use_every_method(Watched(gateway.AsyncClient(url, tokens["async"]["agent"]), runner), url, tokens["async"])
    payments = pay_with_langgraph(url, tokens["langgraph"])
    pay_half(url, tokens["langgraph"])
    files = [module.__file__ for name, module in sys.modules.items() if name.partition(".")[0] == "gateway"]
    sees_service = importlib.util.find_spec("gateway.service") is not None
    return {"called": sorted(called), "payments": payments, "files": files, "sees_service": sees_service}


if __name__ == "__main__":
    print(json.dumps(main(**json.load(sys.stdin))))
