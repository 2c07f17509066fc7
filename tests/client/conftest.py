from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from gateway import AsyncClient, Client
from tests.client.proxy import Proxy
from tests.client.support import OnLoop


@pytest.fixture(scope="session")
def portal():
    with start_blocking_portal() as running:
        yield running


@pytest.fixture
def proxy(gateway):
    with Proxy(gateway.url) as running:
        yield running


@pytest.fixture
def make(gateway, portal):
    """Makes clients of any kind, and closes them."""
    with ExitStack() as stack:

        def make(kind, url, subject="agent", roles=("agent",), token=None, **options):
            cls = AsyncClient if kind.startswith("async") else Client
            token = gateway.identity(subject, roles=roles) if token is None else token
            local = kind.endswith("local")
            client = cls.local(gateway.folder, token, **options) if local else cls(url, token, **options)
            client = OnLoop(client, portal) if cls is AsyncClient else client
            stack.callback(client.close)
            return client

        yield make


@pytest.fixture(params=["http", "async", "local"])
def connect(request, gateway, make):
    return lambda *args, **options: make(request.param, gateway.url, *args, **options)


@pytest.fixture(params=["http", "async"])
def through_proxy(request, proxy, make):
    return lambda *args, **options: make(request.param, proxy.url, *args, **options)


@pytest.fixture
def client(connect):
    return connect()
