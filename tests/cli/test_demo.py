import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import program


@pytest.fixture
def start(home):
    """Whatever way the demo ends, its temporary folder must be empty afterwards."""
    temporary = home / "tmp"
    temporary.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary), "GATEWAY_POLICY__OPA_BINARY": str(program("opa"))}

    def start(*options, before="", **variables):
        command = [sys.executable, "-c", f"{before}\nfrom gateway.cli import main; main()", "demo", *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment | variables, text=True, **pipes)

    yield start
    assert list(temporary.iterdir()) == []


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_the_demo_tells_the_whole_story_whatever_the_users_settings(start, home):
    Path("gateway.toml").write_text("not TOML")
    demo = start(GATEWAY_STORAGE__DATABASE=str(home / "mine.db"), GATEWAY_CONFIG="missing", PYTHONIOENCODING="ascii")
    told, errors = demo.communicate()
    assert (demo.returncode, errors) == (0, "")
    beats = [
        "redacted",
        "timed out",
        "killed",
        "resumed at awaiting_damage_assessment",
        "approval_required",
        "approved",
    ]
    assert re.search(".*".join([*beats, "paid", "token_spent", "integrity", "verified the evidence"]), told, re.S)
    first, second = dict.fromkeys(re.findall(r"process (\d+)", told))
    assert_gone(first)
    assert_gone(second)
    assert {path.name for path in home.iterdir()} == {"gateway.toml", "tmp"}


def test_the_demo_fails_when_the_policy_lets_the_payout_through(start):
    lax = """
from gateway.testing import TemporaryGateway as G
start = G.__init__
def lax(self):
    start(self)
    self.add_policy_data(actions={"payments.*": {"scope": "payments:write"}})
G.__init__ = lax
"""
    demo = start("--json", before=lax)
    told, errors = demo.communicate()
    assert demo.returncode == 1
    assert "should have reported `denied`, and reported `paid`" in errors
    assert json.loads(told.splitlines()[0])["who"] == "gateway"


def test_a_demo_that_is_stopped_takes_its_agent_and_folder_with_it(start):
    demo = start()
    pid = next(found[1] for line in demo.stdout if (found := re.search(r"process (\d+)", line)))
    demo.terminate()
    demo.communicate()
    assert demo.returncode == 143
    assert_gone(pid)
