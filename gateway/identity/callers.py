"""From a token, and any proof of its key, to a caller."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cachetools import LRUCache

from gateway.identity import jws, paths, proofs
from gateway.identity.claims import read_caller
from gateway.identity.local import LOCAL_ISSUER
from gateway.identity.oidc import OidcIssuer
from gateway.identity.proofs import NOTHING, ProofId, Shown
from gateway.identity.settings import TRUST_DOMAIN, ClaimSettings, IdentitySettings
from gateway.identity.tokens import token_issuer
from gateway.model.encoding import Clock
from gateway.model.errors import Unauthenticated, Unavailable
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
    cnf: Any
    needs_proof: bool


@dataclass
class Admitted:
    """A token that was valid, and came with whatever proof it needs. Only `Authenticator.admit` makes one."""

    caller: Caller
    _verify_again: Callable[[], _Verified] = field(repr=False)
    lapsed: bool = False

    def still_valid(self) -> Caller:
        """For a request that has waited since: the token may have expired, or its issuer's key been withdrawn."""
        try:
            return self._verify_again().caller
        except Unauthenticated:
            self.lapsed = True
            raise


def _cannot_spend(_: ProofId) -> bool:
    raise Unavailable("a DPoP proof cannot be checked without the database; send the call to a running gateway")


class Authenticator:
    """Thread-safe. A signature is checked once; expiry, the issuer's key and the caller's proof on every call."""

    def __init__(
        self,
        settings: IdentitySettings,
        keys: Keys,
        deployment: str,
        clock: Clock,
        spend: Callable[[ProofId], bool] = _cannot_spend,
    ) -> None:
        """`spend` records a DPoP proof, and says whether it was new."""
        self._spend = spend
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

    def authenticate(self, token: str, shown: Shown = NOTHING) -> Caller:
        """Raises `Unauthenticated`, or `Unavailable` without the issuer's keys or the database. It may block."""
        return self.admit(token, shown).caller

    def admit(self, token: str, shown: Shown, limit: Callable[[Caller], None] | None = None) -> Admitted:
        """`authenticate`, with a rate limit.

        `limit` comes after the proof, so that a stolen token uses up nobody's rate, and before anything is written.
        """
        token = token.strip()
        verified, proof = self._verified(token), None
        if verified.needs_proof or shown.dpop is not None:
            proof = proofs.require_proof(token, proofs.read_binding(verified.cnf), shown, self._clock())
        if limit is not None:
            limit(verified.caller)
        if proof is not None and not self._spend(proof):
            raise proofs.replayed()
        return Admitted(verified.caller, lambda: self._verified(token))

    def describe(self, token: str) -> tuple[Caller, bool]:
        """Whom a token names, and whether it needs proof. It checks none, so the service does not offer it."""
        verified = self._verified(token.strip())
        if verified.needs_proof:
            proofs.read_binding(verified.cnf)
        return verified.caller, verified.needs_proof

    def settings_for(self, token: jws.Unverified) -> ClaimSettings:
        return self._issuer_of(token).settings

    def close(self) -> None:
        for issuer in self._issuers.values():
            issuer.close()

    def _verified(self, token: str) -> _Verified:
        name = hashlib.sha256(token[: jws.MAX_TOKEN_LENGTH + 1].encode(errors="replace")).digest()
        with self._caching:
            verified = self._cache.get(name)
        if verified is not None:
            verified.lifetime.require(self._clock(), self._leeway)
            if verified.issuer.trusts(verified.key):
                return verified
        verified = self._verify(jws.parse(token))
        with self._caching:
            self._cache[name] = verified
        return verified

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
        needs_proof = issuer.settings.require_proof or (isinstance(issuer, _LocalIssuer) and "cnf" in claims)
        return _Verified(read_caller(claims, issuer.settings), lifetime, issuer, key, claims.get("cnf"), needs_proof)
