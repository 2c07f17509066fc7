"""A guard finds its run, and waits only for saves that will come, wherever the tool is called from."""

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from gateway import Task, Unavailable
from tests.integrations.langgraph.support import THREAD, chain, on


def in_a_subgraph(saver, node):
    return chain(saver, inner=chain(None, pay=node))


def in_a_subgraph_that_saves_nothing(saver, node):
    return chain(saver, inner=chain(False, pay=node))


def in_a_subgraph_with_its_own_memory(saver, node):
    return chain(saver, inner=chain(True, pay=node))


def in_a_subgraph_of_another_durability(saver, node):
    inner = chain(None, pay=node)
    return chain(saver, inner=lambda state: inner.invoke(state, durability="sync"))


def in_a_functional_task(saver, node):
    step = task(node)
    return entrypoint(checkpointer=saver)(lambda state: step(state).result())


@pytest.mark.parametrize(
    ("build", "thread_id", "durability"),
    [
        (in_a_subgraph, "t", "async"),
        (in_a_subgraph, 7, "exit"),
        (in_a_subgraph_that_saves_nothing, "t", "async"),
        (in_a_subgraph_with_its_own_memory, 7, "async"),
        (in_a_subgraph_of_another_durability, "t", "exit"),
        (in_a_functional_task, "t", "async"),
    ],
)
def test_a_nested_payment_waits_for_approval_and_is_made_once(gateway, saver, bank, pay, build, thread_id, durability):
    graph, config = build(saver, lambda state: {"log": [pay.invoke({"amount": 100})]}), on(thread_id)
    (stop,) = graph.invoke({"log": []}, config, durability=durability)["__interrupt__"]
    gateway.approver().approve(stop.value["task_id"], stop.value["digest"])

    assert graph.invoke(Command(resume=True), config, durability=durability)["log"] == ["paid 100"]
    assert bank.paid == [100]


def test_the_answer_to_a_guard_does_not_answer_a_later_step_of_its_subgraph(gateway, saver, pay):
    inner = chain(None, pay=lambda state: {"log": [pay.invoke({"amount": 1})]}, asks=lambda state: interrupt("sure?"))
    graph = chain(saver, inner=inner)
    graph.invoke({"log": []}, THREAD)
    gateway.approve("t")

    assert graph.invoke(Command(resume=True), THREAD)["__interrupt__"][0].value == "sure?"


def test_a_node_may_run_another_thread_and_keep_its_own(saver):
    other = chain(saver)
    graph = chain(saver, a=lambda state: other.invoke({"log": []}, on("other")), b=lambda state: {"log": ["end"]})

    assert graph.invoke({"log": []}, THREAD | {"max_concurrency": 1}) == {"log": ["a", "b", "end"]}
    assert other.get_state(on("other")).values == {"log": ["a", "b"]}


def test_no_effect_starts_when_the_checkpoint_before_it_could_not_be_saved(saver, client, bank, driven, monkeypatch):
    def fail(*given, **options):
        raise Unavailable("down")

    note = saver.guard(bank.pay, action="claims.note")
    graph = driven(chain(saver, a=lambda state: {"log": [note.invoke({"amount": 1})]}))
    monkeypatch.setattr(Task, "save", fail)

    with pytest.raises(Unavailable):
        graph.invoke({"log": []}, THREAD)
    assert (bank.paid, client.list_effects("t")) == ([], [])
