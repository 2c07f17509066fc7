"""Pools of HTTP connections. A connection belongs to one process, and under asyncio to one event loop."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import httpx

from gateway.model.processes import PerProcess, this_process

_Opened = tuple[httpx.AsyncClient, AsyncGenerator[None, None]]


class LoopPools:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._by_loop: PerProcess[dict[asyncio.AbstractEventLoop, _Opened]] = PerProcess(dict)

    async def get(self) -> httpx.AsyncClient:
        """The running loop's."""
        pools, loop = self._by_loop.get(), asyncio.get_running_loop()
        if loop not in pools:
            for ended in [other for other in pools.copy() if other.is_closed()]:
                pools.pop(ended, None)
            pool = httpx.AsyncClient(**self._options)
            closer = _closing_with_loop(pool)
            pools[loop] = pool, closer
            await anext(closer)
        return pools[loop][0]

    async def close(self) -> None:
        """Each pool is closed by its own loop. Only the running one is waited for."""
        pools = self._by_loop.get()
        own = pools.pop(asyncio.get_running_loop(), None)
        pools.clear()  # asyncio closes a dropped generator in the loop that started it
        if own is not None:
            await own[1].aclose()


async def _closing_with_loop(pool: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """`asyncio.run` closes unfinished generators before it ends, which is the last chance to close a connection."""
    process = this_process()
    try:
        yield
    finally:
        if process == this_process():
            await pool.aclose()
