import json
import re
import shutil

import pytest

from tests.policy.commands import COOKBOOK, default_policy, deny_if, run, run_json
from tests.policy.kit import write_policy
from tests.programs import program

ONE_TEST = "package gateway\n\ntest_small_is_allowed if decision.allow with input.amount as %d\n"


@pytest.fixture(autouse=True)
def away_from_any_gateway(tmp_path, monkeypatch):
    program("opa")
    monkeypatch.chdir(tmp_path)


def problems(folder):
    return [(p["file"], p["line"], p["message"]) for p in run_json("check", "--policy", folder, code=1)["problems"]]


def test_the_default_tests_cover_every_line_and_survive_other_data_the_cookbook_and_the_guides_rule(tmp_path):
    folder = default_policy(tmp_path / "p", tests=True)
    (folder / "data.json").write_text('{"actions": {"*": {"approvals": 3}}, "max_checkpoint_age_seconds": 1}')
    shutil.copytree(COOKBOOK, folder, dirs_exist_ok=True)
    guide = (COOKBOOK.parents[1] / "docs" / "guides" / "policy.md").read_text()
    for name, rego in zip(("ticket", "ticket_test"), re.findall(r"```rego\n(.*?)```", guide, re.DOTALL), strict=True):
        (folder / f"{name}.rego").write_text(rego)
    assert "OK" in run("check", "--policy", folder).stdout
    assert "coverage 100.0%" in run("test", "--policy", folder, "--min-coverage", 100).stdout


def test_check_uses_the_configured_folder(gateway):
    assert run_json("check", on=gateway)["typed"] is True


def test_with_no_folder_and_no_configuration_it_says_what_to_do():
    assert "gateway init" in run("check", code=2).stderr
    assert "not a folder" in run("test", "--policy", "nowhere", code=2).stderr


def test_a_misspelt_field_is_named_with_file_and_line_even_beside_a_comparison_with_null(tmp_path):
    folder = default_policy(tmp_path / "p", ours=deny_if('{input.task == null; input.task.last_review.knid == "x"}'))
    assert f"{folder / 'ours.rego'}:3: undefined ref: input.task.last_review.knid" in (
        run("check", "--policy", folder, code=1).stdout
    )


def test_whatever_may_be_null_can_be_compared_with_null(tmp_path):
    nullable = ["task", "action", "task.last_review", "request.scopes", "caller.on_behalf_of", "caller.auth_time"]
    conditions = [f"input.{field} == null" for field in nullable] + ['input.claimed.schema_version == "2"']
    annotated = "# METADATA\n# title: Ours\n" + deny_if("{" + "; ".join(conditions) + "}")
    run("check", "--policy", default_policy(tmp_path / "p", ours=annotated))


def test_a_comparison_that_can_never_hold_is_a_problem(tmp_path):
    found = problems(default_policy(tmp_path / "p", ours=deny_if('input.task.seq == "3"')))
    assert found == [("ours.rego", 3, "these can never be equal: the types are number and string")]


def test_mistakes_that_compile_are_problems(tmp_path):
    folder = default_policy(
        tmp_path / "p",
        actions={"wire.*": {"aprovals": 2}},
        lost=deny_if("input.now > 0", "gateway.resumes"),
        widening="package gateway.resume\n\n_fresh if input.now > 0\n",
    )
    lost, widening, data = problems(folder)
    assert lost[:2] == ("lost.rego", 1)
    assert "gateway.effect, gateway.manage, gateway.resume" in lost[2]
    assert widening[:2] == ("widening.rego", 3)
    assert "resume.rego also defines _fresh" in widening[2]
    assert data[0] == "data.json"
    assert '"wire.*"' in data[2]


def test_a_failing_test_is_named_with_file_and_line(tmp_path):
    folder = write_policy(tmp_path / "p")
    (folder / "main_test.rego").write_text(ONE_TEST % 500)
    assert "main_test.rego:3: gateway.test_small_is_allowed" in run("test", "--policy", folder, code=1).stdout


def test_lines_that_no_test_ran_are_listed_and_can_fail_the_run(tmp_path):
    folder = write_policy(tmp_path / "p")
    (folder / "main_test.rego").write_text(ONE_TEST % 1)
    (folder / "more.rego").write_text(deny_if("{\n\tinput.amount < 0\n}", "gateway"))
    assert f"Not covered {folder / 'more.rego'}: 3" in run("test", "--policy", folder).stdout
    assert run_json("test", "--policy", folder, "--min-coverage", 100, code=1)["ok"] is False


def test_the_default_policy_reads_escrow(tmp_path):
    folder = default_policy(tmp_path / "p")
    data = json.loads((folder / "data.json").read_text()) | {"escrow": {"kinds": ["password"], "seconds": 60}}
    (folder / "data.json").write_text(json.dumps(data))
    assert "OK" in run("check", "--policy", folder).stdout
