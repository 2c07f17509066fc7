"""Where a tool server gets the gateway's public keys."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.identity.remote import KeyCache
from gateway.model import jsonvalue
from gateway.model.encoding import Clock
from gateway.model.errors import ConfigurationError, InvalidValue, Unavailable
from gateway.model.json_client import JsonClient
from gateway.model.keys import PublicKeys
from gateway.model.urls import secure_url

KeySource = Mapping[str, Any] | str | os.PathLike[str]
"""A JWK Set, the path of one, or the gateway's URL."""

JWKS_PATH = "/.well-known/jwks.json"

_REFETCH_COOLDOWN = 2.0
_MAX_FILE_BYTES = 2**24


def gateway_url(url: str) -> str:
    try:
        return secure_url(url.strip()).removesuffix(JWKS_PATH).rstrip("/")
    except ValueError as error:
        raise ConfigurationError(f"the gateway's URL is refused; {error}") from None


def key_cache(
    source: KeySource, client: JsonClient | None, clock: Clock, age: float, grace: float
) -> KeyCache[PublicKeys]:
    """`client` is given when the source is a URL. Any other source is read now, so that a mistake stops start-up."""

    def load() -> PublicKeys:
        if isinstance(source, Mapping):
            return PublicKeys.from_jwks(source)
        if client is not None:
            return PublicKeys.from_jwks(client.request(gateway_url(str(source)) + JWKS_PATH))
        return _read_file(Path(source))

    def fetch() -> PublicKeys:
        try:
            return load()
        except ConfigurationError as error:
            raise Unavailable(str(error)) from None

    if client is None:
        load()
    return KeyCache(fetch, clock, max_age=age, grace=grace, cooldown=_REFETCH_COOLDOWN)


def _read_file(path: Path) -> PublicKeys:
    try:
        with path.open("rb") as file:
            return PublicKeys.from_jwks(jsonvalue.parse(file.read(_MAX_FILE_BYTES), str(path)))
    except OSError as error:
        raise ConfigurationError(
            f"cannot read {path}: {error.strerror}; give the path of public.jwks.json, or the gateway's URL"
        ) from None
    except InvalidValue as error:
        raise ConfigurationError(str(error)) from None
