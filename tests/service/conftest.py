import pytest

from tests.promises.kit import context
from tests.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def gateway(gateway):
    yield gateway
    context(gateway).settings.retention.rules = []
