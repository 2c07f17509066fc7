import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gateway import Unavailable
from tests.cli.kit import User, run
from tests.promises.kit import ASSESS, back_up


@pytest.fixture
def keys(gateway):
    return gateway.folder / "keys" / "public.jwks.json"


@pytest.fixture
def export(gateway, agent):
    agent.save("t", 1)
    agent("task", "resume", "t")

    def export(name="evidence.jsonl", **expected):
        run("--config", gateway.folder, "audit", "export", "--out", name, "--tenant", gateway.tenant, **expected)
        return Path(name)

    return export


def test_the_verifier_needs_no_settings_and_loads_no_server_database_or_opa_code(export, keys):
    command = [sys.executable, "-X", "importtime", "-m", "gateway", "verify", export(), "--keys", keys, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["releases"] == 1
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "gateway.audit.verifier" in loaded
    heavy = {"sqlalchemy", "sqlite3", "fastapi", "uvicorn", "opa_client", "gateway.service", "gateway.policy"}
    assert not loaded & heavy


def test_changed_or_incomplete_evidence_exits_1_and_other_files_exit_2(export, keys):
    good = export().read_bytes()
    for data, code in ((good.replace(b'"bot"', b'"eve"', 1), 1), (good[:-200], 1), (b"", 1), (b"a,b\n1,2\n", 2)):
        run("verify", "-", "--keys", keys, stdin=data, code=code)
    failed = run("verify", "-", "--keys", keys, "--json", stdin=good.replace(b'"bot"', b'"eve"', 1), code=1)
    assert json.loads(failed.stdout)["line"] == good[: good.index(b'"bot"')].count(b"\n") + 1
    assert "missing.jsonl" in run("verify", "missing.jsonl", "--keys", keys, code=2).stderr
    run("verify", "evidence.jsonl", "--keys", "evidence.jsonl", code=2)


def test_an_earlier_head_exposes_a_shorter_log(export, keys):
    older, newer = export("older"), export("newer")
    run("verify", newer, "--keys", keys, "--since", older, "--save-head", "head")
    assert "shortened" in run("verify", older, "--keys", keys, "--since", "head", code=1).stderr


def test_over_http_only_an_auditor_exports_and_only_its_own_tenant(gateway, agent, keys):
    auditor = User(gateway, "audrey", "auditor")
    agent("audit", "export", "--out", "evidence", code=1)
    auditor("audit", "export", "--out", "evidence", "--tenant", "another", code=2)
    assert not list(Path().iterdir())
    run("verify", "-", "--keys", keys, stdin=auditor("audit", "export", "--out", "-").stdout_bytes)


def test_a_mistyped_tenant_is_refused(gateway):
    assert "tpyo" in run("audit", "export", "--out", "e", "--tenant", "tpyo", "--config", gateway.folder, code=2).stderr


def test_an_export_that_breaks_off_leaves_the_earlier_file(export, monkeypatch):
    earlier = export().read_bytes()

    def broken(*_):
        yield earlier.splitlines(keepends=True)[0]
        raise Unavailable("the database went away")

    monkeypatch.setattr("gateway.service.service.Service.call_beside_keys", broken)
    assert export(code=1).read_bytes() == earlier
    assert {path.name for path in Path().iterdir()} == {"evidence.jsonl", "state"}
    monkeypatch.undo()


def test_a_restore_is_acknowledged_by_an_operator_for_one_tenant_or_for_all(own_gateway):
    gateway, beside = own_gateway, ["--config", own_gateway.folder]
    agents = {name: User(gateway.in_tenant(name), "bot") for name in ("a", "b", "c", "idle", "later")}
    for name in ("a", "b", "c", "idle"):
        agents[name].save("t", 1)
    with gateway.outage("gateway"):
        shutil.copytree(gateway.folder / "data", "backup")
    assert "Nothing was changed" in run("restore", "acknowledge", *beside).stdout
    agents["later"].save("t", 1)
    for name in ("a", "b", "c", "later"):
        agents[name]("task", "resume", "t")
    with gateway.outage("gateway"):
        shutil.rmtree(gateway.folder / "data")
        shutil.copytree("backup", gateway.folder / "data")

    assert "gateway restore acknowledge" in agents["a"]("task", "resume", "t", code=1).stderr
    blocked = json.loads(run("restore", "status", "--json", *beside, code=1).stdout)["blocked"]
    assert [entry["tenant"] for entry in blocked] == ["a", "b", "c", "later"]
    assert "generation 2" in User(gateway.in_tenant("a"), "oscar", "operator")("restore", "acknowledge").stdout
    run("restore", "acknowledge", "--tenant", "b", *beside)
    rest = json.loads(run("restore", "acknowledge", "--json", *beside).stdout)["restores"]
    assert [entry["tenant"] for entry in rest] == ["c", "later"]
    run("restore", "status", *beside)
    assert "task_paused" in agents["c"]("task", "resume", "t", code=1).stderr


def test_lost_effects_are_listed_until_settled_and_tasks_continue_in_bulk(own_gateway):
    beside, operator = ["--config", own_gateway.folder], User(own_gateway, "oscar", "operator")
    task = own_gateway.client().start("t", 1)
    own_gateway.client().fork("t", "copy")
    restore = back_up(own_gateway)
    tool_key = task.start_effect("k", ASSESS).idempotency_key
    restore()
    assert tool_key in run("restore", "acknowledge", *beside).stdout
    assert tool_key in run("restore", "status", *beside).stdout
    assert "Refused" in User(own_gateway, "bea", "approver")("restore", "continue", code=1).stdout
    assert "Continued 2 tasks" in operator("restore", "continue").stdout
    operator("effect", "settle", "t", "k", "done", "--operator")
    assert json.loads(run("restore", "status", "--json", *beside).stdout)["lost_effects"] == []

    assert operator.json("task", "pause", "t", "--leave-forks")["forks_changed"] == []
    assert "forks paused" in operator("task", "terminate", "t").stdout
    revoked = operator("revocation", "add", "AGENT", "--issuer", "locl")
    assert ("0 open tasks" in revoked.stdout, "no token of that issuer" in revoked.stderr) == (True, True)
