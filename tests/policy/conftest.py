from contextlib import ExitStack

import pytest

from gateway.policy.runtime.engine import PolicyEngine
from gateway.policy.settings import PolicySettings
from tests.policy.kit import write_policy
from tests.programs import program


@pytest.fixture
def folder(tmp_path):
    program("opa")
    return write_policy(tmp_path / "policies")


@pytest.fixture
def start(folder, tmp_path):
    """Starts an engine on `folder` with the given settings, and closes it after the test."""
    with ExitStack() as engines:

        def start(**settings):
            settings = {"folder": folder, "bundle_state": tmp_path / "state"} | settings
            return engines.enter_context(PolicyEngine(PolicySettings(**settings)))

        yield start
