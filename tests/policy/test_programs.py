import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.model.errors import ConfigurationError
from gateway.policy import programs
from gateway.policy.settings import PolicySettings
from tests.policy.kit import web_server
from tests.programs import program


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache and nothing on PATH."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def write_opa(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho 'Version: {version}'\n")
    path.chmod(0o755)
    return path


def finish_install(_spec, attempt):
    write_opa(attempt / "prefix/bin/opa", programs.OPA_VERSION)


def test_found_opa_really_runs():
    assert subprocess.run([program("opa"), "version"], capture_output=True).stdout.startswith(b"Version: 1.")


def test_configured_binary_comes_first_then_path(bare):
    on_path, configured = write_opa(bare / "opa", "1.2.0"), write_opa(bare / "mine/opa", "1.9.0")
    assert programs.find_opa(PolicySettings(opa_binary=configured)) == configured
    assert programs.find_opa(PolicySettings()) == on_path
    for wrong in (bare / "missing", write_opa(bare / "old/opa", "0.70.0"), bare):
        with pytest.raises(ConfigurationError, match="opa_binary"):
            programs.find_opa(PolicySettings(opa_binary=wrong))


def test_old_opa_on_path_gives_way_to_one_install_with_progress(bare, monkeypatch, capsys):
    write_opa(bare / "opa", "0.70.0")
    monkeypatch.setattr(programs, "_run_installer", finish_install)
    found = programs.find_opa()
    assert found.is_relative_to(bare / "cache")
    assert programs.find_opa() == found
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("Installing opa")) == ("", 1)


def test_concurrent_first_runs_each_get_a_whole_program(bare, monkeypatch):
    together = threading.Barrier(4)
    monkeypatch.setattr(programs, "_run_installer", lambda *arguments: (finish_install(*arguments), together.wait()))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: programs.find_opa(), range(4)))
    assert all(path.is_file() for path in found)
    assert programs.find_opa() in found


def test_interrupted_install_is_never_used_and_is_swept_up(bare, monkeypatch):
    monkeypatch.setattr(programs, "_run_installer", finish_install)
    half_done = programs.find_opa().parents[2]
    (half_done / "finished").unlink()
    (half_done.parent / "installed").unlink()
    os.utime(half_done, (0, 0))
    assert programs.find_opa().is_file()
    assert not half_done.exists()


def test_no_network_says_what_to_do(bare, monkeypatch):
    with web_server() as (dead_end, _):  # a proxy that opens no tunnel
        for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, dead_end)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(ConfigurationError, match=r"check the network.*put it on PATH.*opa_binary or opa_url"):
            programs.find_opa()
    assert not list((bare / "cache").rglob("try-*"))


def test_crashing_installer_does_not_take_the_gateway_with_it(bare, monkeypatch):
    (bare / "rattler.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    monkeypatch.setenv("PYTHONPATH", str(bare))
    with pytest.raises(ConfigurationError, match="ended with status -9"):
        programs.find_opa()


def test_unwritable_cache_says_what_to_do(bare):
    (bare / "cache").touch()
    with pytest.raises(ConfigurationError, match="XDG_CACHE_HOME"):
        programs.find_opa()
