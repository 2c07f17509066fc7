import random

import pytest

from gateway.model.errors import IntegrityError
from gateway.model.jsonvalue import MAX_DEPTH
from gateway.sealing import tree
from tests.sealing.memory import SCALARS, Memory, any_value, messages, shrink_limits


@pytest.mark.parametrize(("shrunk", "size", "rounds"), [(True, 3000, 150), (False, 200_000, 8)])
def test_any_value_comes_back_exactly_and_needs_just_the_reachable_chunks(monkeypatch, shrunk, size, rounds):
    if shrunk:
        shrink_limits(monkeypatch)
    rng = random.Random(1)
    for value in [*SCALARS, *(any_value(rng, size) for _ in range(rounds))]:
        memory = Memory()
        stored = memory.store(value)
        memory.assert_holds(stored, value)
        assert tree.reachable(memory.chunks(), [stored.name]) == memory.rows.keys()


def test_any_missing_or_swapped_chunk_refuses_the_read(monkeypatch):
    shrink_limits(monkeypatch)
    memory = Memory()
    stored = memory.store({"list": list(range(300)), "text": "".join(f"line {n}\n" for n in range(50))})
    sound, names = memory.rows, list(memory.rows)
    assert len(names) > 20
    for place, name in enumerate(names):
        for replacement in (None, sound[names[place - 1]]):
            memory.rows = sound | {name: replacement}
            with pytest.raises(IntegrityError):
                tree.read(memory.chunks(), stored.name)


def test_the_deepest_allowed_value_comes_back():
    value = "x" * 100_000
    for level in range(MAX_DEPTH):
        value = [value] if level % 2 else {"k": value}
    memory = Memory()
    memory.assert_holds(memory.store(value), value)


@pytest.mark.parametrize("where", [0, 500, 1000])
@pytest.mark.parametrize("shape", ["list", "object", "lines"])
def test_an_insertion_into_a_megabyte_stores_little(shape, where):
    items = [message["content"] for message in messages(random.Random(2), 1000)]
    build = {"list": list, "object": lambda items: {item[:12]: item for item in items}, "lines": "\n".join}[shape]
    memory = Memory()
    memory.store({"step": 1, "data": build(items)})
    items.insert(where, "something new")
    value = {"step": 2, "data": build(items)}
    memory.assert_holds(memory.store(value), value)
    assert memory.written < 100_000


def test_a_large_value_is_read_in_a_few_round_trips():
    memory = Memory()
    stored = memory.store({"messages": messages(random.Random(3), 3000)})
    memory.fetched.clear()
    tree.read(memory.chunks(), stored.name)
    assert len(memory.rows) > 100
    assert len(memory.fetched) <= 5
