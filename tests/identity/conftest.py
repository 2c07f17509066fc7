from contextlib import ExitStack, closing

import pytest

from gateway.identity.callers import Authenticator
from gateway.identity.settings import IdentitySettings
from gateway.sealing.keyring.keyring import Keyring, KeySettings
from tests.identity.helpers import Clock, Provider


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def keys(tmp_path):
    return Keyring.create(KeySettings(folder=tmp_path / "keys"))


@pytest.fixture
def other_keys(tmp_path):
    return Keyring.create(KeySettings(folder=tmp_path / "other"))


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def authenticator(keys, clock):
    """Makes the `authenticate` of a gateway with these settings."""
    with ExitStack() as stack:

        def make(**settings):
            made = Authenticator(IdentitySettings(**settings), keys, keys.deployment, clock)
            return stack.enter_context(closing(made)).authenticate

        yield make


@pytest.fixture
def trusting(authenticator, provider):
    """Makes the `authenticate` of a gateway that trusts the provider with these settings."""

    def make(**issuer):
        tenancy = {} if "tenants" in issuer else {"tenant": "acme"}
        return authenticator(issuers=[{"issuer": provider.url} | tenancy | issuer])

    return make
