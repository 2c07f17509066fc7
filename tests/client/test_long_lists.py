import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import InvalidValue
from gateway.client._changes import snapshot
from gateway.client._long_lists import Snapshots


def message(number):
    return {"n": 1, "a": None, "b": None, "calls": [{"id": f"call-{number}"}, [0.0]], "more": []}


EDITS = [
    lambda log, at: None,
    lambda log, at: log.append(message(at)),
    lambda log, at: log.append(message(at)),
    lambda log, at: log.pop(at),
    lambda log, at: log.insert(at, message(-1)),
    lambda log, at: log[at].update(n=1.0),
    lambda log, at: log[at].update(n=True),
    lambda log, at: log[at].update(a=log[at].pop("a", None)),
    lambda log, at: log[at].update(renamed=log[at].pop("more", [])),
    lambda log, at: log[at]["calls"][1].__setitem__(0, -0.0),
    lambda log, at: log[at].get("more", []).append(None),
    lambda log, at: log[at].update(pair=([],)),
    lambda log, at: log[at].get("pair", [[]])[0].append(1),
]


@given(st.lists(st.tuples(st.sampled_from(EDITS), st.integers(-2, 2)), min_size=4, max_size=12))
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
def test_no_edit_in_place_goes_unnoticed(edits):
    state, snapshots = {"chat": {"log": [message(number) for number in range(80)]}, "step": 0}, Snapshots()
    for edit, at in [(EDITS[0], 0), (EDITS[0], 0), *edits]:
        edit(state["chat"]["log"], at)
        assert snapshots.take(state) == snapshot(state)


def test_unchanged_items_are_not_copied_again():
    log, snapshots = [message(number) for number in range(80)], Snapshots()
    *_, before = (snapshots.take(log) for _ in range(2))
    after = snapshots.take([*log, message(80)])
    assert all(old is new for old, new in zip(before, after[:80], strict=True))


def test_an_item_that_comes_to_hold_itself_is_refused():
    log, snapshots = [message(number) for number in range(80)], Snapshots()
    snapshots.take(log)
    log.append(log)
    with pytest.raises(InvalidValue, match="holds itself"):
        snapshots.take(log)
