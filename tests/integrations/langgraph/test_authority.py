"""Who may run, read and tidy a thread."""

import copy
import json
import pickle

import pytest
from langgraph.types import interrupt

from gateway import Denied, Fenced, Gone, InvalidValue, NotFound, TokenFile, Unauthenticated
from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import THREAD, DeltaLog, chain, on, says


def count(gateway, kind):
    return sum(event["type"] == kind for event in gateway.events())


def before(graph, node, config=THREAD):
    return next(past.config for past in graph.get_state_history(config) if past.next == (node,))


@pytest.mark.parametrize("thread_id", ["t", 7])
def test_a_run_redeems_one_token_however_often_it_reads(gateway, saver, driven, thread_id):
    graph = driven(chain(saver, a=chain(None), b=chain(None)))
    graph.invoke({"log": []}, on(thread_id))
    graph.invoke(None, before(graph, "a", on(thread_id)))

    assert count(gateway, "release") == 1


def test_looking_is_logged_and_leaves_the_thread_with_its_worker(gateway, saver):
    def looks(state):
        graph.get_state(THREAD)
        list(graph.get_state_history(THREAD))
        return {"log": ["looked"]}

    graph = chain(saver, a=looks, b=says("b"))

    assert graph.invoke({"log": []}, THREAD, durability="sync") == {"log": ["looked", "b"]}
    assert (count(gateway, "read"), count(gateway, "release")) == (2, 0)


@pytest.mark.parametrize("thread_id", ["t", "new"])
def test_a_revoked_agent_is_denied_before_any_node_runs(gateway, saver, driven, thread_id):
    ran = []
    graph = driven(chain(saver, a=lambda state: ran.append("a")))
    graph.invoke({"log": []}, THREAD)
    gateway.operator().revoke("agent")

    with pytest.raises(Denied, match="identity_revoked"):
        graph.invoke({"log": []}, on(thread_id))
    with pytest.raises(Denied, match="identity_revoked"):
        graph.get_state(THREAD)
    assert ran == ["a"]


def test_of_two_simultaneous_messages_the_later_takes_the_thread_and_the_earlier_is_fenced(saver):
    def answer(state):
        if state["log"][-1] == "first":
            graph.invoke({"log": ["second"]}, THREAD)
        return {"log": [f"answer to {state['log'][-1]}"]}

    graph = chain(saver, answer=answer)

    with pytest.raises(Fenced):
        graph.invoke({"log": ["first"]}, THREAD, durability="sync")
    assert graph.get_state(THREAD).values == {"log": ["first", "second", "answer to second"]}


def test_an_operators_rewind_takes_effect_on_the_next_run_even_inside_a_subgraph(gateway, saver, client):
    words = iter(["wrong", "right"])
    graph = chain(saver, a=says("a"), b=chain(None, c=lambda state: {"log": [next(words)]}))
    graph.invoke({"log": []}, THREAD)
    undone, label = graph.get_state(THREAD).config, before(graph, "b")["configurable"]["checkpoint_id"]
    gateway.operator().rewind("t", client.inspect("t", label=label).checkpoint_id)

    assert graph.get_state(THREAD).next == ("b",)
    assert graph.invoke(None, THREAD) == {"log": ["a", "a", "right"]}
    assert "wrong" not in str(list(graph.get_state_history(THREAD)))
    with pytest.raises(Denied, match="checkpoint_abandoned"):
        graph.invoke(None, undone)


@pytest.fixture
def shared(gateway, client):
    tokens = {user: gateway.identity("agent", on_behalf_of=user) for user in ("alice", "bob")}
    return GatewaySaver(client, identity=lambda config: tokens[config["configurable"]["user"]]), tokens


def test_identity_may_give_a_token_file(gateway, shared, driven, tmp_path):
    saver, tokens = shared
    (tmp_path / "token").write_text(tokens["alice"])
    tokens["alice"] = TokenFile(tmp_path / "token")
    assert driven(chain(saver)).invoke({"log": []}, on(user="alice")) == {"log": ["a", "b"]}
    assert gateway.operator().view("t").owner.on_behalf_of == "alice"


def test_one_user_cannot_open_anothers_thread(shared, driven):
    saver, tokens = shared
    graph, alice, bob = driven(chain(saver)), on(user="alice"), on(user="bob")
    graph.invoke({"log": []}, alice)
    snapshot = graph.get_state(alice).config["configurable"]

    for attempt in (
        lambda: graph.invoke({"log": []}, bob),
        lambda: graph.get_state(bob),
        lambda: graph.get_state(on(**snapshot, user="bob")),
        lambda: list(graph.get_state_history(bob)),
        lambda: graph.update_state(bob, {"log": ["x"]}),
        lambda: saver.acting_as(tokens["bob"]).copy_thread("t", "mine"),
        lambda: saver.acting_as(tokens["bob"]).delete_thread("t"),
        lambda: saver.delete_thread("t"),
    ):
        with pytest.raises(Denied, match="not_owner"):
            attempt()
    assert graph.get_state(alice).values == {"log": ["a", "b"]}


def test_interleaved_streams_each_keep_their_own_user(gateway, shared):
    graph = chain(shared[0])
    streams = [graph.stream({"log": []}, on(user, user=user)) for user in ("alice", "bob")]
    list(zip(*streams, strict=True))

    owners = {task.task_id: task.owner.on_behalf_of for task in gateway.operator().list_tasks()}
    assert owners == {"alice": "alice", "bob": "bob"}


def test_langgraphs_own_follow_up_reads_keep_the_user(shared, driven):
    inner = chain(None, DeltaLog, c=says("c"), d=lambda state: interrupt("?"))
    graph, alice = driven(chain(shared[0], DeltaLog, a=says("a"), b=inner)), on(user="alice")
    graph.invoke({"log": []}, alice)

    assert graph.get_state(alice, subgraphs=True).tasks[0].state.values == {"log": ["a", "c"]}
    graph.update_state(alice, {"log": ["x"]}, as_node="b")
    assert next(iter(graph.get_state_history(alice))).values == {"log": ["a", "x"]}


def test_a_config_that_names_no_user_starts_no_run_and_a_snapshots_config_holds_no_token(shared):
    graph = chain(shared[0])
    graph.invoke({"log": []}, on(user="alice"))
    config = graph.get_state(on(user="alice")).config

    for nameless in (THREAD, config):
        with pytest.raises(Unauthenticated, match="name the caller"):
            graph.invoke(None, nameless)
    with pytest.raises(Unauthenticated):
        graph.get_state(copy.deepcopy(config))
    assert shared[1]["alice"].encode() not in pickle.dumps(config) + json.dumps(config).encode()


def test_a_pruned_or_unknown_checkpoint_id_is_an_error_and_never_an_empty_thread(saver):
    graph = chain(saver)
    graph.invoke({"log": []}, THREAD)
    pruned = before(graph, "b")
    saver.prune(["t"])

    for config, error in (
        (pruned, Gone),
        (on(checkpoint_id="typo"), NotFound),
        (on("no", checkpoint_id="x"), NotFound),
    ):
        with pytest.raises(error):
            graph.invoke({"log": []}, config)
        with pytest.raises(error):
            graph.update_state(config, {"log": ["x"]}, as_node="a")
    with pytest.raises(Gone):
        graph.get_state(pruned)
    assert [past.values for past in graph.get_state_history(THREAD)] == [{"log": ["a", "b"]}]


def test_pruning_keeps_what_a_delta_channel_is_rebuilt_from(saver):
    graph = chain(saver, DeltaLog)
    for turn in range(3):
        expected = graph.invoke({"log": [turn]}, THREAD)
    saver.prune(["t"])

    assert 1 < len(list(saver.list(THREAD))) < 12
    assert graph.get_state(THREAD).values == expected


def test_a_delta_channel_whose_past_is_gone_is_an_error(saver, client):
    graph = chain(saver, DeltaLog)
    graph.invoke({"log": []}, THREAD)
    client.prune("t", [list(client.history("t"))[1].checkpoint_id])

    with pytest.raises(Gone, match="delta channel"):
        graph.get_state(THREAD)


def test_pruning_after_an_owners_rewind_keeps_where_the_thread_now_is(saver, client):
    graph = chain(saver)
    graph.invoke({"log": []}, THREAD)
    client.rewind("t", list(client.history("t"))[1].checkpoint_id)
    saver.prune(["t"])

    assert [past.values for past in graph.get_state_history(THREAD)] == [{"log": ["a"]}]


def test_a_deleted_thread_starts_afresh_and_its_copy_lives_on(saver):
    graph = chain(saver, DeltaLog)
    graph.invoke({"log": [1]}, THREAD)
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")

    assert graph.invoke({"log": [2]}, THREAD) == {"log": [2, "a", "b"]}
    assert graph.invoke({"log": [3]}, on("copy")) == {"log": [1, "a", "b", 3, "a", "b"]}
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == {"t", "copy"}


def test_one_id_given_for_a_list_deletes_nothing(saver):
    chain(saver).invoke({"log": []}, THREAD)

    with pytest.raises(InvalidValue, match="put it in a list"):
        saver.prune("typo", strategy="delete")
    assert saver.get_tuple(THREAD) is not None
