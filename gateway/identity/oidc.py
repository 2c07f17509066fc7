"""An OpenID Connect provider: discovery, its keys, and its tokens' signatures."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from gateway.identity import jws
from gateway.identity.remote import KeyCache
from gateway.identity.settings import IssuerSettings
from gateway.model.bindings import ALGORITHMS_BY_KEY_TYPE, LEAST_RSA_BITS, public_members
from gateway.model.encoding import Clock, visible
from gateway.model.errors import ConfigurationError, Unauthenticated, Unavailable
from gateway.model.json_client import MAX_DOCUMENT_BYTES, JsonClient, WrongAnswer, discover

_REFETCH_COOLDOWN = 10.0
_ACCESS_TOKEN_TYPES = ("jwt", "at+jwt", "jose")


@dataclass(frozen=True)
class IssuerKey:
    """Equal to another only if the key itself is, since an issuer may reuse a key id."""

    kid: str | None
    algorithms: tuple[str, ...]
    members: dict[str, Any]
    key: Any = field(compare=False)


class OidcIssuer:
    def __init__(self, settings: IssuerSettings, default_audience: str, clock: Clock) -> None:
        self.audience = settings.audience or default_audience
        self.settings = settings
        self._client = JsonClient(settings.jwks_url or settings.issuer, settings.ca_file, settings.timeout)
        self._keys = KeyCache(
            self.fetch_keys, clock, max_age=settings.keys_max_age, grace=settings.keys_grace, cooldown=_REFETCH_COOLDOWN
        )

    def verify(self, token: jws.Unverified) -> tuple[jws.Claims, IssuerKey]:
        if (token.typ or "jwt").lower().removeprefix("application/") not in _ACCESS_TOKEN_TYPES:
            raise token.not_a(jws.IDENTITY)
        if token.algorithm not in self.settings.algorithms:
            raise Unauthenticated(f"the token's algorithm is refused; use {', '.join(self.settings.algorithms)}")

        def candidates(keys: list[IssuerKey]) -> list[IssuerKey]:
            return [key for key in keys if token.kid in (None, key.kid) and token.algorithm in key.algorithms]

        found = candidates(self._keys.get(lambda keys: bool(candidates(keys))))
        if len(found) != 1:
            raise Unauthenticated("the token does not name one usable key that its issuer publishes; get a new token")
        return token.verify(found[0].key, token.algorithm), found[0]

    def trusts(self, key: object) -> bool:
        return key in self._keys.get(lambda keys: True)

    def check_file(self) -> None:
        """A server may be down at start-up, but a file that is wrong is a mistake in the settings."""
        try:
            if self.settings.jwks_file and not self.fetch_keys():
                raise Unavailable(f"{visible(str(self.settings.jwks_file))} holds no usable public signing key")
        except Unavailable as error:
            raise ConfigurationError(f"{error}; put the issuer's public keys in its jwks_file") from None

    def close(self) -> None:
        self._client.close()

    def fetch_keys(self) -> list[IssuerKey]:
        file = self.settings.jwks_file
        document = _read(file) if file else self._client.request(self.settings.jwks_url or self._discover())
        jwks = document.get("keys") if isinstance(document, dict) else None
        if not isinstance(jwks, list):
            source = f"{visible(str(file))} is not" if file else f"{self.settings.issuer} did not publish"
            raise Unavailable(f"{source} a JWK Set")
        return list(usable_keys(jwks))

    def _discover(self) -> str:
        try:
            return str(discover(self._client, self.settings.issuer, ["jwks_uri"])["jwks_uri"])
        except WrongAnswer as error:
            raise Unavailable(f"{error} (a final slash counts in `issuer`, and jwks_url skips discovery)") from None


def _read(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            return json.loads(stream.read(MAX_DOCUMENT_BYTES))
    except OSError as error:
        raise Unavailable(f"cannot read {visible(str(file))}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise Unavailable(f"{visible(str(file))} is not JSON of up to 1 MiB") from None


def usable_keys(jwks: list[Any]) -> Iterator[IssuerKey]:
    """Pass over keys that are weak, symmetric, malformed or not for signatures: one must not spoil the rest."""
    for jwk in jwks:
        try:
            fitting = ALGORITHMS_BY_KEY_TYPE[jwk["kty"], jwk.get("crv")]
            algorithms = tuple(name for name in fitting if jwk.get("alg", name) == name)
            if algorithms and jwk["kty"] == "OKP":  # its two names are one algorithm
                algorithms = fitting
            signs = jwk.get("use", "sig") in ("sig", "jwt-svid") and "verify" in jwk.get("key_ops", ["verify"])
            if not (algorithms and signs):
                continue
            members = public_members(jwk)
            key = jwt.PyJWK(members, algorithms[0]).key
        except (AttributeError, KeyError, TypeError, ValueError, jwt.PyJWTError):
            continue
        if "d" not in jwk and not (isinstance(key, RSAPublicKey) and key.key_size < LEAST_RSA_BITS):
            yield IssuerKey(jwk.get("kid"), algorithms, members, key)
