"""From a bearer token to a caller."""

import hashlib
import threading
from dataclasses import dataclass
from typing import Protocol

from cachetools import LRUCache

from gateway.identity import jws, paths
from gateway.identity.claims import read_caller
from gateway.identity.local import LOCAL_ISSUER
from gateway.identity.oidc import OidcIssuer
from gateway.identity.settings import TRUST_DOMAIN, ClaimSettings, IdentitySettings
from gateway.identity.tokens import token_issuer
from gateway.model.encoding import Clock
from gateway.model.errors import Unauthenticated
from gateway.model.identity import Caller
from gateway.model.keys import Keys

CACHED_IDENTITIES = 4096


class _Issuer(Protocol):
    @property
    def audience(self) -> str | list[str]: ...

    @property
    def settings(self) -> ClaimSettings: ...

    def verify(self, token: jws.Unverified) -> tuple[jws.Claims, object]:
        """The claims, and what `trusts` needs to recognise the key that signed them."""

    def trusts(self, key: object) -> bool: ...

    def close(self) -> None: ...


@dataclass
class _LocalIssuer:
    keys: Keys
    audience: str
    settings: ClaimSettings

    def verify(self, token: jws.Unverified) -> tuple[jws.Claims, str]:
        key = token.gateway_key(jws.IDENTITY, self.keys.public())
        return token.verify(key.key, "EdDSA"), key.kid

    def trusts(self, key: object) -> bool:
        return self.keys.public().find("identity", str(key)) is not None

    def close(self) -> None:
        """The keys belong to whoever passed them in."""


@dataclass(frozen=True)
class _Verified:
    caller: Caller
    lifetime: jws.Lifetime
    issuer: _Issuer
    key: object


class Authenticator:
    """Thread-safe. A signature is checked once; expiry, and that its key is still published, on every call."""

    def __init__(self, settings: IdentitySettings, keys: Keys, deployment: str, clock: Clock) -> None:
        self._leeway = settings.leeway
        self._clock = clock
        self._own_issuer = token_issuer(deployment)
        self._issuers: dict[str, _Issuer] = {}
        for entry in settings.issuers:
            self._issuers[entry.issuer] = provider = OidcIssuer(entry, settings.audience, clock)
            provider.check_file()
        if settings.local_issuer:
            local = ClaimSettings(issuer=LOCAL_ISSUER, tenants=["*"])
            self._issuers[LOCAL_ISSUER] = _LocalIssuer(keys, settings.audience, local)
        self._cache: LRUCache[bytes, _Verified] = LRUCache(CACHED_IDENTITIES)
        self._caching = threading.Lock()

    def authenticate(self, token: str) -> Caller:
        """Raises `Unauthenticated`, or `Unavailable` if the issuer's keys cannot be had. It may wait for a fetch."""
        token = token.strip()
        name = hashlib.sha256(token[: jws.MAX_TOKEN_LENGTH + 1].encode(errors="replace")).digest()
        with self._caching:
            verified = self._cache.get(name)
        if verified is not None:
            verified.lifetime.require(self._clock(), self._leeway)
            if verified.issuer.trusts(verified.key):
                return verified.caller
        verified = self._verify(jws.parse(token))
        with self._caching:
            self._cache[name] = verified
        return verified.caller

    def settings_for(self, token: jws.Unverified) -> ClaimSettings:
        return self._issuer_of(token).settings

    def close(self) -> None:
        for issuer in self._issuers.values():
            issuer.close()

    def _issuer_of(self, token: jws.Unverified) -> _Issuer:
        if token.issuer == self._own_issuer:
            raise token.not_a(jws.IDENTITY)
        # A JWT-SVID is its trust domain's, whatever `iss` it has.
        issuer = self._issuers.get(token.issuer) or self._issuers.get(token.trust_domain or "")
        if issuer is None:
            if token.issuer == LOCAL_ISSUER:
                raise Unauthenticated("the local issuer is off; get a token from your identity provider")
            raise Unauthenticated("the token's issuer is not trusted; use one that identity.issuers lists, exactly")
        if TRUST_DOMAIN.fullmatch(issuer.settings.issuer) and token.trust_domain != issuer.settings.issuer:
            raise Unauthenticated("the token's `sub` is not a SPIFFE id in its issuer's trust domain; get a JWT-SVID")
        return issuer

    def _verify(self, token: jws.Unverified) -> _Verified:
        issuer = self._issuer_of(token)
        claims, key = issuer.verify(token)
        path = issuer.settings.audience_claim
        jws.require_audience({paths.shown(path): paths.find(claims, path)}, issuer.audience, paths.shown(path))
        lifetime = jws.Lifetime.of(claims)
        lifetime.require(self._clock(), self._leeway)
        return _Verified(read_caller(claims, issuer.settings), lifetime, issuer, key)
