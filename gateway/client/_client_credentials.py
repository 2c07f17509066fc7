"""An identity token from an OAuth provider: kept while it lasts, and renewed by one request however many need it."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gateway.client._credentials import ManagedToken, proof_for, unverified_claims
from gateway.client._flows import Flow, Runtime
from gateway.client._token_endpoint import AuthMethod, Form, Secret, TokenEndpoint
from gateway.client._transports import Trust
from gateway.model.encoding import Clock
from gateway.model.errors import ConfigurationError, GatewayError
from gateway.model.processes import PerProcess
from gateway.model.proof_keys import Proof

_log = logging.getLogger("gateway.client")

_ASSUMED_LIFETIME = 300.0
_COOLDOWN_SECONDS = 10.0


@dataclass(frozen=True)
class _Held:
    token: str = field(repr=False)
    asked_at: float
    lifetime: float
    replaces_refused: bool

    def is_usable(self, now: float) -> bool:
        """It must still be good when it arrives. A clock that was set back says nothing of its age."""
        return 0 <= now - self.asked_at < self.lifetime - min(self.lifetime / 10, 10)

    def is_due(self, now: float) -> bool:
        return now - self.asked_at >= self.lifetime - min(self.lifetime / 4, 300)


@dataclass
class _Fetching:
    """One process's request to the provider. A forked child must not wait for its parent's, which it never sees end."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    outcome: Future[str] | None = None
    ended_at: float = -math.inf


class ClientCredentials(ManagedToken):
    """OAuth's client credentials grant. Threads, event loops, forked processes and clients may share one."""

    def __init__(
        self,
        *,
        client_id: str,
        client_secret: Secret | None = None,
        issuer: str | None = None,
        token_url: str | None = None,
        scope: str | Iterable[str] | None = None,
        resource: str | Iterable[str] | None = None,
        audience: str | None = None,
        auth_method: AuthMethod | None = None,
        proof: Proof | None = None,
        ca: Trust = None,
        timeout: float = 10,
        clock: Clock = time.time,
    ) -> None:
        """Give `issuer`, whose discovery document names the token endpoint, or `token_url`. Nothing is sent yet.

        `client_secret` may be a function, which is called for each token. `resource` is RFC 8707's, and `audience` is
        Auth0's. `ca` is a PEM file of authorities to trust for the provider, or an SSLContext.

        With `proof`, its tokens are bound to that key or certificate, and a client that is given them proves it.
        A certificate may also stand in for the secret.
        """
        self._proof = proof_for(None, proof)
        self._endpoint = TokenEndpoint(issuer, token_url, client_id, client_secret, auth_method, proof, ca, timeout)
        asked: Form = {
            "grant_type": "client_credentials",
            "scope": " ".join(_texts(scope, "scope")),
            "resource": _texts(resource, "resource"),
            "audience": _texts(audience, "audience"),
        }
        self._form = {name: value for name, value in asked.items() if value}
        self._clock = clock
        self._held: _Held | None = None
        self._fetching = PerProcess(_Fetching)

    def _token(self, runtime: Runtime, refused: str | None) -> Flow[str]:
        found = self._held_or_coming(refused)
        if isinstance(found, str):
            return found
        token: str = yield asyncio.wrap_future(found) if runtime.is_async else found.result()
        return token

    def _held_or_coming(self, refused: str | None) -> str | Future[str]:
        fetching = self._fetching.get()
        with fetching.lock:
            held, now = self._held, self._clock()
            if held is None or not held.is_usable(now):
                return self._fetch_once(fetching, replaces_refused=False)
            # If the gateway refuses the replacement too, the cause is a setting. Providers ration tokens, so wait.
            if held.token == refused and not (held.replaces_refused and now - held.asked_at < _COOLDOWN_SECONDS):
                return self._fetch_once(fetching, replaces_refused=True)
            if held.is_due(now) and abs(now - fetching.ended_at) >= _COOLDOWN_SECONDS:
                self._fetch_once(fetching, replaces_refused=False)  # nobody waits for it
            return held.token

    def _fetch_once(self, fetching: _Fetching, *, replaces_refused: bool) -> Future[str]:
        """The request under way, or a new one. It has a thread of its own, so it outlives any caller's event loop."""
        if fetching.outcome is None:
            outcome: Future[str] = Future()
            outcome.set_running_or_notify_cancel()  # so that a cancelled caller does not cancel it for the others
            arguments = fetching, outcome, replaces_refused
            try:
                threading.Thread(target=self._fetch, args=arguments, name="gateway-token", daemon=True).start()
            except RuntimeError:  # Python 3.12.2 starts none while it exits, which is when the last snapshot is saved
                self._fetch(*arguments)
                return outcome
            fetching.outcome = outcome
        return fetching.outcome

    def _fetch(self, fetching: _Fetching, outcome: Future[str], replaces_refused: bool) -> None:
        try:
            try:
                asked_at = self._clock()
                answer = self._endpoint.request(self._form)
                held = self._held = _Held(answer["access_token"], asked_at, _lifetime(answer), replaces_refused)
            finally:
                with fetching.lock:
                    fetching.outcome, fetching.ended_at = None, self._clock()
        except BaseException as error:
            # The text of an error from the secret's function could hold anything.
            cause = error if isinstance(error, GatewayError) else type(error).__name__
            _log.warning("could not get an identity token: %s", cause)
            outcome.set_exception(error)
        else:
            outcome.set_result(held.token)

    def __repr__(self) -> str:
        return f"<ClientCredentials {self._endpoint.client_id!r} at {self._endpoint.where}>"


def _texts(given: str | Iterable[str] | None, name: str) -> list[str]:
    if given is None:
        return []
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) and text.strip().isprintable() for text in texts):
        raise ConfigurationError(f"{name} must be one line of text, or a list of them")
    return [text.strip() for text in texts if text.strip()]


def _lifetime(answer: dict[str, Any]) -> float:
    """`expires_in`, which some providers send as text and some not at all. Neither source needs the clocks to agree."""
    claims, seconds = unverified_claims(answer["access_token"]), []
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        seconds.append(float(answer["expires_in"]))
    with suppress(KeyError, TypeError, OverflowError):
        seconds.append(float(claims["exp"] - claims["iat"]))
    return min((value for value in seconds if 0 < value < math.inf), default=_ASSUMED_LIFETIME)
