import collections
import dataclasses
import datetime
import enum
import json
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import InvalidValue
from gateway.model import jsonvalue

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


class Colour(enum.StrEnum):
    RED = "red"


class Text(str):
    pass


@dataclasses.dataclass
class Point:
    x: int


def depth(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if members is None else 1 + max(map(depth, members), default=0)


@given(values)
@seeded
def test_any_json_value_is_measured_and_read_back_exactly(value):
    checked = jsonvalue.check(value, "state")
    assert checked.depth == depth(value)
    for read in (
        jsonvalue.decode(checked.text),
        jsonvalue.parse(checked.text),
        jsonvalue.parse(json.dumps(value).encode()),
    ):
        assert repr(read) == repr(value)


@pytest.mark.parametrize(
    "odd",
    [
        (1,),
        {1},
        b"",
        float("nan"),
        float("-inf"),
        "\ud800",
        Colour.RED,
        Text(),
        Point(1),
        uuid.UUID(int=0),
        datetime.date(2026, 1, 1),
        collections.OrderedDict(),
        {1: 1},
        {Colour.RED: 1},
        {Text(): 1},
        {"\ud800": 1},
    ],
    ids=ascii,
)
def test_what_would_come_back_as_something_else_is_refused_with_its_path(odd):
    with pytest.raises(InvalidValue, match=r"^state\.a\[1\] "):
        jsonvalue.check({"a": ["text", odd]}, "state")


def test_a_value_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(InvalidValue, match="depth"):
        jsonvalue.check(endless, "state")


@pytest.mark.parametrize("text", [b'{"a":1,"a":1}', b"[0.10000000000000000000001]", b"[1e999]", b'["\\ud800"]'])
def test_compact_text_gets_no_easier_a_check(text):
    with pytest.raises(InvalidValue):
        jsonvalue.check(jsonvalue.parse(text), "state")
