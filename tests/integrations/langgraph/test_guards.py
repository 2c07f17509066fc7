"""Guards fit the many shapes of a LangChain tool, and tools without one are noticed."""

import threading
import warnings
from decimal import Decimal
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, tool
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, Field, SecretStr, field_validator

from gateway import ConfigurationError, Denied, EffectFailed, EffectUnknown
from gateway.integrations.langgraph import GatewaySaver, UnguardedToolWarning, current_effect
from tests.integrations.langgraph.support import THREAD, agent, ask, call, chain, tool_results


@tool("look")
def with_plumbing(claim: str, runtime: ToolRuntime, config: RunnableConfig, id: Annotated[str, InjectedToolCallId]):
    """Look."""
    assert (runtime.tool_call_id, config["configurable"]["thread_id"]) == (id, "t")
    return f"saw {claim}"


@tool("look", response_format="content_and_artifact")
def with_artifact(claim: str):
    """Look."""
    return f"saw {claim}", {"total": Decimal("1.10")}


@tool("look")
def with_command(claim: str, runtime: ToolRuntime):
    """Look."""
    return Command(update={"messages": [ToolMessage(f"saw {claim}", tool_call_id=runtime.tool_call_id)]})


class Subclassed(BaseTool):
    name: str = "look"
    description: str = "Look."

    def _run(self, claim: str, run_manager=None):
        assert run_manager is not None
        return f"saw {claim}"


def look(claim: str):
    """Look."""
    return f"saw {claim}"


SHAPES = {
    "plumbing": with_plumbing,
    "artifact": with_artifact,
    "command": with_command,
    "subclass": Subclassed(),
    "function": look,
    "json schema": StructuredTool.from_function(
        look, args_schema={"type": "object", "properties": {"claim": {"type": "string"}}}
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tool_of_any_shape_runs_once_and_its_result_is_replayed_to_the_new_call(saver, client, driven, shape):
    guarded = saver.guard(SHAPES[shape], action="claims.look", key=lambda arguments: arguments["claim"])
    graph = driven(agent(saver, [guarded], [call("a", "look", claim="7")], [call("b", "look", claim="7")]))
    graph.invoke(ask(), THREAD)

    first, second = (message for message in graph.invoke(ask(), THREAD)["messages"] if message.type == "tool")

    assert [(m.content, m.tool_call_id) for m in (first, second)] == [("saw 7", "a"), ("saw 7", "b")]
    assert first.artifact == second.artifact
    assert [effect.action["arguments"] for effect in client.list_effects("t")] == [{"claim": "7"}]


def test_a_tool_of_one_string_is_gated_on_that_string(saver, client):
    guarded = saver.guard(Tool("look", look, "Look."), action="claims.look")

    assert chain(saver, a=lambda state: {"log": [guarded.invoke("7")]}).invoke({"log": []}, THREAD) == {
        "log": ["saw 7"]
    }
    assert list(client.list_effects("t")[0].action["arguments"].values()) == ["7"]


def test_approvers_see_the_arguments_as_validation_leaves_them(saver):
    class Payee(BaseModel):
        account: str = Field(exclude=True)

    class Payment(BaseModel):
        amount: int
        payee: Payee
        currency: str = "EUR"
        in_cents = field_validator("amount")(lambda amount: amount * 100)

    pay = StructuredTool(name="pay", description="Pay.", args_schema=Payment, func=lambda **arguments: "paid")
    graph = agent(saver, [saver.guard(pay, action="payments.send")], [call(amount="5", payee={"account": "A-1"})])

    (stop,) = graph.invoke(ask(), THREAD)["__interrupt__"]

    assert stop.value["action"]["arguments"] == {"amount": 500, "payee": {"account": "A-1"}, "currency": "EUR"}


def test_the_model_is_told_of_invalid_arguments_and_of_a_secret_among_them(saver, client):
    def log_in(phrase: SecretStr):
        """Log in."""
        raise AssertionError("ran")

    calls = [call("a", "log_in"), call("b", "log_in", phrase="open sesame")]
    invalid, secret = tool_results(agent(saver, [saver.guard(log_in, action="claims.in")], calls).invoke(ask(), THREAD))

    assert ("phrase" in invalid, "redacted_argument" in secret) == (True, True)
    assert client.list_effects("t") == []


def test_an_action_that_policy_does_not_list_stops_the_run(saver, bank):
    with pytest.raises(Denied, match="action_unlisted"):
        agent(saver, [saver.guard(bank.pay, action="wires.send")], [call(amount=1)]).invoke(ask(), THREAD)
    assert bank.paid == []


def test_a_halt_stops_the_run_at_the_call_and_it_goes_on_from_there(gateway, saver, bank):
    graph = agent(saver, [saver.guard(bank.pay, action="claims.note")], [call(amount=1)])
    halt = gateway.operator().halt(actions="claims.*")
    with pytest.raises(Denied, match="halted"):
        graph.invoke(ask(), THREAD)
    assert bank.paid == []
    gateway.operator().lift_halt(halt.halt_id)
    graph.invoke(None, THREAD)
    assert len(bank.paid) == 1


def test_a_guarded_tool_does_not_run_without_the_saver(bank, pay):
    with pytest.raises(ConfigurationError, match="checkpointer=saver"):
        agent(None, [pay], [call(amount=1)]).invoke(ask())
    with pytest.raises(ConfigurationError, match="checkpointer=saver"):
        pay.invoke({"amount": 1})
    with pytest.raises(ConfigurationError, match="no effect is under way"):
        current_effect()
    assert bank.paid == []


def test_an_effect_starts_only_once_the_call_that_asks_for_it_is_saved(client, bank, driven):
    class Slow(GatewaySaver):
        def put(self, *given):
            threading.Event().wait(0.05)
            return super().put(*given)

    saver, saved = Slow(client), []
    bank.afterwards = lambda: saved.append(client.inspect("t").state["messages"][-1]["tool_calls"][0]["id"])
    driven(agent(saver, [saver.guard(bank.pay, action="claims.note")], [call("a", amount=1)])).invoke(ask(), THREAD)

    assert saved == ["a"]


def fail_once(bank, error):
    def fail():
        bank.afterwards = lambda: None
        raise error

    bank.afterwards = fail


def test_a_tool_that_says_it_failed_tells_the_model_and_may_run_again(saver, client, bank, driven):
    graph = driven(agent(saver, [saver.guard(bank.pay, action="claims.note")], *[[call(amount=1)]] * 2))
    fail_once(bank, EffectFailed("the account is closed"))
    graph.invoke(ask(), THREAD)

    failed, retried = tool_results(graph.invoke(ask(), THREAD))

    assert ("the account is closed" in failed, retried) == (True, "paid 1")
    assert bank.effects[0].idempotency_key == bank.effects[1].idempotency_key


@pytest.mark.parametrize(("found", "result", "runs"), [("it went through", "it went through", 1), (None, "paid 1", 2)])
def test_after_a_crash_reconcile_decides_whether_the_tool_runs_again(saver, bank, found, result, runs):
    asked = []

    def graph(**options):
        return agent(saver, [saver.guard(bank.pay, action="claims.note", **options)], [call(amount=1)])

    fail_once(bank, TimeoutError())
    with pytest.raises(TimeoutError):
        graph().invoke(ask(), THREAD)
    with pytest.raises(EffectUnknown):
        graph().invoke(None, THREAD)

    output = graph(reconcile=lambda effect: asked.append(effect.idempotency_key) or found).invoke(None, THREAD)

    assert (tool_results(output), len(bank.paid)) == ([result], runs)
    assert asked == [bank.effects[0].idempotency_key]


def test_a_result_too_large_to_record_is_still_returned_and_not_repeated(saver, monkeypatch):
    monkeypatch.setattr("gateway.model.limits.RESULT_BYTES", 2**20)

    def export():
        """Export."""
        return "row " * 300_000

    guarded = saver.guard(export, action="claims.export")
    graph = chain(saver, a=lambda state: {"log": [guarded.invoke({})[:10], guarded.invoke({})]})

    first, second = graph.invoke({"log": []}, THREAD)["log"]

    assert (first, "carried out earlier" in second) == ("row row ro", True)


def test_a_tool_without_a_guard_gets_one_warning(saver, driven):
    graph = driven(agent(saver, [look], *[[call(name="look", claim="7")]] * 2))

    with pytest.warns(UnguardedToolWarning, match="'look'") as heard:
        results = [tool_results(graph.invoke(ask(), THREAD)) for _ in range(2)][-1]

    assert (results, len(heard)) == (["saw 7"] * 2, 1)


def test_strict_mode_refuses_a_tool_without_a_guard_even_under_a_guarded_tools_name(client, bank, driven):
    saver = GatewaySaver(client, strict=True)
    guarded = saver.guard(bank.pay, action="claims.note")

    with pytest.raises(Denied, match="tool_unguarded"):
        driven(agent(saver, [bank.pay], [call(amount=1)])).invoke(ask(), THREAD)
    assert bank.paid == []
    assert tool_results(driven(agent(saver, [guarded])).invoke(None, THREAD)) == ["paid 1"]


@pytest.mark.parametrize("with_saver", [True, False])
def test_exempt_tools_and_other_graphs_are_left_in_peace(client, with_saver):
    saver = GatewaySaver(client, strict=True, unguarded=["look"] if with_saver else [])
    graph = agent(saver if with_saver else None, [look], [call(name="look", claim="7")])

    with warnings.catch_warnings(action="error", category=UnguardedToolWarning):
        assert tool_results(graph.invoke(ask(), THREAD)) == ["saw 7"]


def test_mistakes_in_setting_up_are_named(saver, client, bank, pay):
    for mistake, remedy in (
        (lambda: GatewaySaver("http://127.0.0.1"), "takes a client"),
        (lambda: GatewaySaver(client, unguarded="look"), "list of tool names"),
        (lambda: saver.guard(bank.pay, action="send money"), "payments.send"),
        (lambda: saver.guard(bank.pay, action="a", key="invoice"), "take functions"),
        (lambda: saver.guard(pay, action="a"), "has a guard already"),
        (lambda: saver.middleware({"pay": "a"}, key={"pya": str}), "pya"),
    ):
        with pytest.raises(ConfigurationError, match=remedy):
            mistake()
