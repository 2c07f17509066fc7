import json

import pytest

from gateway.model.errors import ConfigurationError
from gateway.policy.runtime import defaults
from gateway.policy.settings import PolicySettings
from gateway.policy.tooling import tools
from tests.policy.kit import add_rule, web_server

PERSON = {"type": "object", "properties": {"name": {"type": "string"}}}
SCHEMA = {
    "$defs": {"Person": PERSON},
    "type": "object",
    "properties": {
        "amount": {"type": "number"},
        "caller": PERSON,
        "owner": {"anyOf": [{"$ref": "#/$defs/Person"}, {"type": "null"}]},
        "deputy": PERSON | {"type": ["object", "null"]},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "approvers": {"type": "array", "items": {"$ref": "#/$defs/Person"}},
    },
}


@pytest.fixture
def typed(folder):
    (folder / "schemas").mkdir()
    (folder / "schemas/input.json").write_text(json.dumps(SCHEMA))
    return folder


def write_tests(folder, *rules):
    (folder / "main_test.rego").write_text("\n".join(["package gateway_test", *rules]))


def places(result):
    return [(problem.file, problem.line) for problem in result.problems]


def test_check_passes_a_sound_policy(typed, start):
    add_rule(typed, "{ input.owner != null; input.deputy != null; input.note != null; input.owner.name }")
    write_tests(typed, 'test_odd_input if not data.gateway.decision.allow with input.amount as "many"')
    result = tools.check(typed)
    assert (result.problems, result.ok, result.typed, result.digest) == ([], True, True, start().last_digest)


@pytest.mark.parametrize("field", ["nmae", "caller.nmae", "owner.nmae", "deputy.nmae", "approvers[_].nmae"])
def test_check_places_a_misspelt_input_field(typed, field):
    add_rule(typed, f"input.{field}", "team/rule.rego")
    result = tools.check(typed)
    assert (result.ok, places(result)) == (False, [("team/rule.rego", 3)])
    assert "nmae (known here: " in result.problems[0].message


def test_check_is_strict_about_tests_too(folder):
    write_tests(folder, "import data.unused")
    assert places(tools.check(folder)) == [("main_test.rego", 2)]


def test_check_reports_what_the_gateway_would_refuse(folder):
    assert tools.check(folder).typed is False
    (folder / "main.rego").write_text("package gateway\n")
    assert [problem.code for problem in tools.check(folder).problems] == ["entry_point"]
    (folder / "data.json").write_text("{\n,}")
    assert places(tools.check(folder)) == [("data.json", 2)]
    with pytest.raises(ConfigurationError, match="not a folder"):
        tools.check(folder / "missing")


def test_passing_tests_report_coverage_of_served_files(folder):
    (folder / "unused.rego").write_text("package gateway\n\nlarge if input.amount > 1000\n")
    write_tests(folder, 'test_small if data.gateway.decision.allow with input as {"amount": 1}', "todo_test_more if 1")
    result = tools.test(folder)
    assert (result.ok, [case.outcome for case in result.cases]) == (True, ["pass", "skip"])
    assert (result.uncovered, round(result.coverage)) == ({"unused.rego": [(3, 3)]}, 75)


def test_failing_tests_are_placed_and_explained(folder):
    write_tests(
        folder,
        'test_fails if { print("saw", data.limit); false }',
        "test_errs if clash",
        'test_table[name] if { some name in ["a", "b"]; name == "a" }',
        "clash := n if some n in [1, 2]",
    )
    result = tools.test(folder)
    failed = {case.name.removeprefix("gateway_test."): case for case in result.failed}
    assert (result.ok, result.coverage) == (False, None)
    assert failed["test_fails"] == tools.CaseResult("gateway_test.test_fails", "main_test.rego", 2, "fail", "saw 100")
    assert failed["test_errs"].outcome == "error"
    assert "multiple outputs" in failed["test_errs"].detail
    assert failed["test_table"].detail == "case b failed"


def test_suite_that_cannot_run_does_not_pass(folder):
    assert [problem.code for problem in tools.test(folder).problems] == ["no_tests"]
    write_tests(folder, "test_broken if )")
    result = tools.test(folder)
    assert (result.ok, places(result)[0]) == (False, ("main_test.rego", 2))


def test_tests_do_not_reach_the_network(folder):
    with web_server() as (url, asked):
        write_tests(folder, f'test_calls if http.send({{"method": "GET", "url": "{url}"}})')
        assert len(tools.test(folder, PolicySettings(allow_network=["127.0.0.1"])).failed) == 1
    assert asked == []


def test_default_folder_is_the_wheels_copy_or_else_the_checkouts(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "__file__", str(tmp_path / "gateway/policy/runtime/defaults.py"))
    assert tools.default_policy_folder() == tmp_path / "policies"
    (tmp_path / "gateway/default_policies").mkdir(parents=True)
    assert tools.default_policy_folder() == tmp_path / "gateway/default_policies"
