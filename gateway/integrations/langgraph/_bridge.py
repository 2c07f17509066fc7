"""The integration is written once, as blocking code. Async graphs run it in threads, and keep their loop free."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from gateway import AsyncClient, AsyncTask, ConfigurationError

R = TypeVar("R")

_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("gateway_langgraph_loop", default=None)


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Not the loop's own pool, which blocking nodes can fill while they wait for a save. A fork needs a new one."""
    return ThreadPoolExecutor(64, thread_name_prefix="gateway-langgraph")


async def off_loop(function: Callable[..., R], *args: Any) -> R:
    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(_loop.set, loop)
    return await loop.run_in_executor(_threads(os.getpid()), context.run, function, *args)


async def iterate_off_loop(items: Iterator[R]) -> AsyncIterator[R]:
    end: Any = object()
    while (item := await off_loop(next, items, end)) is not end:
        yield item


class Blocking:
    """An `AsyncClient` or `AsyncTask` with its twin's blocking methods, for those threads."""

    def __init__(self, target: AsyncClient | AsyncTask, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._target, self._home = target, loop

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        return (lambda *args, **kwargs: self._finish(member(*args, **kwargs))) if callable(member) else member

    def _finish(self, result: Any) -> Any:
        if inspect.isasyncgen(result):
            end = object()
            return iter(lambda: self._wait(anext(result, end)), end)
        if inspect.iscoroutine(result):
            result = self._wait(result)
        return Blocking(result, _loop.get()) if isinstance(result, AsyncClient | AsyncTask) else result

    def _wait(self, awaitable: Awaitable[Any]) -> Any:
        async def outcome() -> Any:
            return await awaitable

        loop = _loop.get() or self._home
        if loop is None or asyncio._get_running_loop() is loop:
            getattr(awaitable, "close", lambda: None)()
            raise ConfigurationError(
                "this saver has an AsyncClient, so it takes only async calls such as ainvoke and aget_state; "
                "give it a Client, which serves both kinds"
            )
        return asyncio.run_coroutine_threadsafe(outcome(), loop).result()
