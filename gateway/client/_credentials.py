"""Where a client's identity token comes from, and how one that the gateway refuses is replaced."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import SecretStr

from gateway.client._flows import THREADS, Flow, Runtime, run_blocking
from gateway.model import bindings, jsonvalue
from gateway.model.encoding import from_b64url
from gateway.model.errors import ConfigurationError, InvalidValue, Unauthenticated
from gateway.model.proof_keys import ClientCertificate, DpopKey, Proof

TokenSource = str | SecretStr | Callable[[], str] | Callable[[], Awaitable[str]]
Renewal = Callable[[], TokenSource | Awaitable[TokenSource] | None]

_TOKEN = re.compile(r"[!-~]+")
_JWT = re.compile(r"[\w=-]+\.[\w=-]+\.[\w=-]+", re.ASCII)


class ManagedToken(ABC):
    """A token function that a client can also wait for without blocking its event loop, and tell of a refusal."""

    _proof: Proof | None = None
    """What its tokens are bound to, if it knows."""

    def __call__(self) -> str:
        """The current token. This may block."""
        return run_blocking(self._token(THREADS, None))

    @abstractmethod
    def _token(self, runtime: Runtime, refused: str | None) -> Flow[str]:
        """The current token: if possible, not the one that the gateway has just `refused`."""


@dataclass(frozen=True)
class Presented:
    """A token and what proves it. They travel together, since another thread's renewal may replace both."""

    token: str = field(repr=False)
    proof: Proof | None


class Credentials:
    def __init__(
        self,
        source: TokenSource,
        renew: Renewal | None = None,
        *,
        proof: Proof | None = None,
        one_identity: bool = False,
    ) -> None:
        """With `one_identity`, which `renew` implies, every token must name whom the first one named."""
        self.proof = proof_for(source, proof)
        self._source = source
        self._renew = renew
        self._one_identity = one_identity or renew is not None
        self._first: str | None = None

    def for_one_identity(self) -> "Credentials":
        """A client's function may give another user's token for each request, but a task has one holder."""
        if self._one_identity or not callable(self._source):
            return self
        return type(self)(self._source, proof=self.proof, one_identity=True)

    def token(self, runtime: Runtime) -> Flow[Presented]:
        source = self._source
        token = yield from _token_from(source, runtime)
        if self._one_identity:
            self._first = self._first or token
            _require_same_identity(self._first, token)
        return self._presented(token, source)

    def replacement(self, refused: str, runtime: Runtime) -> Flow[Presented | None]:
        """Another token for the same identity, if there is one."""
        source, renew = self._source, self._renew
        token = yield from _token_from(source, runtime, refused)  # another thread may have renewed it already
        if token == refused and renew is not None:
            source = (yield runtime.invoke(lambda _: renew(), None)) or source
            token = yield from _token_from(source, runtime, refused)
        if token == refused:
            return None
        _require_same_identity(refused, token)
        self._source = source
        return self._presented(token, source)

    def _presented(self, token: str, source: TokenSource) -> Presented:
        """A source that `renew` returned may bind its tokens to a key of its own."""
        return Presented(token, proof_for(source, None) or self.proof)


def proof_for(source: object, proof: Proof | None) -> Proof | None:
    """The one that was given, or else the token source's own."""
    if not isinstance(proof, DpopKey | ClientCertificate | None):
        raise ConfigurationError("proof= must be DpopKey(file) or ClientCertificate(certificate, key)")
    own = source._proof if isinstance(source, ManagedToken) else None
    if own and proof and own.thumbprint != proof.thumbprint:
        raise ConfigurationError("proof= differs from the one that ClientCredentials binds its tokens to; leave it out")
    return proof or own


def identity_headers(token: str, proof: Proof | None, method: str, url: str) -> dict[str, str]:
    """For one attempt at one request. Only a token that is bound to a DPoP key is sent with a proof."""
    if isinstance(proof, DpopKey) and bindings.KEY in unverified_binding(token):
        return {"authorization": f"DPoP {token}", "dpop": proof._sign(method, url, ath=bindings.digest(token.encode()))}
    return {"authorization": f"Bearer {token}"}


def unverified_binding(token: str) -> dict[str, Any]:
    cnf = unverified_claims(token).get("cnf")
    return cnf if isinstance(cnf, dict) else {}


def unverified_claims(token: str) -> dict[str, Any]:
    """What a JWT says, or nothing if it is none. Good for refusing a token, and never for trusting one."""
    try:
        claims = jsonvalue.decode(from_b64url(token.split(".")[1]))
    except (IndexError, ValueError, InvalidValue):
        return {}
    return claims if isinstance(claims, dict) else {}


def looks_like_jwt(text: str) -> bool:
    return _JWT.fullmatch(text) is not None


def _token_from(source: TokenSource, runtime: Runtime, refused: str | None = None) -> Flow[str]:
    if isinstance(source, ManagedToken):
        return (yield from source._token(runtime, refused))
    token = (yield source()) if callable(source) else source
    if isinstance(token, SecretStr):
        token = token.get_secret_value()
    # A token read from a file often brings a byte order mark or a line end with it.
    if not isinstance(token, str) or not _TOKEN.fullmatch(token := token.strip("\ufeff \t\r\n")):
        raise Unauthenticated("token= is not an identity JWT; pass what `gateway identity issue` or your issuer gave")
    return token


def _require_same_identity(earlier: str, later: str) -> None:
    if later != earlier and _identity(later) != _identity(earlier):
        raise Unauthenticated(
            "the new identity token names someone other than the one that this work began with, so it was not sent; "
            "return a token for the same user, agent and tenant"
        )


def _identity(token: str) -> list[Any]:
    claims = unverified_claims(token)
    actor = claims.get("act")
    agent = actor.get("sub") if isinstance(actor, dict) else None
    return [claims.get("iss"), claims.get("tenant"), claims.get("sub"), agent]
