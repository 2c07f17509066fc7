"""Puts a LangChain tool behind the effect gate.

The gate sits between the tool's validation and its body, so it sees the arguments after every edit, default and
coercion: what an approver is shown is what runs.
"""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from gateway import ConfigurationError, EffectContext, EffectFailed
from gateway.integrations.langgraph._arguments import ArgumentReader
from gateway.integrations.langgraph._bridge import off_loop
from gateway.integrations.langgraph._gate import Attempt, NotCarriedOut, Recorded, Rule

T = TypeVar("T")

_call_id: ContextVar[tuple[str | None] | None] = ContextVar("gateway_guarded_call", default=None)
_effect: ContextVar[EffectContext | None] = ContextVar("gateway_effect", default=None)


def current_effect() -> EffectContext:
    """Inside a guarded tool: the `grant` for this one action, and its `idempotency_key`."""
    effect = _effect.get()
    if effect is None:
        raise ConfigurationError("no effect is under way; call this inside a tool that saver.guard has wrapped")
    return effect


def inside_guard() -> bool:
    return _call_id.get() is not None


def guarded(tool: BaseTool | Callable[..., Any], rule: Rule) -> BaseTool:
    """A copy that keeps the tool's class, schema and injected arguments."""
    original = tool if isinstance(tool, BaseTool) else as_tool(tool)
    if "_guard" in vars(original):
        raise ConfigurationError(f"the tool {original.name} has a guard already; use guard or middleware, not both")
    copy = original.model_copy()
    guard = _Guard(original, copy, rule)
    methods = {"run": guard.run, "arun": guard.arun, "_run": guard.body, "_arun": guard.abody}
    for name, method in methods.items():
        # LangChain reads a body's signature to decide what to pass it.
        vars(copy)[name] = functools.wraps(getattr(original, name))(_as_function(method))
    vars(copy)["_guard"] = guard
    return copy


def _as_function(method: Callable[..., Any]) -> Callable[..., Any]:
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    return awaiting if inspect.iscoroutinefunction(method) else lambda *args, **kwargs: method(*args, **kwargs)


class _Guard:
    def __init__(self, original: BaseTool, copy: BaseTool, rule: Rule) -> None:
        self._original, self._copy, self._rule = original, copy, rule
        self._arguments = ArgumentReader(original)

    def run(self, /, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        try:
            with _set(_call_id, (tool_call_id,)):
                return type(self._copy).run(self._copy, *args, tool_call_id=tool_call_id, **kwargs)
        except NotCarriedOut as refusal:
            return self._tell(refusal, tool_call_id)

    async def arun(self, /, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        try:
            with _set(_call_id, (tool_call_id,)):
                return await type(self._copy).arun(self._copy, *args, tool_call_id=tool_call_id, **kwargs)
        except NotCarriedOut as refusal:
            return self._tell(refusal, tool_call_id)

    def body(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._attempt(args, kwargs) as attempt:
            for save in attempt.saves():
                save.result()
            outcome = attempt.start()
            if isinstance(outcome, EffectContext):
                try:
                    with _set(_effect, outcome):
                        result = self._original._run(*args, **kwargs)
                except EffectFailed as failure:
                    raise attempt.fail(failure) from None
                attempt.finish(result)
                return result
        if isinstance(outcome, GraphInterrupt):
            wait(_others(attempt))
            raise outcome
        return self._replay(outcome)

    async def abody(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._attempt(args, kwargs) as attempt:
            for save in attempt.saves():
                await asyncio.wrap_future(save)
            outcome = await off_loop(attempt.start)
            if isinstance(outcome, EffectContext):
                try:
                    with _set(_effect, outcome):
                        result = await self._original._arun(*args, **kwargs)
                except EffectFailed as failure:
                    raise await off_loop(attempt.fail, failure) from None
                await off_loop(attempt.finish, result)
                return result
        if isinstance(outcome, GraphInterrupt):
            await asyncio.gather(*map(asyncio.wrap_future, _others(attempt)))
            raise outcome
        return self._replay(outcome)

    def _attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
        config: RunnableConfig = ensure_config()
        return Attempt(self._rule, config, self._arguments.read(args, kwargs), _current_call_id())

    def _tell(self, refusal: NotCarriedOut, call_id: str | None) -> ToolMessage:
        if call_id is None:
            raise refusal.error from None
        return ToolMessage(refusal.text, tool_call_id=call_id, name=self._copy.name, status="error")

    def _replay(self, recorded: Recorded) -> Any:
        result = recorded.result
        if self._copy.response_format == "content_and_artifact" and not isinstance(result, tuple):
            return result, None
        return _answering(result, _current_call_id())


def _current_call_id() -> str | None:
    return (_call_id.get() or (None,))[0]


def _others(attempt: Attempt) -> list[Any]:
    return attempt.others() if _effect.get() is None else []  # a guarded tool that calls another would await itself


def _answering(result: Any, call_id: str | None) -> Any:
    """A result that was recorded under a business key answered another call than this."""
    if isinstance(result, ToolMessage) and call_id and result.tool_call_id != call_id:
        return result.model_copy(update={"tool_call_id": call_id, "id": None})
    if isinstance(result, Command) and isinstance(result.update, dict):
        update = {key: _answering(value, call_id) for key, value in result.update.items()}
        return dataclasses.replace(result, update=update)
    return [_answering(item, call_id) for item in result] if type(result) is list else result


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
