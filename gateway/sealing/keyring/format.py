"""What `keyring.json` holds. Nothing in it is usable without a key-encryption key."""

import hashlib
from typing import Any, Literal, Self

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, model_validator

from gateway.model.encoding import from_b64url
from gateway.model.keys import PURPOSES, PublicKey, Purpose

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class StoredKek(_Record):
    kind: str
    handle: str
    probe: str
    """Known bytes wrapped by this key, so that a wrong key is found at start-up."""


class StoredSigningKey(_Record):
    public: str
    private: str | None = None
    """Wrapped by its version's key-encryption key, and dropped when a later version becomes active."""
    compromised_from: dict[str, int] | None = None
    """By tenant, the first log position at which the key is not trusted."""


class Version(_Record):
    """One key-encryption key, and one signing key of each purpose."""

    number: int = Field(ge=1, lt=2**32)
    created_at: str
    kek: StoredKek | None = None
    keys: dict[Purpose, StoredSigningKey]

    def public_key(self, purpose: Purpose) -> PublicKey:
        return PublicKey(purpose, Ed25519PublicKey.from_public_bytes(from_b64url(self.keys[purpose].public)))


class Document(_Record):
    format: Literal[1]
    deployment: str = Field(pattern=r"^[a-z0-9]{16}$")
    revision: int = Field(ge=0, lt=2**53)
    """Counts writes, so that a running gateway notices an older file."""
    active: int
    """A version after this one is published, but nothing is signed or wrapped with it yet."""
    versions: list[Version]
    check: str = ""
    """`digest()`, wrapped by the active key-encryption key: nobody adds a trusted key without holding that."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if [version.number for version in self.versions] != list(range(1, len(self.versions) + 1)):
            raise ValueError("versions are not numbered from 1")
        if not 1 <= self.active <= len(self.versions) or self.current.kek is None:
            raise ValueError("the active version is missing")
        if any(set(version.keys) != set(PURPOSES) for version in self.versions):
            raise ValueError("a purpose has no key")
        return self

    @property
    def current(self) -> Version:
        return self.versions[self.active - 1]

    def digest(self) -> bytes:
        return hashlib.sha256(rfc8785.dumps(self.model_dump(exclude={"check"}, exclude_none=True))).digest()

    def jwks(self) -> dict[str, Any]:
        keys = []
        for version in self.versions:
            for purpose, stored in version.keys.items():
                jwk = version.public_key(purpose).jwk()
                if stored.compromised_from is None:
                    keys.append(jwk)
                elif purpose in ("seal", "log"):  # earlier evidence needs these; a token has no place in the log
                    keys.append(jwk | {"compromised_from": dict(stored.compromised_from)})
        return {"keys": keys}
