from contextlib import ExitStack

import httpx
import pytest

from gateway.api.app import create_app
from gateway.settings import ServerSettings
from gateway.testing._server import BackgroundServer


@pytest.fixture
def serving(gateway, monkeypatch):
    """Another application in front of the shared service, with these `[server]` settings. Returns an agent's client."""
    service = gateway._running.service
    with ExitStack() as running:

        def start(**settings):
            monkeypatch.setattr(service.context.settings, "server", ServerSettings(**settings))
            server = BackgroundServer(create_app(service))
            running.callback(server.stop)
            headers = {"authorization": f"Bearer {gateway.identity()}"}
            return running.enter_context(
                httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60)
            )

        yield start


@pytest.fixture
def http(gateway):
    headers = {"authorization": f"Bearer {gateway.identity()}"}
    with httpx.Client(base_url=gateway.url, headers=headers, trust_env=False, timeout=60) as client:
        yield client
