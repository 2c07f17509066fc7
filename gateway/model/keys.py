"""Ed25519 keys, each with one purpose, and the JWK Set that publishes them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gateway.model.encoding import b64url, from_b64url
from gateway.model.errors import ConfigurationError

Purpose = Literal["seal", "token", "log", "identity"]
"""Checkpoint manifests; resume tokens and grants; log heads; the local issuer's identities."""

PURPOSES: tuple[Purpose, ...] = get_args(Purpose)


@dataclass(frozen=True)
class PublicKey:
    purpose: Purpose
    key: Ed25519PublicKey
    compromised_from: Mapping[str, int] | None = field(default=None, compare=False)
    """By tenant, the first log position at which the key is not trusted. For a tenant that is not listed, that is 0."""

    @cached_property
    def kid(self) -> str:
        """The RFC 7638 thumbprint."""
        members = f'{{"crv":"Ed25519","kty":"OKP","x":"{b64url(self.key.public_bytes_raw())}"}}'
        return b64url(hashlib.sha256(members.encode()).digest())

    def is_trusted_at(self, tenant: str, position: int) -> bool:
        return self.compromised_from is None or 0 <= position < self.compromised_from.get(tenant, 0)

    def accepts(self, signature: bytes, message: bytes) -> bool:
        try:
            self.key.verify(signature, message)
        except InvalidSignature:
            return False
        return True

    def jwk(self) -> dict[str, Any]:
        return {
            "kty": "OKP",
            "crv": "Ed25519",
            "x": b64url(self.key.public_bytes_raw()),
            "kid": self.kid,
            "use": "sig",
            "alg": "EdDSA",
            "purpose": self.purpose,
        } | ({} if self.compromised_from is None else {"compromised_from": dict(self.compromised_from)})


@dataclass(frozen=True)
class SigningKey:
    purpose: Purpose
    key: Ed25519PrivateKey = field(repr=False)

    @classmethod
    def generate(cls, purpose: Purpose) -> "SigningKey":
        return cls(purpose, Ed25519PrivateKey.generate())

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(self.purpose, self.key.public_key())


class PublicKeys:
    """Trusted keys. A key is only ever found for the purpose that it was published with."""

    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self._keys: dict[str, PublicKey] = {}
        for key in keys:
            # In a set joined from older and newer files, an older copy must not hide a compromise.
            if key.kid not in self._keys or key.compromised_from is not None:
                self._keys[key.kid] = key

    def __iter__(self) -> Iterator[PublicKey]:
        return iter(self._keys.values())

    def find(self, purpose: Purpose, kid: str) -> PublicKey | None:
        key = self._keys.get(kid)
        return key if key is not None and key.purpose == purpose else None

    def jwks(self) -> dict[str, Any]:
        return {"keys": [key.jwk() for key in self]}

    @classmethod
    def from_jwks(cls, document: Any) -> "PublicKeys":
        """Read the gateway's keys from a JWK Set, passing over any others in it."""
        remedy = "use the deployment's keys/public.jwks.json, or its /.well-known/jwks.json"
        try:
            keys = [
                PublicKey(jwk["purpose"], Ed25519PublicKey.from_public_bytes(from_b64url(jwk["x"])), _compromise(jwk))
                for jwk in document["keys"]
                if jwk.get("crv") == "Ed25519" and jwk.get("purpose") in PURPOSES
            ]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ConfigurationError(f"this is not a valid JWK Set; {remedy}") from None
        if not keys:
            raise ConfigurationError(f"the JWK Set holds no gateway key; {remedy}")
        return cls(keys)


def _compromise(jwk: dict[str, Any]) -> dict[str, int] | None:
    if "compromised_from" not in jwk:
        return None
    if any(type(position) is not int for position in jwk["compromised_from"].values()):
        raise ValueError("a position is not a whole number")
    return dict(jwk["compromised_from"])


class Keys(Protocol):
    """A deployment's keys as they are at this moment: ask each time, since they rotate while serving."""

    def signer(self, purpose: Purpose) -> SigningKey: ...

    def public(self) -> PublicKeys: ...
