"""Values come back exactly, secrets do not come back at all, and loading runs nothing."""

import enum
import ipaddress
import json
import re
import sys
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import MessagesState
from langgraph.types import Command, Interrupt, Overwrite, Send, interrupt
from pydantic import BaseModel, PrivateAttr, RootModel, SecretBytes, SecretStr

from gateway import Client, InvalidValue, Secrets
from gateway.integrations.langgraph import GatewaySaver
from gateway.integrations.langgraph._codec import decode, encode
from tests.integrations.langgraph.support import THREAD, call, chain, on

T = TypeVar("T")
built = []


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


@dataclass(frozen=True)
class Claim:
    amount: Decimal
    notes: list = field(default_factory=list)

    def __post_init__(self):
        built.append(self)


class Login(BaseModel):
    user: str = "bob"
    password: Any = None
    _attempts: int = PrivateAttr(0)
    _lock: Any = PrivateAttr(None)


class Box(BaseModel, Generic[T], extra="allow"):
    content: T


class Holder(TypedDict):
    value: Any


VALUES = [
    [1, 1.0, True, -0.0, 2**80, float("inf"), float("nan"), 1 + 2j, "\0", "a\ud800b", "[REDACTED:env:HOME]"],
    [(), (1, [2, (3,)]), {1}, frozenset({(1, 2)}), deque([1], 3), b"text", b"\xff\x00", bytearray(b"a")],
    {"z": 1, "a": {"$type": "bytes", "$$": 2, "$tuples": [[0]]}, "keys": {1: "a", (2,): "b", "c": (3,), Colour.RED: 4}},
    [datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1), datetime(2026, 1, 1, tzinfo=UTC)],
    [date(2026, 1, 2), time(3, 4), timedelta(-1, 2, 3), uuid.UUID(int=5), Decimal("1.10"), Path("a/b")],
    [ipaddress.ip_interface("10.0.0.1/8"), ipaddress.ip_address("::1"), re.compile("a+", re.I)],
    [Colour.RED, Access.READ | Access.WRITE, Point(1, (2,)), Claim(Decimal(1)), RootModel[list[int]]([1])],
    [Box[Point](content=Point(1), other=Login(user="eve")), Document("text", metadata={"page": 1})],
    [HumanMessage([{"type": "text", "text": "hi"}], extra=1), AIMessage("", tool_calls=[call(amount=1)], id="1")],
    [ToolMessage("", tool_call_id="1", artifact={1}), AIMessageChunk("a"), RemoveMessage(id="1")],
    [Send("a", (1,)), Command(goto=["a"], update={"b": 1}), Interrupt("why", "1"), Overwrite([1])],
    [numpy.arange(6, dtype="float32").reshape(2, 3), numpy.int8(3), numpy.float64(0.5)],
]


def test_values_come_back_exactly(saver):
    graph = chain(saver, Holder, a=lambda state: {"value": VALUES})
    graph.invoke({"value": None}, THREAD)
    last, before_it, _ = graph.get_state_history(THREAD)

    assert repr(last.values["value"]) == repr(before_it.tasks[0].result["value"]) == repr(VALUES)
    assert last.values["value"][1:-1] == VALUES[1:-1]


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.text(st.characters())
keys = st.sampled_from(["$type", "$", "$$key", "value", "$tuples"]) | st.integers() | st.binary() | st.text()


def nests(inner):
    return st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.recursive(leaves, nests, max_leaves=8))
def test_any_nest_of_builtin_values_survives_json(value):
    assert repr(decode(json.loads(json.dumps(encode(value), allow_nan=False, ensure_ascii=False).encode()))) == repr(
        value
    )


def test_a_model_remembers_what_was_set_and_its_private_data_but_not_its_locks():
    login = Login(password=None)
    login._attempts, login._lock = 2, threading.Lock()

    loaded = decode(encode(login))

    assert (loaded.model_fields_set, loaded._attempts, loaded._lock) == ({"password"}, 2, None)


def test_a_class_that_gained_a_field_loads_with_its_default():
    stored = encode(Claim(Decimal(1)))
    del stored["notes"]

    assert decode(stored) == Claim(Decimal(1))


def test_loading_imports_nothing_and_calls_nothing(saver, client, caplog):
    graph = chain(saver, Holder, a=lambda state: {"value": Claim(Decimal(1))})
    graph.invoke({"value": None}, THREAD)
    task = client.resume("t")
    names = ["builtins.print", "threading.Thread", "colorsys.rgb_to_hsv", "this.d"]
    task.state["value"] = [task.state["value"], *({"$type": name, "value": "x"} for name in names)]
    task.save(label=task.label)
    built.clear()

    claim, *others = graph.get_state(THREAD).values["value"]

    assert (type(claim), others, built) == (Claim, ["x"] * 4, [])
    assert "this" not in sys.modules
    assert "cannot rebuild a 'threading.Thread'" in caplog.text


def test_what_only_pickle_could_save_is_refused_and_so_is_a_value_that_holds_itself(saver):
    endless = []
    endless.append({"again": endless})

    for value, remedy in ((threading.Lock(), "never pickled"), (endless, "holds itself")):
        with pytest.raises(InvalidValue, match=remedy):
            chain(saver, Holder, a=lambda state, value=value: {"value": value}).invoke({"value": 1}, THREAD)


def everything_stored(client):
    return json.dumps([stored.model_dump(mode="json") for stored in client.history("t", state=True)])


def test_secrets_are_redacted_wherever_a_graph_can_put_them(gateway, saver, client):
    token, password = "ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5", "tr0ub4dor" + "-and-3"

    class State(MessagesState):
        value: Any
        password: str

    hiding_places = [
        [Login(password=password), Claim(1, [token]), Point(1, token), {token}, Path(token), Document(token)],
        [token.encode(), b"\xff " + token.encode(), f"\ud800 {token}", numpy.array([token])],
        [SecretStr(password), SecretBytes(password.encode()), {"password": password.encode()}],
        [{b"password": password, 1: 2}, {token: 1}],
        [("user", "password"), ("bob", password)],
        {"command": ("mysql", "--password", password)},
    ]

    def leaks(state):
        asks = AIMessage(f"Use {token}.", tool_calls=[call(password=password)])
        return {"messages": [asks], "value": hiding_places, "password": password}

    graph = chain(saver, State, leaks=leaks, asks=lambda state: interrupt({"password": password}))
    config = on(api_key=password, jwt=gateway.identity()) | {"metadata": {"note": token}}
    graph.invoke({"messages": [("user", token)]}, config)

    stored = everything_stored(client)
    assert [secret for secret in (token, password, config["configurable"]["jwt"]) if secret in stored] == []
    loaded = graph.get_state(THREAD)
    assert loaded.values["value"][0][0] == Login(password="[REDACTED:password]")
    assert loaded.metadata["api_key"].startswith("[REDACTED:")
    assert graph.invoke(Command(resume={"value": 1}), THREAD)["password"] == "[REDACTED:password]"


def test_a_value_that_redaction_made_unreadable_loads_as_its_placeholder(saver):
    graph = chain(saver, Holder, a=lambda state: {"value": {"password": uuid.uuid4()}})
    graph.invoke({"value": 1}, THREAD)

    assert graph.get_state(THREAD).values == {"value": {"password": "[REDACTED:password]"}}


def test_names_that_sound_like_secrets_leave_langgraphs_bookkeeping_whole(saver):
    names = ["password", "api_key", "pin", "secret", "token", "credentials", "cookie", "authorization"]
    checkpoint = {
        "v": 4,
        "id": "1",
        "ts": "2026-01-01T00:00:00+00:00",
        "channel_values": {},
        "channel_versions": dict.fromkeys(names, 123456),
        "versions_seen": {name: {f"{name}:to:x7Gq2LmZ9vK4": 123456} for name in names},
        "updated_channels": names,
    }
    parents = {f"{name}{end}": str(uuid.uuid4()) for name in names for end in ("", f":{uuid.uuid4()}")}
    metadata = {"parents": parents, "counters_since_delta_snapshot": dict.fromkeys(names, (123456, 123456))}

    loaded = saver.get_tuple(saver.put(on(checkpoint_ns="|".join(parents)), checkpoint, metadata, {}))

    assert (loaded.checkpoint, loaded.metadata) == (checkpoint, metadata)


def test_the_clients_own_secrets_come_back_from_the_environment(gateway, client, monkeypatch):
    monkeypatch.setenv("CLAIMS_KEY", "plain words")
    with Client.local(gateway.folder, gateway.identity(), secrets=Secrets(env=["CLAIMS_KEY"])) as knowing:
        graph = chain(GatewaySaver(knowing), MessagesState, a=lambda state: {"messages": [AIMessage("plain words")]})
        graph.invoke({"messages": []}, THREAD)

        assert graph.get_state(THREAD).values["messages"][0].content == "plain words"
    assert "plain words" not in everything_stored(client)
