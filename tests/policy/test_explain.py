"""`gateway policy decisions`, `explain` and `eval`."""

import json

import pytest
import sqlalchemy as sa

from gateway.policy.tooling import tools
from gateway.service.core.log import catch_up
from gateway.service.evidence.decision_log import tenant_names
from gateway.storage.tables import schema
from tests.policy.commands import (
    PAYMENT,
    READING,
    context_of,
    default_policy,
    deny_if,
    last_decision,
    refusal,
    run,
    run_json,
)

OWNER = "--as", "agent", "--scope", "payments:write", "--scope", "claims:read"


@pytest.fixture
def denied(gateway):
    """The id of a resume that was denied for two reasons."""
    gateway.client().start("t", {"kept": "only-in-state"}, record={"next_actions": [PAYMENT]})
    gateway.operator().pause("t")
    assert refusal(gateway.client().resume, "t") == {"task_paused", "approval_required"}
    return last_decision(gateway)["id"]


def evaluate(gateway, *arguments, code=0):
    return run_json("eval", "--task", "t", "--tenant", gateway.tenant, *arguments, on=gateway, code=code)


def codes(result):
    return {reason["code"] for reason in result["reasons"]}


def every_row(gateway):
    with context_of(gateway).storage.database.read() as tx:
        return {name: tx.execute(sa.select(table)).all() for name, table in schema.metadata.tables.items()}


def test_the_latest_decisions_are_listed_newest_first(gateway, denied):
    gateway.client().start("other", {})

    def listed(*options):
        found = run_json("decisions", "--tenant", gateway.tenant, *options, on=gateway)["decisions"]
        return [decision["operation"] for decision in found]

    assert listed() == ["create", "request_token", "pause", "create"]
    assert listed("--task", "t", "--limit", 2) == ["request_token", "pause"]
    assert listed("--denied") == ["request_token"]
    assert denied in run("decisions", on=gateway).stdout
    assert "tenant_not_found" in run("decisions", "--tenant", "nobody", on=gateway, code=1).stderr


def test_explain_names_each_rule_that_refused_and_the_facts_it_read(gateway, denied):
    paused, unapproved = run_json("explain", denied, on=gateway)["rules"]
    assert (codes(paused), codes(unapproved)) == ({"task_paused"}, {"approval_required"})
    assert paused["facts"] == {"input.operation": "request_token", "input.task.status": "paused"}
    assert unapproved["facts"]["input.actions"][0]["arguments"] == PAYMENT["arguments"]
    lines = (tools.default_policy_folder() / paused["file"]).read_text().splitlines()
    assert lines[paused["line"] - 1].startswith("deny contains")
    assert "caller.stopped" in lines[paused["line"]]


def test_explain_uses_the_policy_of_the_time_and_names_the_checkpoint_among_several(own_gateway):
    agent = own_gateway.client()
    agent.start("t", {}, metadata={"level": "secret\x1b[2J"}).save({}, metadata={"level": "open"})
    own_gateway.add_policy("ours", deny_if('startswith(input.claimed.metadata.level, "secret")'))
    assert refusal(lambda: list(agent.history("t"))) == {"ours"}
    (own_gateway.folder / "policies" / "ours.rego").unlink()

    shown = run("explain", last_decision(own_gateway)["id"], on=own_gateway).stdout
    assert shown.endswith(
        "ours: ask us\n  from ours.rego:3, which read:\n"
        '    input.other_checkpoints[0].claimed.metadata.level = "secret\\u001b[2J"\n'
    )


def test_explain_shows_what_an_allow_granted(gateway):
    gateway.client().start("t", {}, record={"next_actions": [READING]})
    gateway.client().resume("t")
    assert "no rule refused\n  scopes: claims:read" in run("explain", last_decision(gateway)["id"], on=gateway).stdout


def test_explain_says_when_there_is_nothing_to_explain(gateway, denied, tmp_path):
    assert "24 hex digits" in run("explain", "latest", on=gateway, code=2).stderr
    assert "decision_not_found" in run("explain", "ev_" + "0" * 24, on=gateway, code=1).stderr
    other = default_policy(tmp_path / "p", ours=deny_if("false"))
    assert "is not the policy" in run("explain", denied, "--policy", other, on=gateway, code=2).stderr
    gateway.operator().erase("t")
    said = run("explain", denied, on=gateway, code=1).stderr
    assert "erased with its task; the log keeps only: deny, approval_required, task_paused" in said


def test_eval_on_a_task_gathers_the_input_that_the_real_call_does(gateway, denied):
    rehearsed = evaluate(gateway, *OWNER, "--operation", "request_token", "--source", "127.0.0.1", "--print-input")
    real = run_json("eval", "--decision", denied, "--print-input", on=gateway)
    for document in (rehearsed, real):
        del document["now"], document["now_ns"]
        document["caller"]["scopes"].sort()
    assert rehearsed == real


def test_eval_changes_nothing_and_releases_nothing(gateway):
    record = {"next_actions": [PAYMENT], "resources": [{"uri": "db://a"}]}
    task = gateway.client().start("t", {"kept": "only-in-state"}, record=record)
    (approval,) = gateway.approve("t")
    for name in tenant_names(context_of(gateway)):  # so that no event is still waiting to join a tree
        catch_up(context_of(gateway), name)
    before = every_row(gateway)

    results = [
        evaluate(gateway, *OWNER, "--operation", "effect", "--body", json.dumps({"action": PAYMENT})),
        run_json("eval", "--task", "t", "--token", gateway.identity(), "--operation", "inspect", on=gateway),
        evaluate(gateway, "--as", "olga", "--role", "operator", "--operation", "erase"),
        # Acknowledging a resource voids the approvals given before.
        evaluate(gateway, *OWNER, "--body", '{"acknowledge": ["db://a"]}', code=1),
    ]
    assert every_row(gateway) == before
    assert (results[0]["scopes"], results[0]["approvals"]) == (["payments:write"], [approval.approval_id])
    assert (results[3]["operation"], codes(results[3])) == ("resume", {"approval_required"})
    assert not any(secret in json.dumps(results) for secret in ("only-in-state", "cgl_", "eyJ"))
    assert task.effect("pay", PAYMENT, run=lambda _: "paid") == "paid"


def test_eval_takes_another_caller_time_and_policy(gateway, tmp_path):
    gateway.client().start("t", {}, record={"next_actions": [PAYMENT]})
    gateway.approve("t")
    assert codes(evaluate(gateway, "--as", "bob", code=1)) == {"not_owner"}
    assert codes(evaluate(gateway, *OWNER, "--at", "2100-01-01", code=1)) == {"approval_required"}
    candidate = default_policy(tmp_path / "p", ours=deny_if("not input.claimed.metadata.ticket"))
    (rule,) = evaluate(gateway, *OWNER, "--policy", candidate, code=1)["rules"]
    assert (rule["file"], rule["line"], rule["missing"]) == ("ours.rego", 3, ["input.claimed.metadata.ticket"])


def test_eval_reads_a_file_as_windows_saves_it_and_needs_no_gateway(gateway, denied, tmp_path, monkeypatch):
    document = run("eval", "--decision", denied, "--print-input", on=gateway).stdout
    (tmp_path / "input.json").write_text(document, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    result = run_json("eval", "input.json", "--policy", tools.default_policy_folder(), code=1)
    assert codes(result) == {"task_paused", "approval_required"}


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([], "give one of"),
        (["--task", "t"], "name the caller"),
        (["--decision", "x", "--as", "bob"], "part of this input"),
        (["--task", "t", "--as", "a", "--operation", "pay"], "choose from"),
        (["--task", "t", "--as", "a", "--body", "[]"], "JSON object"),
        (["--task", "t", "--as", "a", "--operation", "effect"], "action is missing"),
        (["--task", "t", "--as", "a", "--operation", "withdraw"], "needs `approval`"),
        (["--task", "t", "--as", "a", "--at", "noon"], "not a time"),
    ],
)
def test_eval_says_how_to_mend_wrong_usage(gateway, arguments, remedy):
    assert remedy in run("eval", *arguments, on=gateway, code=2).stderr
