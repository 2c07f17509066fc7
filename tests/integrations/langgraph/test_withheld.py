"""A thread that is run by a caller from whom policy withholds channels and fields."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel

from gateway import InvalidValue
from gateway.integrations.langgraph import GatewaySaver
from gateway.testing import TemporaryGateway
from tests.integrations.langgraph.support import THREAD, DeltaLog, chain, says
from tests.programs import program
from tests.tenants import verified_tenant

RULES = """package gateway.resume

withhold contains path if {
	"support" in input.caller.groups
	some path in {
		"state.risk", "state.customer.born", "state.log[*]", "state.messages[*].content", "state.by_id.*.born",
	}
}

withhold contains "state.log" if "blind" in input.caller.groups
"""


class Customer(BaseModel):
    name: str
    born: str


class Case(TypedDict, total=False):
    risk: dict
    customer: Customer
    by_id: dict
    log: Annotated[list, operator.add]
    messages: Annotated[list, add_messages]
    answer: str


ANN = Customer(name="Ann", born="HIDDEN-born")
INPUT = {"risk": {"score": "HIDDEN-risk"}, "customer": ANN, "log": ["HIDDEN-log"], "by_id": {7: {"born": "HIDDEN-7"}}}


@pytest.fixture(scope="module")
def deployment():
    program("opa")
    with TemporaryGateway() as running:
        running.add_policy("withholding", RULES)
        yield running


@pytest.fixture
def gateway(deployment):
    with verified_tenant(deployment) as tenant:
        yield tenant


@pytest.fixture
def support(gateway):
    return gateway.client(local=True, groups=["support"])


def everything(client):
    return "".join(each.model_dump_json() for each in client.history("t", state=True))


def renames(state):
    return {"customer": state["customer"].model_copy(update={"name": "Anne"}), "log": ["renamed"]}


def test_values_survive_reducers_a_subgraph_interrupts_and_updates(saver, support):
    class Inner(TypedDict):
        customer: Customer
        risk: dict
        answer: str

    def graph(checkpointer):
        inner = chain(
            None, Inner, first=lambda _: {"answer": interrupt("first?")}, then=lambda _: {"answer": interrupt("then?")}
        )
        return chain(
            checkpointer, Case, greet=lambda _: {"messages": [AIMessage("HIDDEN-hello")]}, inner=inner, rename=renames
        )

    graph(saver).invoke(INPUT, THREAD)
    restricted = graph(GatewaySaver(support))
    seen = [restricted.invoke(Command(resume=answer), THREAD) for answer in ("a", "b")]
    restricted.update_state(THREAD, {"answer": "edited"})
    seen += [restricted.get_state(THREAD, subgraphs=True), *restricted.get_state_history(THREAD)]
    assert "HIDDEN" not in repr(seen) + everything(support)
    values = graph(saver).get_state(THREAD).values
    assert [message.content for message in values.pop("messages")] == ["HIDDEN-hello"]
    anne = Customer(name="Anne", born="HIDDEN-born")
    assert values == INPUT | {"customer": anne, "log": ["HIDDEN-log", "renamed"], "answer": "edited"}


def test_a_run_from_the_input_checkpoint_keeps_the_input(saver, support):
    chain(saver, Case, rename=renames).invoke(INPUT, THREAD)
    restricted = chain(GatewaySaver(support), Case, rename=renames)
    *_, first = restricted.get_state_history(THREAD)
    assert "HIDDEN" not in repr(restricted.invoke(None, first.config))
    values = chain(saver, Case, rename=renames).get_state(THREAD).values
    assert (values["customer"].born, values["risk"]) == ("HIDDEN-born", INPUT["risk"])


def test_a_pending_write_keeps_the_value_for_whoever_runs_next(saver, support):
    def graph(checkpointer):
        builder = StateGraph(Case).add_node("wait", lambda _: {}).add_node(renames)
        builder.add_node("ask", lambda _: {"answer": interrupt("?")})
        builder.add_edge(START, "wait").add_edge("wait", "renames").add_edge("wait", "ask")
        return builder.compile(checkpointer=checkpointer, interrupt_before=["wait"])

    graph(saver).invoke(INPUT, THREAD)
    graph(GatewaySaver(support)).invoke(None, THREAD, durability="sync")
    assert "HIDDEN" not in everything(support)
    assert graph(saver).invoke(Command(resume="yes"), THREAD)["customer"] == Customer(name="Anne", born="HIDDEN-born")


def test_a_write_to_a_delta_channel_keeps_a_value_from_an_earlier_write(saver, support):
    chain(saver, DeltaLog, a=says("HIDDEN-a")).invoke({"log": ["HIDDEN-0"]}, THREAD)
    chain(GatewaySaver(support), DeltaLog, a=lambda state: {"log": state["log"][1:2]}).invoke({"log": []}, THREAD)
    assert "HIDDEN" not in everything(support)
    assert chain(saver, DeltaLog).get_state(THREAD).values["log"] == ["HIDDEN-0", "HIDDEN-a", "HIDDEN-a"]


def test_sends_and_overwrites_are_covered(saver, support):
    builder = StateGraph(Case).add_node("work", lambda _: {"log": Overwrite(["HIDDEN-new"])})
    builder.add_node("plan", lambda _: {}).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: [Send("work", state)])
    builder.compile(checkpointer=saver).invoke(INPUT, THREAD)
    assert "HIDDEN" not in everything(support)


def test_a_delta_channels_entries_survive_its_snapshots(saver, support):
    chain(saver, DeltaLog, a=says("HIDDEN-a")).invoke({"log": ["HIDDEN-0"]}, THREAD)
    restricted = chain(GatewaySaver(support), DeltaLog, a=says("a"))
    for _ in range(3):
        assert "HIDDEN" not in repr(restricted.invoke({"log": ["in"]}, THREAD))
    assert "HIDDEN" not in everything(support)
    assert chain(saver, DeltaLog).get_state(THREAD).values["log"] == ["HIDDEN-0", "HIDDEN-a", *["in", "a"] * 3]


def test_a_delta_channel_that_is_withheld_whole_is_refused(gateway, saver):
    chain(saver, DeltaLog).invoke({"log": ["HIDDEN"]}, THREAD)
    blind = chain(GatewaySaver(gateway.client(local=True, groups=["blind"])), DeltaLog)
    with pytest.raises(InvalidValue, match=r"state\.log\[\*\]"):
        blind.invoke({"log": []}, THREAD)
