"""Each operation is written once, as a generator, and runs either blocking or under asyncio.

A flow yields whatever may need awaiting: `answer = yield transport.send(...)`. In a blocking client that is the answer
already, and comes straight back. In an async client it is an awaitable, and the flow gets its result or its exception.
"""

import asyncio
import functools
import inspect
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")

Flow = Generator[Any, Any, R]

_NOT_ASYNC = "a blocking call was given an async function; use its async twin: AsyncClient, or atrim_history"


@dataclass(frozen=True)
class Batch(Generic[R]):
    """Some items of a listing, and the flow that fetches the ones after them."""

    items: Iterable[R] | AsyncIterable[R]
    rest: "Flow[Batch[R]] | None" = None


def run_blocking(flow: Flow[R]) -> R:
    try:
        step = next(flow)
        while True:
            if inspect.iscoroutine(step):
                step.close()
                step = flow.throw(TypeError(_NOT_ASYNC))
            else:
                step = flow.send(step)
    except StopIteration as finished:
        result: R = finished.value
        return result
    finally:
        flow.close()


async def run_async(flow: Flow[R]) -> R:
    try:
        step = next(flow)
        while True:
            try:
                outcome = await step if inspect.isawaitable(step) else step
            except BaseException as error:  # cancellation too, so that the flow releases what it holds
                step = flow.throw(error)
            else:
                step = flow.send(outcome)
    except StopIteration as finished:
        result: R = finished.value
        return result


class operation(Generic[P, R]):
    """Marks a flow as a public method: a plain one on `Blocking` classes, a coroutine on `Awaiting` ones."""

    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[R]]) -> None:
        self.flow = flow

    @overload
    def __get__(self, instance: "Blocking", owner: Any = None) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: "Awaiting", owner: Any = None) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, instance: None, owner: Any = None) -> Any: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self  # only type checkers ask: every concrete class holds a real method in its place

    def blocking(self) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            return run_blocking(self.flow(*args, **kwargs))

        return method

    def awaiting(self) -> Callable[..., Any]:
        async def method(*args: Any, **kwargs: Any) -> Any:
            return await run_async(self.flow(*args, **kwargs))

        return method


class listing(Generic[P, R]):
    """Like `operation`, for a method whose caller iterates: with `for`, or with `async for`."""

    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[Batch[R]]]) -> None:
        self.flow: Callable[..., Any] = flow

    @overload
    def __get__(self, instance: "Blocking", owner: Any = None) -> Callable[P, Iterator[R]]: ...
    @overload
    def __get__(self, instance: "Awaiting", owner: Any = None) -> Callable[P, AsyncIterator[R]]: ...
    @overload
    def __get__(self, instance: None, owner: Any = None) -> Any: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    def blocking(self) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Iterator[R]:
            rest = self.flow(*args, **kwargs)
            while rest is not None:
                batch = run_blocking(rest)
                yield from batch.items
                rest = batch.rest

        return method

    def awaiting(self) -> Callable[..., Any]:
        async def method(*args: Any, **kwargs: Any) -> AsyncIterator[R]:
            rest = self.flow(*args, **kwargs)
            while rest is not None:
                batch = await run_async(rest)
                if isinstance(batch.items, AsyncIterable):
                    async for item in batch.items:
                        yield item
                else:
                    for item in batch.items:
                        yield item
                rest = batch.rest

        return method


def _install_methods(cls: type, style: str) -> None:
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, operation | listing):
            method = functools.wraps(member.flow)(getattr(member, style)())
            method.__qualname__ = f"{cls.__name__}.{name}"
            setattr(cls, name, method)


class Blocking:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _install_methods(cls, "blocking")


class Awaiting:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _install_methods(cls, "awaiting")


@dataclass(frozen=True)
class Runtime:
    """The few things that flows do differently with threads and with asyncio."""

    is_async: bool
    sleep: Callable[[float], Any]
    lock: Callable[[], Any]
    invoke: Callable[[Callable[[Any], Any], Any], Any]
    """Call a function of the user's."""
    later: Callable[[float, Callable[[], Flow[None]]], Any]
    """Run a flow in the background after a delay. What it returns has `cancel()`."""
    loop: Callable[[], object]
    """The event loop on which `later` would depend, if any."""
    to_the_end: Callable[[Flow[Any], Callable[[Any], Flow[None]] | None], Any]
    """Run a flow that a cancellation must wait for. After one, its result goes to the second argument."""
    detached: Callable[[Flow[Any]], Any]
    """Run a flow that goes on alone after a cancellation."""


class _AsyncLock:
    """First come, first served, as `asyncio.Lock` is. Unlike that, it may be used from several event loops."""

    def __init__(self) -> None:
        self._guard = threading.RLock()
        self._turns: dict[Future[None], asyncio.Task[Any]] = {}  # the holder's is the first
        self._stranded: list[asyncio.Task[Any]] = []  # kept, since collecting one would release another's turn

    async def acquire(self) -> None:
        turn: Future[None] = Future()
        turn.set_running_or_notify_cancel()  # so that cancelling the waiter leaves it as it is
        job = asyncio.current_task()
        assert job is not None
        with self._guard:
            self._turns[turn] = job
            if len(self._turns) == 1:
                return
        try:
            given = asyncio.wrap_future(turn)
            while not given.done():
                self._pass_over_closed_loops()
                await asyncio.wait([given], timeout=1)
        except BaseException:
            self._leave(turn)
            raise

    def release(self) -> None:
        with self._guard:
            if self._turns:
                self._leave(next(iter(self._turns)))

    def _pass_over_closed_loops(self) -> None:
        """`loop.close()`, unlike `asyncio.run`, cancels nothing, so what waits in that loop never ends."""
        with self._guard:
            for turn, job in reversed([*self._turns.items()]):
                if job.get_loop().is_closed():
                    self._stranded.append(job)
                    self._leave(turn)

    def _leave(self, turn: Future[None]) -> None:
        with self._guard:
            was_first = next(iter(self._turns), None) is turn
            self._turns.pop(turn, None)
            if was_first and self._turns:
                next(iter(self._turns)).set_result(None)


def _later_in_thread(delay: float, flow: Callable[[], Flow[None]]) -> threading.Timer:
    context = copy_context()  # a token function may read the current user from it
    timer = threading.Timer(delay, context.run, [lambda: run_blocking(flow())])
    timer.daemon = True
    timer.start()
    return timer


_BACKGROUND: set[asyncio.Task[Any]] = set()  # the loop itself keeps only weak references


def _later_in_loop(delay: float, flow: Callable[[], Flow[None]]) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(delay, lambda: _as_job(flow()))


async def _invoke_off_loop(function: Callable[[Any], Any], argument: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(argument)
    result = await asyncio.to_thread(function, argument)
    return await result if inspect.isawaitable(result) else result


def _as_job(flow: Flow[R]) -> asyncio.Task[R]:
    job = asyncio.create_task(run_async(flow))
    _BACKGROUND.add(job)
    job.add_done_callback(_BACKGROUND.discard)
    return job


async def _despite_cancellation(flow: Flow[R], if_cancelled: Callable[[R], Flow[None]] | None) -> R:
    job = _as_job(flow)
    try:
        return await asyncio.shield(job)
    except asyncio.CancelledError:
        with suppress(Exception):  # the cancellation is what the caller must hear of
            result = await asyncio.shield(job)
            if if_cancelled is not None:
                await _despite_cancellation(if_cancelled(result), None)
        raise


def _invoke(function: Callable[[Any], Any], argument: Any) -> Any:
    return function(argument)


THREADS = Runtime(
    is_async=False,
    sleep=time.sleep,
    lock=threading.Lock,
    invoke=_invoke,
    later=_later_in_thread,
    loop=lambda: None,
    to_the_end=lambda flow, _: run_blocking(flow),
    detached=run_blocking,
)
ASYNCIO = Runtime(
    is_async=True,
    sleep=asyncio.sleep,
    lock=_AsyncLock,
    invoke=_invoke_off_loop,
    later=_later_in_loop,
    loop=asyncio.get_running_loop,
    to_the_end=_despite_cancellation,
    detached=lambda flow: asyncio.shield(_as_job(flow)),
)
