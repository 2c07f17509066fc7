import pytest

from gateway.integrations.langgraph import GatewaySaver
from tests.integrations.langgraph.support import Awaited, Bank


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


@pytest.fixture
def client(gateway):
    return gateway.client(local=True)


@pytest.fixture
def saver(client):
    return GatewaySaver(client)


@pytest.fixture(params=["sync", "async"])
def driven(request):
    """Makes a graph run by `invoke`, or by `ainvoke`."""
    return Awaited if request.param == "async" else lambda graph: graph


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def pay(saver, bank):
    return saver.guard(bank.pay, action="payments.send")
