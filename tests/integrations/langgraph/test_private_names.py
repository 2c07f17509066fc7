"""What the integration knows of LangGraph's internals is true of the installed version, and is kept in one module."""

import copy
import re
from pathlib import Path

import pytest
from langgraph._internal import _constants
from langgraph.channels import delta
from langgraph.graph import MessagesState
from langgraph.pregel import _loop, main
from langgraph.runtime import Runtime

from gateway import Denied
from gateway.integrations.langgraph import _private
from tests.integrations.langgraph.support import THREAD, ask, chain, on


def test_the_names_are_langgraphs():
    assert (_private.DURABILITY, _private.READ, _private.SCRATCHPAD, _private.TASK_ID) == (
        _constants.CONFIG_KEY_DURABILITY,
        _constants.CONFIG_KEY_READ,
        _constants.CONFIG_KEY_SCRATCHPAD,
        _constants.CONFIG_KEY_TASK_ID,
    )
    assert _private.RESUMING == _constants.CONFIG_KEY_RESUMING
    assert {_constants.CONFIG_KEY_CHECKPOINTER, _constants.CONFIG_KEY_STRICT_RESUME} == _private.SET_BY_CALLERS
    assert (_private.NULL_TASK_ID, _private.ERROR_HANDLED) == (_constants.NULL_TASK_ID, _constants.ERROR_SOURCE_NODE)
    assert (_loop.__name__, main.__name__) == (_private.LOOP_MODULE, _private.GRAPH_MODULE)
    assert hasattr(delta, _private.DELTA_SNAPSHOT)


def test_no_other_module_spells_one():
    others = [file for file in Path(_private.__file__).parent.glob("*.py") if file.name != "_private.py"]

    assert [file.name for file in others if re.search(r"__pregel|langgraph[\w.]*\._internal", file.read_text())] == []


def test_a_node_is_seen_as_it_runs(saver):
    seen = []

    def node(state, config):
        tasks = _private.tasks_around(config["configurable"]["checkpoint_ns"])
        seen.extend([_private.messages(config) == state["messages"], config["configurable"][_private.TASK_ID] in tasks])
        seen.extend([len(tasks), _private.is_run(config), _private.saves_only_at_exit(config)])

    chain(saver, MessagesState, outer=chain(None, MessagesState, a=node)).invoke(ask(), THREAD, durability="exit")

    assert seen == [True, True, 2, True, True]


@pytest.mark.parametrize("extra", [{"__pregel_strict_resume": True}, {"__pregel_runtime": Runtime()}], ids=list)
def test_a_look_takes_no_lease_and_leaves_the_config_alone(gateway, saver, client, driven, extra):
    graph, config = driven(chain(saver)), on(**extra)
    graph.invoke({"log": []}, THREAD)
    before = copy.copy(config["configurable"])

    assert graph.get_state(config).values == {"log": ["a", "b"]}
    assert len(list(graph.get_state_history(config))) == 4
    assert (client.view("t").epoch, config["configurable"]) == (1, before)

    graph.update_state(config, {"log": ["c"]})
    gateway.operator().pause("t")
    with pytest.raises(Denied, match="task_paused"):
        graph.invoke(None, config)


def test_a_node_may_look_at_another_thread_with_its_own_config(saver, client):
    def node(state, config):
        return other.get_state(
            {"configurable": config["configurable"] | on("other", checkpoint_ns="")["configurable"]}
        ).values

    other = chain(saver)
    other.invoke({"log": []}, on("other"))

    assert chain(saver, a=node).invoke({"log": []}, THREAD) == {"log": ["a", "b"]}
    assert client.view("other").epoch == 1
