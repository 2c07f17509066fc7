import json

import pytest
import sqlalchemy as sa

from gateway.model.errors import PolicyUnavailable
from gateway.model.jsonvalue import encode
from gateway.policy.settings import PolicySettings
from gateway.policy.tooling import tools
from gateway.policy.tooling.offline import OfflinePolicy
from gateway.service.evidence import decision_log
from gateway.storage.tables.schema import events, families
from tests.policy.commands import PAYMENT, READING, context_of, default_policy, deny_if, refusal, run, run_json
from tests.policy.kit import SMALL, add_rule, web_server
from tests.promises.remembering import REFUNDS, refund


def work(gateway):
    """Six decisions: two creations, a denied resume, a resume's two, and an effect."""
    agent = gateway.client()
    agent.start("pays", {}, record={"next_actions": [PAYMENT]})
    refusal(agent.resume, "pays")
    agent.start("reads", {}, record={"next_actions": [READING]})
    agent.resume("reads").start_effect("k", READING)


def replay(gateway, *options, code=0):
    report = run_json("replay", "--tenant", gateway.tenant, *options, on=gateway, code=code)
    changes = [(one["task"], one["operation"], one["change"]) for one in report["decisions"]]
    return changes, {change: count for change, count in report["counts"].items() if count}


def test_the_same_policy_changes_nothing_across_pages(gateway, monkeypatch):
    monkeypatch.setattr(decision_log, "_PAGE", 2)
    work(gateway)
    assert replay(gateway, "--fail-on-change") == ([], {"same": 6})
    assert replay(gateway, "--task", "pays") == ([], {"same": 2})
    assert replay(gateway, "--since", "2100-01-01") == ([], {})
    assert replay(gateway, "--since", "7d") == ([], {"same": 6})


def test_flips_and_changed_terms_are_listed(gateway, tmp_path):
    work(gateway)
    candidate = default_policy(
        tmp_path / "p",
        actions={"payments.*": {"scope": "payments:write"}, "claims.*": {"operator_settles": True}},
        ours=deny_if('input.request.task_id == "reads"', "gateway.manage"),
    )
    changes, counts = replay(gateway, "--policy", candidate, "--fail-on-change", code=1)
    assert changes == [
        ("reads", "effect", "other_terms"),
        ("reads", "resume", "other_terms"),
        ("reads", "request_token", "other_terms"),
        ("reads", "create", "now_denied"),
        ("pays", "request_token", "now_allowed"),
    ]
    assert counts == {"other_terms": 3, "now_denied": 1, "now_allowed": 1, "same": 1}
    shown = run("replay", "--tenant", gateway.tenant, "--policy", candidate, on=gateway).stdout
    assert 'effect by agent  scopes ["claims:read"] -> []; operator_settles false -> true' in shown
    assert "create by agent  allow -> deny (ours)" in shown


def test_a_candidates_new_budget_is_taken_as_unused(gateway, tmp_path):
    task = gateway.client().start("t", {})
    for amount in (5, 2001):
        task.start_effect(f"k{amount}", refund(amount, "claims.refund"))
    data = default_policy(tmp_path / "p") / "data.json"
    data.write_text(json.dumps(json.loads(data.read_text()) | {"budgets": {"b": REFUNDS | {"actions": "claims.*"}}}))
    changes, _ = replay(gateway, "--policy", data.parent)
    assert changes == [("t", "effect", "now_denied"), ("t", "effect", "other_terms")]
    fitting = next(event["id"] for event in gateway.events() if event.get("operation") == "effect")
    assert run_json("eval", "--decision", fitting, "--policy", data.parent, on=gateway)["allow"]


def test_a_rule_that_fails_is_a_change_and_the_replay_goes_on(gateway, tmp_path):
    work(gateway)
    failing, more = deny_if("to_number(input.action.name) > 1", "gateway.effect"), deny_if('input.task.id == "pays"')
    changes, _ = replay(gateway, "--policy", default_policy(tmp_path / "p", failing=failing, more=more))
    assert changes == [("reads", "effect", "fails"), ("pays", "request_token", "other_reasons")]


def test_a_candidate_that_does_not_compile_is_refused_with_file_and_line(gateway, tmp_path):
    candidate = default_policy(tmp_path / "p", ours=deny_if("nonsense(1)"))
    assert "ours.rego:3" in run("replay", "--policy", candidate, on=gateway, code=1).stdout


def test_erased_inputs_are_reported_as_such(gateway):
    work(gateway)
    gateway.operator().erase("pays")
    gateway.client().delete("reads")
    assert replay(gateway)[1] == {"erased": 3, "same": 5}


def test_whatever_was_tampered_with_is_damaged_and_never_erased(own_gateway):
    work(own_gateway)
    context = context_of(own_gateway)
    log = decision_log.DecisionLog(context, "default")
    effect, resume, token, created, *_ = log.newest_first()
    with context.storage.database.write() as tx:
        rows = {row.id: row for row in tx.execute(sa.select(events))}
        reads, pays = (decision_log.tasks.find(tx, "default", name) for name in ("reads", "pays"))
        cipher = context.data_keys.cipher(reads.wrapped_key, "default", reads.family)
        resealed = cipher.encrypt("event detail", token.event.id, bytes(16) + encode({"input": {}, "result": {}}))
        for entry, change in [
            (effect, {"leaf": rows[effect.row_id].leaf.replace(b'"allow"', b'"deny"')}),
            (resume, {"detail": rows[created.row_id].detail}),
            (token, {"detail": resealed}),
        ]:
            tx.execute(events.update().where(events.c.id == entry.row_id).values(**change))
        tx.execute(families.update().where(families.c.family == pays.family).values(wrapped_key=None))

    assert replay(own_gateway, code=1)[1] == {"damaged": 5, "same": 1}
    for entry in (effect, resume, token):
        assert "integrity" in run("explain", entry.event.id, on=own_gateway, code=1).stderr
    assert "Left out 1 row" in run("decisions", on=own_gateway, code=1).stderr


def test_a_policy_that_is_not_served_never_reaches_the_network(folder):
    with web_server() as (url, asked):
        add_rule(folder, f'http.send({{"method": "GET", "url": "{url}"}}).status_code == 200')
        settings = PolicySettings(allow_network=["127.0.0.1"])
        with OfflinePolicy(tools.load(folder), settings) as opa, pytest.raises(PolicyUnavailable, match=r"http\.send"):
            opa.decide(SMALL)
    assert asked == []
