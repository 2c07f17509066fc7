import pytest

from gateway.testing import TemporaryGateway
from tests.programs import program
from tests.tenants import verified_tenant


@pytest.fixture(scope="session")
def shared_gateway():
    program("opa")
    with TemporaryGateway() as running:
        yield running


@pytest.fixture
def gateway(shared_gateway):
    """A tenant of its own on the shared gateway. Whatever the test did, the log must verify afterwards."""
    with verified_tenant(shared_gateway) as tenant:
        yield tenant


@pytest.fixture
def own_gateway():
    """For a test that changes the policy, the clock or the stores, or stops something."""
    program("opa")
    with TemporaryGateway() as running:
        yield running
