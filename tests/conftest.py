import uuid

import pytest

from gateway.testing import TemporaryGateway
from tests.programs import program


@pytest.fixture(scope="session")
def shared_gateway():
    program("opa")
    with TemporaryGateway() as running:
        yield running


@pytest.fixture
def gateway(shared_gateway):
    """A tenant of its own on the shared gateway. Whatever the test did, the log must verify afterwards."""
    with shared_gateway.in_tenant(f"t{uuid.uuid4().hex[:12]}") as tenant:
        yield tenant
        tenant.verify()


@pytest.fixture
def own_gateway():
    """For a test that changes the policy, the clock or the stores, or stops something."""
    program("opa")
    with TemporaryGateway() as running:
        yield running
