import codecs
import json
import stat
from pathlib import Path

import pytest

from tests.cli.kit import PAYOUT, User, write

ODD = {"z": [2**70, 1.0, 1, None, {}], "a": "nul \0, \U0001f600, \u202e, \x1b[2J, \x9b, \U000e0041, \u2028, [red]"}


@pytest.mark.parametrize("state", [ODD, None, "text"])
def test_state_comes_back_exactly(agent, state):
    agent.save("t", state)
    printed = agent("task", "resume", "t").stdout
    assert json.dumps(json.loads(printed)) == json.dumps(state)
    assert all(line.isprintable() for line in printed.split("\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(agent, encoding):
    Path("state.json").write_bytes('{\r\n "name": "Zoë"\r\n}\r\n'.encode(encoding))
    agent("task", "save", "t", "state.json")
    assert agent.json("task", "inspect", "t")["state"] == {"name": "Zoë"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a": 1,}', "no comma before"),
        (b"", "is empty"),
        (b'{"a": 1, "a": 2}', "state.a appears twice"),
        (b"[NaN]", "NaN"),
        (b'"\xe9"', "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault_and_saves_nothing(agent, data, cause):
    Path("bad.json").write_bytes(data)
    error = agent("task", "save", "t", "bad.json", code=2).stderr
    assert "bad.json" in error
    assert cause in error
    assert agent.json("task", "list")["tasks"] == []


def test_the_lease_is_kept_privately_and_never_printed(agent, home):
    for command in (["save", "t", write("s.json", {}), "--json"], ["resume", "t"], ["resume", "t", "--json"]):
        output = agent("task", *command).output
        (file,) = (home / "state").rglob("leases/*")
        assert file.read_text().split()[1] not in output
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_fresh_token_keeps_the_lease_and_another_identity_has_none(gateway, agent):
    agent.save("t", 1)
    assert User(gateway, "other").save("t", 2, code=1)["code"] == "fenced"
    assert User(gateway, "bot").save("t", 2)["seq"] == 2


def test_workers_with_their_own_lease_files_fence_each_other_off(agent):
    agent.save("t", 1, "--lease-file", "first")
    agent("task", "resume", "t", "--lease-file", "second")
    assert agent.save("t", 2, "--lease-file", "first", code=1)["code"] == "fenced"
    assert agent.save("t", 2, "--lease-file", "second")["seq"] == 2
    assert agent.json("task", "complete", "t", "--lease-file", "first", code=1)["code"] == "fenced"
    assert "lease of t" in agent.save("other", 1, "--lease-file", "second", code=2)["detail"]


@pytest.mark.parametrize("option", [["--out", "no/state.json"], ["--lease-file", "no/lease"], ["--lease-file", "mine"]])
def test_a_wrong_path_fails_before_the_task_is_taken_over(agent, option):
    Path("mine").write_text("notes")
    agent.save("t", 1)
    agent("task", "resume", "t", *option, code=2)
    assert agent.json("task", "show", "t")["epoch"] == 1
    assert Path("mine").read_text() == "notes"


def test_a_denial_gives_every_reason_and_leaves_the_out_file_alone(agent):
    agent.save("t", 1, "--record", json.dumps({"next_actions": [PAYOUT], "resources": [{"uri": "crm://7"}]}))
    Path("out.json").write_text("earlier")
    error = agent("task", "resume", "t", "--out", "out.json", "--wait", "0.1s", code=1).stderr
    for expected in ("approval_required", "gateway approval approve t", "resource_unverified", "--acknowledge"):
        assert expected in error
    assert Path("out.json").read_text() == "earlier"
    assert not list(Path().glob(".gateway-*"))
    reasons = agent.json("task", "resume", "t", code=1)["reasons"]
    assert {reason["code"] for reason in reasons} == {"approval_required", "resource_unverified"}


def test_what_describes_a_checkpoint_carries_over_unless_the_save_is_fresh(agent):
    about = ["--record", write("r.json", {"objective": "pay"}), "--metadata", '{"run": 7}', "--schema-version", "2"]
    agent.save("t", 1, *about, "--agent-type", "claims", "--agent-version", "1")
    agent.save("t", 2, "--agent-version", "2")
    latest = agent.json("task", "inspect", "t")
    assert (latest["record"], latest["metadata"], latest["schema_version"]) == ({"objective": "pay"}, {"run": 7}, 2)
    assert latest["agent"] == {"type": "claims", "version": "2"}
    agent.save("t", 3, "--fresh")
    assert agent.json("task", "inspect", "t")["record"] == {}


def test_a_task_that_someone_deleted_is_not_started_again_silently(agent, operator):
    agent.save("t", 1)
    operator("task", "delete", "t", "--yes")
    assert agent.save("t", 2, code=1)["code"] == "task_not_found"
    assert agent.save("t", 2)["seq"] == 1


def test_a_resume_token_is_spent_once_and_only_on_its_own_task(agent):
    agent.save("t", 1)
    Path("token").write_bytes(codecs.BOM_UTF8 + agent("task", "token", "t").stdout_bytes)
    agent("task", "resume", "other", "--redeem", "token", code=2)
    assert agent("task", "resume", "t", "--redeem", "token").stdout == "1\n"
    assert agent.json("task", "resume", "t", "--redeem", "token", code=1)["code"] == "token_spent"


def test_an_attachment_comes_back_with_its_checkpoint(agent):
    agent.save("t", 1, "--label", "first")
    agent("task", "attach", "t", "first", "answer", write("v.json", [42]))
    assert agent.json("task", "inspect", "t", "--label", "first")["attachments"] == {"answer": [42]}


def test_a_grant_stands_until_the_task_is_paused(agent, operator):
    agent.declare("t", {"name": "claims.assess"})
    grant = agent("task", "grant", "t").stdout
    assert "claims:read" in agent("task", "introspect", "-", stdin=grant).stdout
    operator("task", "pause", "t")
    assert "Not active" in agent("task", "introspect", "-", stdin=grant, code=1).stdout
