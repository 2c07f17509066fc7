import uuid

import pytest

from gateway.testing import TemporaryGateway
from tests.programs import program


@pytest.fixture(scope="module")
def module_gateway():
    program("opa")
    with TemporaryGateway() as running:
        running._running.service.sequencer.stop()
        yield running


@pytest.fixture
def quiet_gateway(module_gateway):
    """A tenant of its own where nothing runs in the background, for a test that restores or breaks the stores."""
    with module_gateway.in_tenant(f"q{uuid.uuid4().hex[:12]}") as tenant:
        yield tenant
