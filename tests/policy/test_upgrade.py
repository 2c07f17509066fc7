import os

import pytest

from gateway.model.errors import ConfigurationError
from gateway.policy.runtime import disk
from gateway.policy.runtime.files import BrokenPolicy
from gateway.policy.tooling import origin, upgrade
from tests.compatibility.released import RELEASE
from tests.policy.commands import deny_if, released_policy, run, run_json
from tests.policy.kit import MAIN, write_policy
from tests.programs import program

OLD = {"main.rego": MAIN.encode(), "gone.rego": b"package gone\n"}
NEW = {"main.rego": MAIN.encode() + b"\n# new\n", "fresh.rego": b"package fresh\n\nopen := {1}\n"}


@pytest.fixture(autouse=True)
def away_from_any_gateway(tmp_path, monkeypatch):
    program("opa")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A copy of a small default policy, of which this release has a newer one."""
    monkeypatch.setattr(origin, "current", lambda: NEW)
    folder = write_policy(tmp_path / "p")
    disk.write_files(folder, OLD | {origin.RECORD: origin.recorded(OLD)})
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def actions(answer):
    return {change["file"]: change["action"] for change in answer["changes"]}


def test_the_shipped_record_is_what_that_release_wrote():
    released = files_in(RELEASE / "init" / "policies")
    assert origin.unrecorded_release() | {"data.json": released["data.json"]} == released


def test_a_released_folder_saved_on_windows_takes_the_defaults_and_keeps_the_teams_files(tmp_path):
    folder = released_policy(tmp_path / "p")
    (folder / "ours.rego").write_text(deny_if("input.now < 0"))
    disk.write_files(folder, {n: b"\xef\xbb\xbf" + c.replace(b"\n", b"\r\n") for n, c in files_in(folder).items()})
    before = files_in(folder)
    assert set(actions(run_json("upgrade", "--policy", folder)).values()) == {"add", "update", "skip"}
    after = files_in(folder)
    assert (after["data.json"], after["ours.rego"]) == (before["data.json"], before["ours.rego"])
    served = {name: text for name, text in origin.current().items() if disk.is_served(name)}
    assert served.items() <= disk.read_policy(folder).files.items()
    assert "up to date" in run("upgrade", "--policy", folder).stdout
    assert files_in(folder) == after


def test_a_new_deployment_is_up_to_date(gateway):
    assert upgrade.plan(gateway.folder / "policies").writes == {}


def test_edits_are_shown_first_then_merged_and_a_clashing_file_moves(small):
    edited, own = b"# ours \x1b[2J\n" + OLD["main.rego"], b"package ours\n"
    disk.write_files(small, {"main.rego": edited, "fresh.rego": own, "main.rego.orig": b"an earlier one"})
    before = files_in(small)
    assert "+# new" in run("upgrade", "--policy", small, "--dry-run").stdout
    assert "give --yes" in run("upgrade", "--policy", small, code=1).stdout
    assert files_in(small) == before
    answer = run_json("upgrade", "--policy", small, "--yes")
    assert actions(answer) == {"fresh.rego": "move", "gone.rego": "remove", "main.rego": "merge"}
    assert files_in(small) == NEW | {
        "main.rego": edited + b"\n# new\n",
        "main.rego.orig": b"an earlier one",
        "main.rego.orig2": edited,
        "fresh_team.rego": own,
        "data.json": before["data.json"],
        origin.RECORD: origin.recorded(NEW),
    }
    assert run_json("upgrade", "--policy", small)["written"] is False


@pytest.mark.parametrize(("choice", "holder"), [("--keep", "main.rego"), ("--replace", "main.rego.orig")])
def test_a_conflict_writes_nothing_until_it_is_settled(small, choice, holder):
    edited = OLD["main.rego"] + b"\n# ours\n"
    (small / "main.rego").write_bytes(edited)
    before = files_in(small)
    assert f"{choice} main.rego" in run("upgrade", "--policy", small, "--yes", code=1).stdout
    assert "no default file" in run("upgrade", "--policy", small, choice, "mian.rego", code=2).stderr
    assert files_in(small) == before
    run("upgrade", "--policy", small, choice, "main.rego")
    assert files_in(small)[holder] == edited
    assert upgrade.plan(small).writes == {}


@pytest.mark.parametrize(
    ("rego", "words"),
    [(deny_if("data.limt", "gateway"), "did you mean `limit`?"), ("package fresh\nopen := {1}\n", "would merge")],
)
def test_a_result_that_would_not_work_is_not_written(small, rego, words):
    (small / "ours.rego").write_text(rego)
    before = files_in(small)
    assert words in run("upgrade", "--policy", small, "--yes", code=1).stdout
    assert files_in(small) == before


def test_a_damaged_record_and_a_policy_of_ones_own_are_refused(small):
    (small / origin.RECORD).write_text('{"../outside.rego": [""]}')
    assert "damaged" in run("upgrade", "--policy", small, code=1).stdout
    (small / origin.RECORD).unlink()
    assert "none of the default" in run("upgrade", "--policy", small, code=2).stderr


def test_an_edit_made_while_the_plan_is_read_stops_it(small):
    planned = upgrade.plan(small)
    (small / "main.rego").write_text(MAIN + "# just now\n")
    with pytest.raises(ConfigurationError, match="has since changed"):
        upgrade.carry_out(planned)


def test_half_an_upgrade_is_never_read_and_a_second_run_finishes_it(small, monkeypatch):
    write = upgrade._write

    def until_the_disk_fills(path, content):
        if path.name == "main.rego":
            raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as broken:
        broken.setattr(upgrade, "_write", until_the_disk_fills)
        assert "No space left" in run("upgrade", "--policy", small, code=2).stderr
    os.utime(small / disk.UPGRADING, (0, 0))
    with pytest.raises(BrokenPolicy, match="has not finished"):
        disk.read_policy(small)

    rest = upgrade.plan(small)
    os.utime(small / disk.UPGRADING)
    monkeypatch.setattr(disk, "time", WaitingFor(lambda: upgrade.carry_out(rest)))
    assert disk.read_policy(small).files.items() >= NEW.items()


class WaitingFor:
    """The `time` module, for a reader during whose wait something happens."""

    def __init__(self, event):
        self.sleep = lambda _: event()
        self.time, self.time_ns, self.monotonic = disk.time.time, disk.time.time_ns, disk.time.monotonic
