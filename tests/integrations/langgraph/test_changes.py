"""A step handles, sends and stores only what changed, and misses no change."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from random import Random

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import MessagesState

from gateway.integrations.langgraph import _memo
from gateway.local import LocalGateway
from tests.integrations.langgraph.support import THREAD, call, chain


@dataclass
class Draft:
    text: str


def rename(members, old, new):
    members[new] = members.pop(old)


EDITS = {
    "content": lambda m: setattr(m[0], "content", "edited"),
    "a nested argument": lambda m: m[0].tool_calls[0]["args"].update(amount=2),
    "1 to True": lambda m: m[0].tool_calls[0]["args"].update(amount=True),
    "a key's name": lambda m: rename(m[0].response_metadata, "last", "renamed"),
    "key order": lambda m: rename(m[0].response_metadata, "first", "first"),
    "an empty dict filled": lambda m: m[0].additional_kwargs.update(seen=1),
    "a list emptied": lambda m: m[0].tool_calls.clear(),
    "an item moved next door": lambda m: m[0].response_metadata["first"].append(m[0].response_metadata["last"].pop()),
    "an extra field": lambda m: setattr(m[0], "extra", 1),
    "inside a dataclass": lambda m: setattr(m[1].additional_kwargs["draft"], "text", "edited"),
    "the list's order": lambda m: m.reverse(),
}


def test_every_edit_in_place_of_an_old_message_is_saved(saver):
    def first(state):
        metadata = {"first": [1], "last": [1, 1]}
        calls = AIMessage("a", tool_calls=[call(amount=1)], response_metadata=metadata)
        return {"messages": [calls, AIMessage("b", additional_kwargs={"draft": Draft("text")})]}

    def editing(edit):
        def node(state):
            edit(state["messages"])
            expected.append(repr(state["messages"]))

        return node

    order = ["an item moved next door", "key order", "1 to True"]
    order += [name for name in EDITS if name not in order]
    expected = []
    graph = chain(saver, MessagesState, first=first, **{name: editing(EDITS[name]) for name in order})
    graph.invoke({"messages": []}, THREAD, durability="sync")

    saved = [repr(past.values["messages"]) for past in graph.get_state_history(THREAD)]
    assert saved[: len(EDITS)] == expected[::-1]
    assert len(set(saved[: len(EDITS) + 1])) == len(EDITS) + 1


def prose(number, words=800):
    random = Random(number)
    return " ".join("".join(random.choices("etaoinshrdlu", k=5)) for _ in range(words))


@pytest.fixture
def talk(saver):
    def speak(state):
        return {"messages": [AIMessage(prose(len(state["messages"])), id=str(len(state["messages"])))]}

    return chain(saver, MessagesState, **dict.fromkeys("abcdefgh", speak))


def test_an_unchanged_message_is_encoded_once_a_run(talk, monkeypatch):
    encoded, encode = [], _memo.encode
    monkeypatch.setattr(_memo, "encode", lambda message: encoded.append(message.id) or encode(message))
    talk.invoke({"messages": []}, THREAD)

    assert encoded == list("01234567")


def test_a_later_turn_sends_only_its_own_messages_even_after_trimming(talk, monkeypatch):
    talk.invoke({"messages": []}, THREAD)
    sent, send = [], LocalGateway.call
    monkeypatch.setattr(LocalGateway, "call", lambda *given: sent.append(json.dumps(given[1].fields)) or send(*given))

    talk.invoke({"messages": [RemoveMessage(id="0"), ("user", "more")]}, THREAD)

    assert [number for number in range(8) if prose(number) in "".join(sent)] == []
    assert "".join(sent).count(prose(9)) == 2  # as a write, and in the state


def test_a_message_is_stored_once_for_its_write_and_every_state(gateway, talk):
    def large_chunks():
        (database,) = (gateway.folder / "data").glob("*.db")
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT count(*) FROM chunks WHERE length(data) > 1500").fetchone()[0]

    talk.invoke({"messages": []}, THREAD)
    before = large_chunks()
    talk.invoke({"messages": []}, THREAD)

    assert large_chunks() - before == 8
