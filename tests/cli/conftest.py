import os

import pytest

from tests.cli.kit import User


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty folder, with none of the user's variables or leases."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in [name for name in os.environ if name.startswith(("GATEWAY_", "FORCE_COLOR"))]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def agent(gateway):
    return User(gateway, "bot")


@pytest.fixture
def approver(gateway):
    return User(gateway, "ann", "approver")


@pytest.fixture
def operator(gateway):
    return User(gateway, "oscar", "operator")
