"""Whatever LangGraph's own serializer keeps, the saver keeps, without running a class's code to load it."""

import enum
import ipaddress
import json
import re
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy
import pandas
import pydantic
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ChatMessageChunk, FunctionMessage, SystemMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import GetOp, Item, SearchItem
from langgraph.types import Command, Interrupt, Overwrite, PregelTask, Send, TimeoutPolicy
from pydantic import v1

from gateway import Client, ConfigurationError, InvalidValue, Secrets
from gateway.integrations.langgraph import GatewaySaver, allow_constructor
from gateway.integrations.langgraph._codec import decode, encode
from tests.integrations.langgraph.support import THREAD, chain
from tests.integrations.langgraph.test_values import Holder, everything_stored

ran = []
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
TOKEN = "ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5"
Pair = namedtuple("Pair", "left right")


class Planet(enum.Enum):
    EARTH = "third"


class Level(enum.IntFlag):
    LOW = 1
    HIGH = 2


@dataclass(slots=True)
class Slotted:
    inner: Any


@dataclass
class Cached:
    size: int

    @cached_property
    def lock(self):
        return threading.Lock()


@dataclass
class Declined(OSError):
    code: int


@pydantic.dataclasses.dataclass
class Checked:
    number: int


class Fields(pydantic.BaseModel):
    votes: Counter[str]
    order: OrderedDict[str, int]
    groups: defaultdict[str, list[int]]
    size: pydantic.ByteSize
    share: Fraction
    pair: tuple[int, Decimal]
    at: datetime


class Legacy(v1.BaseModel, extra="allow"):
    content: Any
    url: v1.HttpUrl | None = None
    inner: "Legacy | None" = None
    _seen: int = v1.PrivateAttr(0)


class Plain:
    def __init__(self, content):
        ran.append("constructor")
        self.content = content

    def __repr__(self):
        return f"{type(self).__name__}({self.content!r})"

    @property
    def trap(self):
        return None

    @trap.setter
    def trap(self, _):
        ran.append("setter")


class Dumps(Plain):
    def model_dump(self):
        return {"content": self.content}


class Dicts(Plain):
    def dict(self):
        return {"content": self.content}


class AsDict(Plain):
    def _asdict(self):
        return {"content": self.content}


class Finalised(Dumps):
    def __del__(self):
        ran.append("finaliser")


class FinalisedSet(set):
    def __del__(self):
        ran.append("finaliser")


def extending(base):
    """A subclass that can be found in this module, and that tells when it is called."""

    def __new__(cls, *args, **options):
        ran.append("constructor")
        return base.__new__(cls) if base.__new__ is object.__new__ else base.__new__(cls, *args, **options)

    name = f"My{base.__name__}"
    return globals().setdefault(name, type(name, (base,), {"__new__": __new__, "__module__": __name__}))


def used(value):
    assert value.lock
    return value


KEPT_BY_LANGGRAPH = {
    "plain": [None, True, 2**63, 1.5, float("inf"), "\0⛰️", b"\xff", {1: 2, (1, 2): 3}],
    "bytearray": bytearray(b"a"),
    "collections": [{1}, frozenset({2}), deque([3]), Pair(1, "b")],
    "numbers": [Decimal("1.10"), Decimal("NaN"), uuid.UUID(int=1)],
    "moments": [NOON, date(2026, 1, 2), timedelta(-1, 2, 3), time(1, 2, tzinfo=timezone.max), time(1, 30, fold=1)],
    "zones": [ZoneInfo("Asia/Tokyo"), UTC, timezone(timedelta(hours=1), "CET"), time(tzinfo=ZoneInfo("Asia/Tokyo"))],
    "named-zone": time(1, tzinfo=timezone(timedelta(hours=1), "CET")),
    "text-like": [Path("/a/b"), re.compile("a+", re.DOTALL), re.compile(b"\xff")],
    "addresses": [
        *map(ipaddress.ip_address, ["10.0.0.1", "::1"]),
        *map(ipaddress.ip_interface, ["10.0.0.1/8", "::1/64"]),
        *map(ipaddress.ip_network, ["10.0.0.0/8", "::/64"]),
    ],
    "enums": [Planet.EARTH, Level.LOW | Level.HIGH],
    "dataclasses": [Slotted(Slotted(1)), Checked(1), used(Cached(1))],
    "dataclass-error": Declined(7),
    "model-fields": Fields(
        votes={"yes": 2}, order={"b": 1, "a": 2}, groups={"a": [1]}, size="1KiB", share="1/3", pair=(1, 2), at=NOON
    ),
    "v1-model": Legacy(content=1, url="https://example.com/a?b", inner=Legacy(content={2}), other=3),
    "model-like": [Dumps(1), Dicts({2}), AsDict("three")],
    "subclasses": [
        *(extending(base)([1]) for base in (set, frozenset, deque)),
        extending(Decimal)("1.5"),
        extending(date)(2026, 1, 2),
        extending(time)(1, 2),
        extending(timedelta)(1),
        extending(uuid.UUID)(int=1),
        extending(type(Path()))("a/b"),
        extending(ipaddress.IPv4Address)("10.0.0.1"),
        extending(Send)("node", 1),
    ],
    "messages": [AIMessage("a", id="1"), SystemMessage("b"), FunctionMessage("c", name="f"), Document("d", id="2")],
    "chunk": ChatMessageChunk("a", role="judge"),
    "control": [Send("a", 1, timeout=TimeoutPolicy(run_timeout=1)), Interrupt("why", "1"), Overwrite([1])],
    "command": Command(update={"a": 1}, goto=[Send("b", 2)], resume="yes", graph=Command.PARENT),
    "item": Item(value={"a": 1}, key="k", namespace=("a", "b"), created_at=NOON, updated_at=NOON),
    "arrays": [
        *(numpy.arange(4).astype(dtype) for dtype in ("?", "u8", ">i2", "f2", "c8", "U3", "S3")),
        numpy.asfortranarray(numpy.arange(6.0).reshape(2, 3)),
        numpy.arange(8)[::2],
        numpy.array(numpy.nan),
        numpy.array([b"\xff\x00"], "V2"),
    ],
    "long-numbers": [numpy.ones(2, "g") / 3, numpy.ones(2, "G") / (3 + 1j)],
    "strided-moments": [numpy.array(["2026-01-02", "NaT"] * 2, "M8[D]")[::3], numpy.arange(4).astype("m8[ns]")[::2]],
}
KEPT_ONLY_HERE = [
    [Counter("aab"), OrderedDict(b=1, a=(2,)), defaultdict(list, {1: [2]}), defaultdict(None), Fraction(1, 3)],
    [pydantic.HttpUrl("https://example.com/a"), pydantic.PostgresDsn("postgres://a,b/db"), PurePosixPath("a")],
    [extending(datetime)(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1), deque([1], 2)],
    [extending(pydantic.AnyUrl)("ftp://example.com/"), extending(OrderedDict)(b=1, a=2), extending(PurePosixPath)("a")],
    [SearchItem(("a",), "k", {}, NOON, NOON, 0.5), GetOp(("a",), "k"), PregelTask("1", "a", ("b", 0))],
    [numpy.datetime64("2026-01-02"), numpy.timedelta64("NaT", "s"), numpy.array(["2026-01-02"], ">M8[s]")],
    [numpy.array([(1, "a", [2, 3])], [("n", "i4"), ("s", "U2"), ("v", "f8", 2)]), numpy.array([[1], {2}], object)],
    [numpy.ma.masked_array([1, 2], [True, False]), numpy.array(["a"], "T"), numpy.empty((0, 2)), numpy.bytes_(b"a")],
    [pandas.NaT, pandas.Timedelta(1), pandas.Timestamp("2026-01-02 03:04:05.000000006", tz="Asia/Tokyo")],
    [pandas.Timestamp("2026-01-02"), numpy.array([""], "U1"), numpy.empty(0, "U1")],
]


def described(value):
    """Tells apart more than `repr` does."""
    if type(value) is list:
        return [*map(described, value)]
    if isinstance(value, numpy.ndarray):
        return type(value), value.dtype, value.shape, numpy.isfortran(value), repr(value.tolist())
    if isinstance(value, pydantic.BaseModel | v1.BaseModel):
        return type(value), {name: described(member) for name, member in value}
    return type(value), repr(value)


def through_json(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


def saved_and_loaded(saver, value):
    graph = chain(saver, Holder, a=lambda state: {"value": value})
    graph.invoke({"value": None}, THREAD)
    return graph.get_state(THREAD).values["value"]


@pytest.mark.parametrize("value", KEPT_BY_LANGGRAPH.values(), ids=KEPT_BY_LANGGRAPH)
def test_a_value_comes_back_as_from_langgraphs_serializer(value):
    serializer = JsonPlusSerializer(allowed_msgpack_modules=True)
    theirs = serializer.loads_typed(serializer.dumps_typed(value))

    assert described(through_json(value)) == described(theirs) == described(value)


def test_they_all_come_back_from_the_gateway_and_no_constructor_runs(saver):
    values = [*KEPT_BY_LANGGRAPH.values(), *KEPT_ONLY_HERE]
    ran.clear()

    loaded = saved_and_loaded(saver, values)

    assert ran == []
    assert described(loaded) == described(values)


def test_what_langgraph_simplifies_is_simplified_alike():
    serializer = JsonPlusSerializer()
    values = [KeyError("a"), memoryview(b"a"), extending(str)("a"), extending(dict)(a=1), defaultdict(lambda: 1, a=2)]

    assert described(through_json(values)) == described(serializer.loads_typed(serializer.dumps_typed(values)))


def test_secrets_keep_their_class_and_come_back_only_through_the_client(gateway, client, monkeypatch):
    monkeypatch.setenv("CLAIMS_KEY", "plain words")
    kinds = [pydantic.SecretStr, v1.SecretStr, extending(pydantic.SecretStr)]
    values = [*(kind("plain words") for kind in kinds), v1.SecretBytes(b"plain words")]
    with Client.local(gateway.folder, gateway.identity(), secrets=Secrets(env=["CLAIMS_KEY"])) as knowing:
        loaded = saved_and_loaded(GatewaySaver(knowing), values)

    assert [(type(one), one.get_secret_value()) for one in loaded] == [(type(v), v.get_secret_value()) for v in values]
    assert "plain words" not in everything_stored(client)


def test_redaction_reaches_inside_each_and_its_placeholders_come_back_whole(saver, client):
    password = "tr0ub4dor" + "-3"
    labelled = extending(set)()
    labelled.password = password
    values = [
        numpy.array([password]),
        pydantic.AnyUrl(f"postgres://bob:{password}@db.internal/claims"),
        [Legacy(content=TOKEN, url=f"https://bob:{password}@db.internal/", password=password), Dumps(TOKEN), labelled],
        [Counter([TOKEN]), OrderedDict(password=password), extending(frozenset)([TOKEN])],
        [numpy.array([(password,)], [("password", "U11")]), numpy.array([TOKEN], object), numpy.array([TOKEN], "T")],
    ]

    loaded = saved_and_loaded(saver, {"password": values[0], "others": values[1:]})

    assert [secret for secret in (TOKEN, password) if secret in everything_stored(client)] == []
    assert loaded["password"].tolist() == ["[REDACTED:password]"]
    assert loaded["others"][0] == "postgres://bob:[REDACTED:url_password]@db.internal/claims"


def test_a_forged_checkpoint_reaches_no_setter_finaliser_or_factory():
    forged = [
        {"$type": f"{__name__}.Dumps", "content": 1, "trap": 1, "__class__": 1},
        {"$type": f"{__name__}.Dumps", "content": 1, "$call": True},
        {"$type": f"{__name__}.Plain", "content": 1},
        {"$type": f"{__name__}.Finalised", "content": 1},
        {"$type": "set", "value": [], "$class": f"{__name__}.FinalisedSet"},
        {"a": 1, "$class": f"{__name__}.Dumps"},
        {"$class": "collections.defaultdict", "$factory": "print"},
        {"$class": "collections.defaultdict", "$private": {"default_factory": 1}},
        {"$type": "v1_url", "value": "a", "kind": "Generator"},
    ]
    ran.clear()

    bare, *others = decode(forged)

    assert (type(bare), bare.content) == (Dumps, 1)
    assert others == [{"content": 1}] * 3 + [set(), {"a": 1}, {}, {}, "a"]
    assert [getattr(other, "default_factory", None) for other in others] == [None] * len(others)
    assert ran == []


def test_a_v1_model_remembers_what_was_set_and_gains_new_defaults():
    model = Legacy(content=1)
    model._seen = 2
    stored = encode(model)
    del stored["inner"]

    loaded = decode(stored)

    assert (loaded, loaded.__fields_set__, loaded._seen) == (model, {"content"}, 2)


def test_what_only_a_constructor_could_restore_is_refused_until_that_is_allowed(saver, client):
    @dataclass
    class Connected:
        note: str
        lock: Any = field(default_factory=threading.Lock, init=False)

    class Report(pydantic.BaseModel, arbitrary_types_allowed=True):
        table: Annotated[
            pandas.DataFrame,
            pydantic.BeforeValidator(lambda given: pandas.DataFrame(given)),
            pydantic.PlainSerializer(lambda table: table.to_dict()),
        ] = pydantic.Field(alias="Table")

    class Guarded(Dumps):
        def __init__(self, content):
            self.content, self.lock = content, threading.Lock()

    values = [Connected(TOKEN), Report(Table={"a": [1, 2]}), Guarded(3)]
    for value in values:
        with pytest.raises(InvalidValue, match="allow_constructor"):
            encode(value)
        allow_constructor(type(value))

    connected, report, guarded = saved_and_loaded(saver, values)

    assert (connected.lock.locked(), guarded.lock.locked(), guarded.content) == (False, False, 3)
    assert report.table.equals(values[1].table)
    assert TOKEN not in everything_stored(client)
    with pytest.raises(ConfigurationError, match="takes a class"):
        allow_constructor(threading.Thread)


def test_what_langgraph_would_have_to_pickle_is_refused():
    for value in (pandas.DataFrame({"dict": [1]}), pandas.Series([1]), numpy.dtype("i4")):
        with pytest.raises(TypeError):
            JsonPlusSerializer().dumps_typed(value)
        with pytest.raises(InvalidValue, match="never pickled"):
            encode(value)
