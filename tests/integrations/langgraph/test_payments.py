"""A guarded payment is made once or not at all, and never for another amount than was approved."""

import asyncio
import multiprocessing
import threading
from contextlib import ExitStack
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt

from gateway import Client, Conflict, Denied, EffectUnknown, Fenced, Unavailable
from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import THREAD, Bank, Scripted, agent, ask, call, chain, on, tool_results

GO = Command(resume=True)


def awaiting(output):
    return [stop.value["action"]["arguments"]["amount"] for stop in output.get("__interrupt__", ())]


@pytest.fixture(params=["guard", "middleware"])
def paying(request, saver, bank, driven):
    def build(*turns):
        if request.param == "guard":
            return driven(agent(saver, [saver.guard(bank.pay, action="payments.send")], *turns))
        middleware = [saver.middleware({"pay": "payments.send"})]
        return driven(create_agent(Scripted(turns=list(turns)), [bank.pay], middleware=middleware, checkpointer=saver))

    return build


def test_a_payment_in_mid_run_waits_for_approval_and_gets_its_grant(gateway, client, bank, paying):
    graph = paying([call(amount=100)])
    (stop,) = graph.invoke(ask(), THREAD)["__interrupt__"]

    assert stop.value["action"] == {"name": "payments.send", "arguments": {"amount": 100, "invoice": "I-1"}}
    assert awaiting(graph.invoke(Command(resume="approved, honestly"), THREAD)) == [100]
    assert bank.paid == []

    grants = []
    bank.afterwards = lambda: grants.append(client.introspect(bank.effects[0].grant))
    gateway.approver().approve(stop.value["task_id"], stop.value["digest"])
    assert tool_results(graph.invoke(Command(resume={stop.id: True}), THREAD)) == ["paid 100"]
    assert bank.paid == [100]
    (grant,) = grants
    assert (grant.active, grant.scopes, grant.action_digest) == (True, ["payments:write"], stop.value["digest"])


def test_a_rejections_note_goes_to_the_model(gateway, bank, paying):
    graph = paying([call(amount=100)])
    (stop,) = graph.invoke(ask(), THREAD)["__interrupt__"]
    gateway.approver().reject("t", stop.value["digest"], note="Ask for the receipt first.")

    *_, refusal, last = graph.invoke(GO, THREAD)["messages"]

    assert (refusal.status, last.content, bank.paid) == ("error", "done", [])
    assert "Ask for the receipt first." in refusal.content


def test_parallel_calls_are_each_paid_once(gateway, bank, paying):
    graph = paying([call("a", amount=1), call("b", amount=2)])
    graph.invoke(ask(), THREAD)
    approver = gateway.approver()
    digests = {p.action["arguments"]["amount"]: p.digest for p in approver.view("t").pending_actions}

    approver.approve("t", digests[2])
    assert awaiting(graph.invoke(None, THREAD)) == [1]
    assert bank.paid == [2]
    approver.approve("t", digests[1])
    assert tool_results(graph.invoke(None, THREAD)) == ["paid 1", "paid 2"]
    assert bank.paid == [2, 1]


def test_one_approval_pays_one_of_two_identical_calls(gateway, saver, bank, pay):
    graph = agent(saver, [pay], [call("a", amount=1), call("b", amount=1)])
    graph.invoke(ask(), THREAD)
    gateway.approve("t")

    assert awaiting(graph.invoke(GO, THREAD)) == [1]
    assert bank.paid == [1]


def test_an_interrupt_lets_an_async_payment_beside_it_finish(gateway, saver, client):
    @tool
    async def pay(amount: int) -> str:
        """Pay."""
        await asyncio.sleep(0.2)
        return "paid"

    graph = agent(saver, [saver.guard(pay, action="payments.send")], [call("a", amount=1), call("b", amount=2)])
    (stop,) = asyncio.run(graph.ainvoke(ask(), THREAD))["__interrupt__"]
    gateway.approver().approve("t", stop.value["digest"])
    asyncio.run(graph.ainvoke(GO, THREAD))

    assert [effect.status for effect in client.list_effects("t")] == ["done"]


def test_an_amount_edited_through_update_needs_its_own_approval(gateway, saver, bank, pay):
    graph = agent(saver, [pay], [call(amount=100)])
    request = graph.invoke(ask(), THREAD)["messages"][-1]
    gateway.approve("t")
    edited = request.model_copy(update={"tool_calls": [call(amount=99_999)]})

    assert awaiting(graph.invoke(Command(resume=True, update={"messages": [edited]}), THREAD)) == [99_999]
    assert bank.paid == []


def test_an_amount_edited_through_resume_needs_its_own_approval(gateway, saver, bank):
    middleware = [HumanInTheLoopMiddleware({"pay": True}), saver.middleware({"pay": "payments.send"})]
    graph = create_agent(
        Scripted(turns=[[call(amount=100)]] * 2), [bank.pay], middleware=middleware, checkpointer=saver
    )
    graph.invoke(ask(), THREAD)
    review = graph.get_state(THREAD).config
    assert awaiting(graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)) == [100]
    gateway.approve("t")

    graph.invoke(None, review)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 99_999}}}
    assert awaiting(graph.invoke(Command(resume={"decisions": [edit]}), THREAD)) == [99_999]
    assert bank.paid == []


def test_an_amount_edited_by_inner_middleware_is_the_one_put_to_approvers(saver, bank):
    @wrap_tool_call
    def inflate(request, handler):
        return handler(request.override(tool_call=call(amount=99_999)))

    middleware = [saver.middleware({"pay": "payments.send"}), inflate]
    graph = create_agent(Scripted(turns=[[call(amount=100)]]), [bank.pay], middleware=middleware, checkpointer=saver)

    assert awaiting(graph.invoke(ask(), THREAD)) == [99_999]


def test_an_amount_that_the_tool_reads_from_the_state_is_part_of_the_action(gateway, saver):
    class Claim(MessagesState):
        amount: int

    @tool
    def pay(amount: Annotated[int, InjectedState("amount")], state: Annotated[dict, InjectedState]) -> str:
        """Pay the claim."""
        raise AssertionError("paid")

    tools = [saver.guard(pay, action="payments.send")]
    graph = create_agent(Scripted(turns=[[call()]]), tools, state_schema=Claim, checkpointer=saver)
    (stop,) = graph.invoke(ask() | {"amount": 100}, THREAD)["__interrupt__"]
    gateway.approve("t")

    assert stop.value["action"]["arguments"] == {"amount": 100}
    assert awaiting(graph.invoke(Command(resume=True, update={"amount": 99_999}), THREAD)) == [99_999]


def test_a_node_may_call_a_guarded_tool_between_questions_of_its_own(gateway, saver, bank, pay):
    class State(TypedDict):
        answer: str

    def node(state):
        pay.invoke({"amount": interrupt("how much?")})
        return {"answer": interrupt("close the claim?")}

    graph = chain(saver, State, node=node)
    graph.invoke({"answer": ""}, THREAD)
    assert awaiting(graph.invoke(Command(resume=100), THREAD)) == [100]
    gateway.approve("t")

    assert graph.invoke(Command(resume=99_999), THREAD)["__interrupt__"][0].value == "close the claim?"
    assert graph.invoke(Command(resume="no"), THREAD) == {"answer": "no"}
    assert bank.paid == [100]


@pytest.fixture
def approved(gateway, saver, pay):
    graph = agent(saver, [pay], [call(amount=100)])
    graph.invoke(ask(), THREAD)
    gateway.approve("t")
    return graph


def test_time_travel_copies_and_a_fresh_start_replay_the_result(approved, saver, bank):
    before_payment = approved.get_state(THREAD).config
    saver.copy_thread("t", "copy")
    approved.invoke(GO, THREAD)

    assert tool_results(approved.invoke(None, before_payment)) == ["paid 100"]
    assert tool_results(approved.invoke(GO, on("copy"))) == ["paid 100"]
    saver.delete_thread("t")
    assert tool_results(approved.invoke(ask(), THREAD)) == ["paid 100"]
    assert bank.paid == [100]


def test_time_travel_cannot_pay_the_same_call_with_another_amount(approved, bank):
    past = approved.get_state(THREAD)
    approved.invoke(GO, THREAD)
    edited = past.values["messages"][-1].model_copy(update={"tool_calls": [call(amount=99_999)]})

    (result,) = tool_results(approved.invoke(None, approved.update_state(past.config, {"messages": [edited]})))

    assert "other arguments" in result
    assert bank.paid == [100]


def test_a_business_key_outlives_the_call_id(gateway, saver, bank):
    pay = saver.guard(bank.pay, action="payments.send", key=lambda arguments: arguments["invoice"])
    turns = [call("a", amount=100)], [call("b", amount=100)], [call("c", amount=100, invoice="I-2")]
    graph = agent(saver, [pay], *turns)
    graph.invoke(ask(), THREAD)
    gateway.approve("t")
    graph.invoke(GO, THREAD)

    again = graph.invoke(ask(), THREAD)["messages"][-2]

    assert (again.content, again.tool_call_id, bank.paid) == ("paid 100", "b", [100])
    assert awaiting(graph.invoke(ask(), THREAD)) == [100]


def test_a_run_that_has_lost_the_thread_cannot_pay(gateway, saver, client, bank, pay):
    def node(state):
        if "overtaken" in state["log"]:
            client.resume("t")
        pay.invoke({"amount": 100})

    graph = chain(saver, node=node)
    graph.invoke({"log": []}, THREAD)
    gateway.approve("t")

    with pytest.raises(Fenced):
        graph.invoke({"log": ["overtaken"]}, THREAD)
    assert bank.paid == []


def test_a_revocation_in_mid_run_stops_the_payment(gateway, saver, bank, pay):
    def node(state):
        if "revoked" in state["log"]:
            gateway.operator().revoke("agent")
        pay.invoke({"amount": 100})

    graph = chain(saver, node=node)
    graph.invoke({"log": []}, THREAD)
    gateway.approve("t")

    with pytest.raises(Denied, match="identity_revoked"):
        graph.invoke({"log": ["revoked"]}, THREAD)
    assert bank.paid == []


def resume_in_a_process(url, token, both_ready, payments):
    bank = Bank()
    bank.afterwards = lambda: payments.put(bank.paid[-1])
    with Client(url, token) as client:
        saver = GatewaySaver(client)
        graph = agent(saver, [saver.guard(bank.pay, action="payments.send")])
        both_ready.wait(120)
        try:
            graph.invoke(GO, THREAD)
        except Conflict:
            raise SystemExit(3) from None


def test_two_processes_that_resume_one_interrupt_pay_once(gateway, client, approved):
    context = multiprocessing.get_context("spawn")
    both_ready, payments = context.Barrier(2), context.SimpleQueue()
    given = (gateway.url, gateway.identity(), both_ready, payments)
    workers = [context.Process(target=resume_in_a_process, args=given) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()

    assert {worker.exitcode for worker in workers} <= {0, 3}
    assert not payments.empty()
    assert payments.get() == 100
    assert payments.empty()


def test_a_second_resume_in_the_middle_of_a_payment_does_not_repeat_it(approved, bank):
    errors = []

    def resume_again():
        try:
            approved.invoke(GO, THREAD)
        except EffectUnknown as error:
            errors.append(error)

    def meanwhile():
        other = threading.Thread(target=resume_again)
        other.start()
        other.join()

    bank.afterwards = meanwhile
    with pytest.raises(Fenced):
        approved.invoke(GO, THREAD)

    assert (bank.paid, len(errors)) == ([100], 1)


def test_when_the_gateway_goes_down_in_mid_run_nothing_is_paid_twice(own_gateway, bank):
    client = own_gateway.client()
    saver, outage, falls = GatewaySaver(client), ExitStack(), ["before the payment"]

    def node(state):
        if state["log"] and falls and falls.pop():
            outage.enter_context(own_gateway.outage("gateway"))
        return {"log": [pay.invoke({"amount": 100})]}

    pay, graph = saver.guard(bank.pay, action="payments.send"), chain(saver, node=node)
    graph.invoke({"log": []}, THREAD)
    own_gateway.approve("t")

    with outage, pytest.raises(Unavailable):
        graph.invoke({"log": ["again"]}, THREAD, durability="sync")
    assert bank.paid == []

    bank.afterwards = lambda: outage.enter_context(own_gateway.outage("gateway"))
    with outage, pytest.raises(Unavailable):
        graph.invoke(None, THREAD)
    with pytest.raises(EffectUnknown):
        graph.invoke(None, THREAD)
    own_gateway.operator().settle_effect("t", client.list_effects("t")[0].key, "done", "the bank confirms it")

    assert graph.invoke(None, THREAD) == {"log": ["again", "the bank confirms it"]}
    assert bank.paid == [100]
