"""Tools behind the effect gate."""

import asyncio
import dataclasses
import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import FunctionTool, ToolApprovalItem, ToolOriginType, function_tool
from agents.function_schema import function_schema
from agents.tool_context import ToolContext
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from gateway import AsyncClient, AsyncTask, ConfigurationError, Denied, EffectContext, EffectFailed, EffectMismatch

_FOR_THE_MODEL = {"action_rejected", "action_repeated", "action_unlisted", "redacted_argument"}
"""Denials that waiting will not cure. The model is told, and may try something else."""
_EFFECT_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,199}")


@dataclass
class RunSegment:
    """A stretch of a run, from one release of its state to the next pause."""

    client: AsyncClient
    task: AsyncTask
    wait: float
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    failure: Exception | None = None


current_segment: ContextVar[RunSegment] = ContextVar("gateway_leg")
_effect: ContextVar[EffectContext] = ContextVar("gateway_effect")


def current_effect() -> EffectContext:
    """Inside a guarded tool: its grant, its idempotency key, and its arguments as they were approved."""
    try:
        return _effect.get()
    except LookupError:
        raise ConfigurationError("current_effect() works only inside a tool made with @guarded_tool") from None


def guarded_tool(
    *,
    action: str,
    key: Callable[[dict[str, Any]], str] | None = None,
    reconcile: Callable[[EffectContext], Any] | None = None,
    name: str | None = None,
    description: str | None = None,
) -> Callable[[Callable[..., Any]], FunctionTool]:
    """Use in place of `@function_tool`. `action` is the tool's name in policy.

    `key` makes the effect's key from the arguments; by default it is the call's id. `reconcile` is as in `task.effect`.
    """

    def decorate(function: Callable[..., Any]) -> FunctionTool:
        if isinstance(function, FunctionTool):
            raise ConfigurationError("use @guarded_tool in place of @function_tool, not on top of it")
        # By default the SDK turns an exception into text for the model, which would be recorded as a success.
        tool = function_tool(
            function, name_override=name, description_override=description, failure_error_function=None
        )
        guard = Guard(action, key, reconcile, function_schema(function).params_pydantic_model, tool.on_invoke_tool)
        return dataclasses.replace(tool, on_invoke_tool=guard, needs_approval=True)

    return decorate


@dataclass(frozen=True)
class Guard:
    name: str
    key: Callable[[dict[str, Any]], str] | None
    reconcile: Callable[[EffectContext], Any] | None
    parameters: type[BaseModel]
    invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]

    def action(self, arguments: str | None) -> dict[str, Any] | None:
        """None if the model's arguments do not fit the tool, or are not JSON that an approval can be bound to."""
        try:
            parsed = json.loads(arguments or "{}", parse_int=_exact_integer)
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
            # The tool would ignore an unknown argument, but policy and approvers would judge the call by it.
            self.parameters.model_validate(parsed, extra="forbid")
        except (ValueError, RecursionError):
            return None
        return {"name": self.name, "arguments": parsed}

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        segment = current_segment.get(None)
        if segment is None:
            raise ConfigurationError("a guarded tool runs only under run_agent; call that in place of Runner.run")
        # One at a time: when a call raises, the SDK cancels the others, and none of them should be in mid-effect.
        async with segment.turn:
            if segment.failure is not None:
                raise segment.failure
            try:
                return await self._perform(segment, context, arguments)
            except Exception as error:
                segment.failure = error
                raise

    async def _perform(self, segment: RunSegment, context: ToolContext[Any], arguments: str) -> Any:
        ran = False

        async def run(effect: EffectContext) -> Any:
            nonlocal ran
            ran, earlier = True, _effect.set(effect)
            try:
                return to_jsonable_python(await self.invoke(context, json.dumps(effect.arguments)), fallback=str)
            finally:
                _effect.reset(earlier)

        action = self.action(arguments)
        if action is None:
            return "Not done: the arguments are not valid for this tool. Correct them."
        key = context.tool_call_id if self.key is None else self.key(action["arguments"])
        if not _EFFECT_KEY.fullmatch(key):
            key = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
        try:
            return await segment.task.effect(key, action, run=run, reconcile=self.reconcile, wait=segment.wait)
        except EffectFailed as failure:
            return f"Not done: {failure}"
        except EffectMismatch:
            if ran:
                raise
            return "Not done: this was already attempted with other arguments, and may be done only once."
        except Denied as denial:
            if ran or not denial.codes & _FOR_THE_MODEL:
                raise
            if "action_rejected" not in denial.codes:
                return f"Not done: {denial}"
            rejections = (await segment.client.view(segment.task.id)).rejections
            notes = [rejection.note for rejection in rejections if rejection.action == action and rejection.note]
            return " ".join(["Not done: a reviewer rejected this.", *notes])


def _exact_integer(digits: str) -> int:
    if abs(int(digits)) >= 2**53:
        raise ValueError("an action's digest cannot tell such integers apart")
    return int(digits)


def guard_of(call: ToolApprovalItem) -> Guard:
    """A call that passes this is approved in the SDK, so sharing a guarded tool's name must not be enough."""
    tools = [tool for tool in call.agent.tools if isinstance(tool, FunctionTool)]
    bodies = [tool.on_invoke_tool for tool in tools if tool.qualified_name == call.qualified_name]
    guards = [body for body in bodies if isinstance(body, Guard)]
    is_function = call.tool_lookup_key is not None  # a hosted tool's call has none
    from_mcp = call.tool_origin is not None and call.tool_origin.type == ToolOriginType.MCP
    if is_function and not from_mcp and guards and len(guards) == len(bodies):
        return guards[-1]
    raise ConfigurationError(
        f"the tool {call.qualified_name} needs approval, which only the gateway gives here; "
        "make it with @guarded_tool, under a name of its own"
    )
