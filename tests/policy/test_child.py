import os
import signal
import stat
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import httpx
import pytest

from gateway.model.errors import PolicyUnavailable
from gateway.policy.runtime import child
from tests.policy.kit import SMALL, add_rule, eventually, is_running

GATEWAY = """
import os, sys, time
from gateway.policy.runtime.engine import PolicyEngine, PolicySettings, PolicyUnavailable
engine = PolicyEngine(PolicySettings(folder=sys.argv[1]))
engine.start()
pid = engine.pid
if os.fork() == 0:
    try:
        engine.decide({})
    except PolicyUnavailable:
        engine.close()
        print(pid, flush=True)
        sys.stdin.read()
    os._exit(0)
time.sleep(60)
"""


@pytest.fixture
def temp(monkeypatch):
    """An empty temporary folder, with a path short enough for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def command_line(pid):
    return subprocess.run(["ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True, text=True).stdout


def test_child_is_private_and_leaves_nothing_behind(start, temp):
    engine = start()
    (home,), pid = temp.iterdir(), engine.pid
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert "--skip-version-check" in command_line(pid)
    assert command_line(pid).count("--addr") == command_line(pid).count("--addr=unix://") == 1
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(home / "opa.sock")), base_url="http://opa") as own_user:
        assert own_user.put("/v1/data/limit", json=10**6).status_code == 400
        assert own_user.put("/v1/policies/new", content="package new").status_code == 400
    engine.close()
    assert not is_running(pid)
    assert not list(temp.iterdir())


def test_without_unix_sockets_the_port_needs_a_token(start, monkeypatch):
    monkeypatch.setattr(child, "HAS_UNIX_SOCKETS", False)
    engine = start()
    assert engine.decide(SMALL).allow
    address = command_line(engine.pid).partition("--addr=")[2].split()[0]
    assert address.startswith("127.0.0.1:")
    with httpx.Client(base_url=f"http://{address}", trust_env=False) as stranger:
        for headers in ({}, {"Authorization": "Bearer guess"}):
            assert stranger.post("/v1/data/gateway/decision", json={}, headers=headers).status_code == 401
            assert stranger.put("/v1/policies/new", content="package new", headers=headers).status_code == 401


def test_long_temporary_path_still_fits_a_socket(start, tmp_path, monkeypatch):
    (deep := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    assert start().decide(SMALL).allow


def test_policy_cannot_read_the_gateways_environment(start, folder, monkeypatch):
    monkeypatch.setenv("GATEWAY_PRIVATE", "value")
    add_rule(folder, "opa.runtime().env.GATEWAY_PRIVATE")
    assert start().decide(SMALL).allow


def test_gated_killed_opa_gives_no_decision_and_then_comes_back(start, temp):
    engine = start()
    with engine._opa._changing:  # holds the restart back, so that the outage is certain to be seen
        os.kill(pid := engine.pid, signal.SIGKILL)
        eventually(lambda: not is_running(pid))
        with pytest.raises(PolicyUnavailable):
            engine.decide(SMALL)
    assert eventually(lambda: engine.decide(SMALL)).allow
    assert engine.pid != pid
    eventually(lambda: len(list(temp.iterdir())) == 1)


def test_hung_opa_is_replaced(start):
    engine = start(timeout_seconds=0.3)
    os.kill(pid := engine.pid, signal.SIGSTOP)
    eventually(lambda: b"T" in subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)]))  # a signal takes time
    with pytest.raises(PolicyUnavailable, match="did not answer"):
        engine.decide(SMALL)
    assert eventually(lambda: engine.decide(SMALL)).allow
    eventually(lambda: not is_running(pid))


@pytest.mark.parametrize("lost", ["socket", "watchdog"])
def test_child_is_replaced_when_it_loses_its(start, temp, lost):
    engine = start()
    pid = engine.pid
    if lost == "socket":
        next(temp.glob("*/opa.sock")).unlink()
    else:
        os.kill(os.getpgid(pid), signal.SIGKILL)
    eventually(lambda: not is_running(pid))
    assert engine.decide(SMALL).allow


def test_suspend_keeps_opa_down_until_resume(start, folder):
    engine = start()
    pid = engine.pid
    engine.suspend()
    add_rule(folder, "true")
    threading.Event().wait(0.3)
    with pytest.raises(PolicyUnavailable):
        engine.decide(SMALL)
    assert (is_running(pid), engine.pid) == (False, None)
    engine.resume()
    assert not engine.decide(SMALL).allow


def test_child_outlives_the_thread_that_started_it(start):
    engines = []
    thread = threading.Thread(target=lambda: engines.append(start()))
    thread.start()
    thread.join()
    pid = engines[0].pid
    threading.Event().wait(0.2)
    assert engines[0].decide(SMALL).allow
    assert engines[0].pid == pid


def test_child_never_outlives_a_killed_gateway_even_if_a_fork_does(folder, temp):
    command, environment = [sys.executable, "-c", GATEWAY, folder], os.environ | {"TMPDIR": str(temp)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as gateway:
        try:
            pid = int(gateway.stdout.readline())
            assert is_running(pid)
        finally:
            gateway.kill()
        eventually(lambda: not is_running(pid))
        assert not list(temp.iterdir())
