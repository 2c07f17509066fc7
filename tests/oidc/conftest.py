import pytest

from gateway import Client
from tests.console.conftest import browser  # noqa: F401
from tests.oidc.harness import OidcProvider, ServedGateway


@pytest.fixture(scope="session")
def both():
    served = ServedGateway()
    with OidcProvider(served.console_url) as provider, served.trusting(provider):
        yield provider, served


@pytest.fixture
def provider(both):
    return both[0]


@pytest.fixture
def served(both):
    """All tests share its one tenant, so each names its own tasks."""
    return both[1]


@pytest.fixture
def agent(provider, served):
    with Client(served.url, provider.credentials("agent"), ca=served.ca) as client:
        yield client
