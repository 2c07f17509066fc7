import traceback

import pytest

from gateway.model.decision import ActionNeeds
from gateway.model.errors import PolicyUnavailable, Reason
from gateway.policy.runtime.engine import PolicyEngine
from gateway.policy.settings import PolicySettings
from tests.policy.kit import ALLOW, ECHO, LARGE, SMALL, add_rule, write_policy
from tests.programs import program

REASON = {"code": "no", "message": "m"}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Real OPA that answers whatever the input says."""
    program("opa")
    with PolicyEngine(PolicySettings(folder=write_policy(tmp_path_factory.mktemp("echo"), rego=ECHO))) as engine:
        yield engine


def test_policy_and_data_decide(start):
    engine = start()
    assert engine.decide(SMALL).allow is True
    denial = engine.decide(LARGE)
    assert (denial.allow, denial.reasons) == (False, [Reason("too_much", "ask for less")])


def test_every_member_arrives_and_rego_cannot_name_its_own_digest(echo):
    needs = {"scopes": ["s"], "approvals_required": 2, "approvals_valid": 1}
    extras = {"scopes": ["s"], "approvals": ["a"], "operator_settles": True, "needs": {"d": needs}, "policy": "mine"}
    decision = echo.decide({"answer": {"allow": False, "reasons": [REASON | {"more": 1}], **extras}})
    assert decision.reasons == [Reason("no", "m")]
    assert (decision.scopes, decision.approvals, decision.operator_settles) == (["s"], ["a"], True)
    assert decision.needs == {"d": ActionNeeds(**needs)}
    assert decision.policy == echo.last_digest


@pytest.mark.parametrize(
    "answer",
    [
        True,
        False,
        None,
        {},
        [ALLOW],
        {"allow": True},
        {"reasons": []},
        {"allow": "true", "reasons": []},
        {"allow": 1, "reasons": []},
        {"allow": True, "reasons": [REASON]},
        {"allow": False, "reasons": []},
        {"allow": True, "reasons": {}},
        {"allow": False, "reasons": ["no"]},
        {"allow": False, "reasons": [{"code": "no"}]},
        *({"allow": False, "reasons": [REASON | {"code": code}]} for code in ("", "a b", "a\n", "x" * 65, 7)),
        ALLOW | {"scopes": "all"},
        ALLOW | {"approvals": [1]},
        ALLOW | {"operator_settles": None},
        ALLOW | {"needs": {"d": {"scopes": [], "approvals_required": "1", "approvals_valid": 0}}},
    ],
    ids=str,
)
def test_gated_malformed_answer_is_no_decision(echo, answer):
    with pytest.raises(PolicyUnavailable, match="malformed"):
        echo.decide({"answer": answer})


def test_gated_undefined_answer_is_no_decision(echo):
    with pytest.raises(PolicyUnavailable, match="undefined"):
        echo.decide({})


@pytest.mark.parametrize("value", [float("nan"), "\ud800", b"bytes"], ids=ascii)
def test_input_that_is_not_json_is_not_changed_to_fit(echo, value):
    with pytest.raises(PolicyUnavailable, match="not JSON"):
        echo.decide({"answer": ALLOW, "value": value})


def test_nul_and_huge_integers_reach_the_policy_exactly(start, folder):
    add_rule(folder, f'[input.text, input.big] == ["a\\u0000😀", {2**70 + 1}]')
    engine = start()
    assert not engine.decide(SMALL | {"text": "a\0😀", "big": 2**70 + 1}).allow
    assert engine.decide(SMALL | {"text": "a\0😀", "big": 2**70}).allow


def test_gated_failing_builtin_does_not_switch_a_deny_rule_off_or_quote_input(start, folder, caplog):
    add_rule(folder, "to_number(input.note) > 5", "team/notes.rego")
    engine, document = start(), SMALL | {"note": "confidential"}
    with pytest.raises(PolicyUnavailable, match=r"eval_builtin_error at team/notes\.rego:3") as caught:
        engine.decide(document)
    assert "team/notes.rego:3" in caplog.text
    assert "confidential" not in caplog.text + "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_gated_slow_policy_is_no_decision_and_the_next_gets_its_own_answer(start, folder):
    add_rule(folder, "{ some a in numbers.range(1, input.n); some b in numbers.range(1, input.n); a + b < 0 }")
    engine = start(timeout_seconds=0.5)
    with pytest.raises(PolicyUnavailable, match=r"within 0\.5 s"):
        engine.decide(SMALL | {"n": 20_000})
    assert not engine.decide(LARGE).allow


def test_policy_text_is_not_rewritten(start, folder):
    old_syntax = "allow { true }; deny[msg] { x }"
    add_rule(folder, f'input.text == "{old_syntax}"')
    assert not start().decide(SMALL | {"text": old_syntax}).allow


def test_engine_decides_only_between_start_and_close(folder):
    engine = PolicyEngine(PolicySettings(folder=folder))
    for _ in range(2):
        with pytest.raises(PolicyUnavailable, match="not running"):
            engine.decide(SMALL)
        assert (engine.pid, engine.current_digest()) == (None, None)
        with engine:
            assert engine.decide(SMALL).allow
