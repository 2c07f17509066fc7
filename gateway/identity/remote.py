"""Another server's public keys: cached, and trusted through an outage for a bounded time."""

import logging
import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from gateway.model.encoding import Clock
from gateway.model.errors import Unavailable

_log = logging.getLogger("gateway.identity")

_K = TypeVar("_K")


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
