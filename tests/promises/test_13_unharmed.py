"""No action starts with a placeholder in place of a value, and what holds no secret comes back exactly."""

from base64 import b64encode

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gateway.testing import TemporaryGateway
from tests.programs import program
from tests.promises.kit import Api, declaring, denied, fake_token, outcome, payment, refused

AWKWARD = {
    "z": "first",
    "nul": "a\0b",
    "astral": "𝄞😀",
    "numbers": [2**70, -(2**63) - 1, 1.0, 1, -0.0, 1e308, 5e-324, True],
    "empty": [{}, [], "", None],
    "": {"__class__": "os.system", "lc": 1, "type": "constructor", "id": ["builtins", "eval"]},
    "a": "last",
}


@pytest.mark.parametrize("spell", [bytes, b64encode])
def test_an_action_with_a_redaction_is_never_approved_or_started_but_blocks_no_resume(gateway, spell):
    client, leaky = gateway.client(), payment(reference=spell(fake_token().encode()).decode())
    client.start("t", 1, record=declaring(leaky))
    task = client.resume("t")
    (pending,) = client.view("t").pending_actions
    assert pending.status == "redacted"
    with denied("redacted_argument"):
        gateway.approver().approve("t", pending.digest)
    for action in (leaky, task.record["next_actions"][0]):
        with denied("redacted_argument", "approval_required"):
            task.start_effect("pay", action)


@pytest.mark.parametrize("local", [False, True])
def test_awkward_values_come_back_exactly(gateway, local):
    client = gateway.client(local=local)
    record = {"pending": AWKWARD, "custom": 1.0, "objective": None}
    for number, state in enumerate([AWKWARD, [AWKWARD] * 500, None, False, 0, "", "é" * 1_100_000]):
        client.start(f"t{number}", state, record=record, metadata=AWKWARD)
        task = client.resume(f"t{number}")
        assert repr((task.state, task.record, task.metadata)) == repr((state, record, AWKWARD))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=4),
)


@given(states=st.lists(json_values, min_size=1, max_size=3))
@settings(max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
def test_any_sequence_of_states_comes_back_exactly(gateway, states):
    client = gateway.client(local=True)
    task = client.open("t", None)
    for state in states:
        task.save(state)
        assert repr(client.inspect("t").state) == repr(state)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('{"state": {"a": [NaN]}}', "state.a[0]"),
        ('{"state": {"a": 1e999}}', "state.a"),
        ('{"state": {"a": 0.1234567890123456789012345}}', "state.a"),
        ('{"state": {"a": "\\ud800"}}', "state.a"),
        ('{"state": {"a": {"b": 1, "b": 2}}}', "state.a.b"),
        ('{"state": 1, "state": 2}', "state"),
        ('{"state": ' + "[" * 201 + "]" * 201 + "}", "depth"),
        ('{"state": ' + "[" * 100_000, "nested"),
        ('{"state": 1, "recrod": {}}', "recrod"),
        ('{"state": 1, "record": {"next_action": []}}', "next_actions"),
        ('{"state": 1, "record": {"next_actions": [{"name": "a b"}]}}', "record.next_actions[0].name"),
        ("[1]", "object"),
        ("{}", "state"),
    ],
    ids=lambda text: text[:40],
)
def test_what_would_change_silently_is_refused_with_its_path(gateway, text, place):
    answer = Api(gateway).post("tasks/t/checkpoints", content=text)
    assert outcome(answer) == (422, "invalid")
    assert place in answer.json()["detail"]


def test_the_limits_hold_for_whole_states_and_for_changes():
    program("opa")
    with TemporaryGateway(settings="[limits]\nstate_bytes = 20000\nstate_depth = 4") as gateway:
        for local in (False, True):
            task = gateway.client(local=local).start(f"t{local}", {"log": ["x" * 9000] * 2, "deep": [[[]]]})
            with refused("too_large"):
                task.save({"log": ["x" * 9000] * 3, "deep": [[[]]]})
            with refused("invalid"):
                task.save({"log": ["x" * 9000] * 2, "deep": [[[[]]]]})
            with refused("too_large"):
                task.save(1, metadata={"a": "x" * 300_000})
