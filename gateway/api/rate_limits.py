"""A rate limit for each caller, shared by one server's workers."""

import hashlib
import math
import os
import struct
import time
from multiprocessing.sharedctypes import RawArray
from typing import Self

from gateway.model.errors import RateLimited
from gateway.model.identity import Caller
from gateway.settings import ServerSettings

_SLOTS = 1 << 16


class OverLimit(RateLimited):
    def __init__(self, wait: float) -> None:
        self.retry_after = max(1, math.ceil(wait))
        super().__init__(
            f"this caller is over its rate limit; try again in {self.retry_after} s, "
            "or have an operator raise server.requests_per_second"
        )


class RateLimiter:
    """The generic cell rate algorithm, which needs one time for each caller: when its allowance is whole again.

    The times live in a fixed table in shared memory. A caller has two slots, picked by a keyed hash, and counts the
    earlier, so it is slowed by others only if both collide. There is no lock that a killed worker could leave held;
    workers that meet in the same microsecond let one request too many through.
    """

    def __init__(self, per_second: float, burst: int) -> None:
        self._cost = 1 / per_second
        self._allowance = (burst - 1) * self._cost
        self._key = os.urandom(16)
        self._whole_at = RawArray("d", _SLOTS)

    @classmethod
    def from_settings(cls, settings: ServerSettings) -> Self | None:
        return None if settings.requests_per_second is None else cls(settings.requests_per_second, settings.burst)

    def take(self, caller: Caller) -> None:
        name = ascii((caller.tenant, caller.identity.issuer, caller.identity.subjects)).encode()
        first, second = struct.unpack("HH", hashlib.blake2s(name, key=self._key, digest_size=4).digest())
        table, now = self._whole_at, time.monotonic()
        whole_at = max(now, min(table[first], table[second]))
        if (wait := whole_at - now - self._allowance) > 1e-6:
            raise OverLimit(wait)
        for slot in (first, second):
            table[slot] = max(table[slot], whole_at + self._cost)
