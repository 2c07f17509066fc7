"""Another server's public keys: fetched within bounds, cached, and trusted through an outage for a bounded time."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import httpx

from gateway.model.encoding import Clock, visible
from gateway.model.errors import Unavailable
from gateway.model.outbound import tls_context
from gateway.model.urls import may_use_proxy

MAX_DOCUMENT_BYTES = 2**20
_log = logging.getLogger("gateway.identity")

_K = TypeVar("_K")


class JsonClient:
    """Follows no redirect, and bounds an answer's size and the time that its body takes."""

    def __init__(self, url: str, ca_file: Path | None, timeout: float) -> None:
        self._timeout = timeout
        # A proxy may carry TLS, which it cannot alter, but never plain loopback traffic.
        self._http = httpx.Client(verify=tls_context(ca_file, "ca_file"), timeout=timeout, trust_env=may_use_proxy(url))

    def request(self, url: str, body: Any = None, bearer: str | None = None, **form: Any) -> dict[str, Any]:
        """GET, or POST a JSON body or a form (httpx's `data` and `auth`). Raises unless a 200 brings a JSON object."""
        method = "GET" if body is None and not form else "POST"
        deadline = time.monotonic() + self._timeout
        headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        if bearer is not None:
            if not (bearer.isascii() and bearer.isprintable()):
                raise Unavailable("the bearer token is not one line of ASCII")
            headers["Authorization"] = f"Bearer {bearer}"
        data = bytearray()
        try:
            with self._http.stream(method, url, json=body, headers=headers, **form) as response:
                if response.status_code != 200:
                    raise Unavailable(f"{visible(url)} answered {response.status_code}")
                for piece in response.iter_bytes():
                    data += piece
                    if len(data) > MAX_DOCUMENT_BYTES or time.monotonic() > deadline:
                        raise Unavailable(f"the answer from {visible(url)} is too large or too slow")
            document = json.loads(data)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = "its certificate is not trusted" if "CERTIFICATE_VERIFY" in str(error) else type(error).__name__
            raise Unavailable(f"cannot reach {visible(url)} ({cause})") from None
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise Unavailable(f"{visible(url)} did not answer with a JSON object")
        return document

    def close(self) -> None:
        self._http.close()


class KeyCache(Generic[_K]):
    """Thread-safe. `fetch` raises `Unavailable`, and runs at most twice per `cooldown` whatever tokens arrive."""

    def __init__(self, fetch: Callable[[], _K], clock: Clock, *, max_age: float, grace: float, cooldown: float) -> None:
        self._fetch = fetch
        self._clock = clock
        self._max_age = max_age
        self._grace = grace
        self._cooldown = min(cooldown, max_age)
        self._fetching = threading.Lock()
        self._held: tuple[_K, float] | None = None
        self._failure = ""
        # Timed apart, so that a routine fetch just before a rotation does not delay finding the new key.
        self._last_attempt = {"stale": -math.inf, "unknown key": -math.inf}

    def get(self, suffices: Callable[[_K], bool]) -> _K:
        """The keys, fetched again first if they are old or do not suffice. They may still not suffice."""
        fresh = self._within(self._max_age)
        if fresh is not None and suffices(fresh):
            return fresh
        usable = self._within(self._max_age + self._grace)
        # During a slow fetch, only callers with nothing to go on wait for it.
        if self._fetching.acquire(blocking=usable is None or not suffices(usable)):
            try:
                fresh = self._within(self._max_age)
                if fresh is None or not suffices(fresh):
                    self._refresh("stale" if fresh is None else "unknown key")
            finally:
                self._fetching.release()
        usable = self._within(self._max_age + self._grace)
        if usable is None:
            raise Unavailable(
                f"the keys that verify this token cannot be had: {self._failure}; check that server, then try again"
            )
        return usable

    def _within(self, age: float) -> _K | None:
        held = self._held
        # abs: a clock that is set back must not keep old keys fresh.
        return held[0] if held is not None and abs(self._clock() - held[1]) < age else None

    def _refresh(self, why: str) -> None:
        if abs(self._clock() - self._last_attempt[why]) < self._cooldown:
            return
        try:
            self._held = self._fetch(), self._clock()
        except Unavailable as error:
            self._failure = str(error)
            _log.warning("could not fetch public keys: %s", error)
        finally:
            self._last_attempt[why] = self._clock()
