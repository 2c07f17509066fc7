"""Tools behind the effect gate."""

import asyncio
import dataclasses
import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agents import FunctionTool, ToolApprovalItem, ToolOriginType, function_tool
from agents.function_schema import function_schema
from agents.tool_context import ToolContext
from pydantic import BaseModel

from gateway import ConfigurationError, Denied, EffectContext, EffectFailed, EffectMismatch
from gateway.integrations._shared import placeholders
from gateway.integrations._shared.attempt import (
    DONE_EARLIER,
    Attempt,
    BusinessKey,
    Failures,
    NotStarted,
    Outcome,
    Reconcile,
    Request,
    Rule,
    current,
)
from gateway.integrations._shared.bridge import off_loop
from gateway.integrations.openai_agents._segment import CallRequest, RunSegment, current_segment, usable_key
from gateway.integrations.openai_agents._values import as_output, with_note

_FOR_THE_MODEL = {
    *("action_rejected", "action_repeated", "action_unlisted", "redacted_argument"),
    *("budget_exceeded", "budget_amount_invalid", "tainted"),
}
"""Denials that waiting may never cure. The model is told, and may try something else."""

_unstoppable: set[asyncio.Future[Outcome]] = set()  # the loop itself keeps only weak references


def current_effect() -> EffectContext:
    """Inside a guarded tool: its grant, its idempotency key, and its arguments as they were approved."""
    effect = current.get()
    if effect is None:
        raise ConfigurationError("current_effect() works only inside a tool made with @guarded_tool")
    return effect


def guarded_tool(
    *,
    action: str,
    key: BusinessKey | None = None,
    reconcile: Reconcile | None = None,
    failed_on: Failures = (),
    name: str | None = None,
    description: str | None = None,
) -> Callable[[Callable[..., Any]], FunctionTool]:
    """Use in place of `@function_tool`. `action` is the tool's name in policy.

    `key` makes the effect's key from the arguments; by default each request is an effect of its own. `reconcile` and
    `failed_on` are as in `task.effect`.
    """
    rule = Rule(action, key, reconcile, failed_on)

    def decorate(function: Callable[..., Any]) -> FunctionTool:
        if isinstance(function, FunctionTool):
            raise ConfigurationError("use @guarded_tool in place of @function_tool, not on top of it")
        # By default the SDK turns an exception into text for the model, which would be recorded as a success.
        tool = function_tool(
            function, name_override=name, description_override=description, failure_error_function=None
        )
        parameters = function_schema(function).params_pydantic_model
        guard = Guard(rule, tool.name, parameters, tool.on_invoke_tool, not inspect.iscoroutinefunction(function))
        return dataclasses.replace(tool, on_invoke_tool=guard, needs_approval=True)

    return decorate


@dataclass(frozen=True)
class Guard:
    rule: Rule
    tool_name: str
    parameters: type[BaseModel]
    invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]
    in_a_thread: bool

    def action(self, arguments: str | None) -> dict[str, Any] | None:
        """None if the model's arguments do not fit the tool, or are not JSON that an approval can be bound to."""
        try:
            parsed = json.loads(arguments or "{}", parse_int=_exact_integer)
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
            # The tool would ignore an unknown argument, but policy and approvers would judge the call by it.
            self.parameters.model_validate(parsed, extra="forbid")
        except (ValueError, RecursionError):
            return None
        return {"name": self.rule.action, "arguments": parsed}

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        segment = current_segment.get(None)
        if segment is None:
            raise ConfigurationError("a guarded tool runs only under run_agent; call that in place of Runner.run")
        try:
            async with segment.one_at_a_time():
                if segment.failure is not None:
                    raise segment.failure
                return await self._answer(segment, context, arguments)
        except asyncio.CancelledError:
            segment.worker.cancelled = True
            raise
        except Exception as error:
            segment.failure = error
            raise

    async def _answer(self, segment: RunSegment, context: ToolContext[Any], arguments: str) -> Any:
        action = self.action(arguments)
        if action is None:
            return "Not done: the arguments are not valid for this tool. Correct them."
        literal = self.tool_name in segment.allow_placeholders
        if not literal and (why := placeholders.refusal(self.tool_name, action["arguments"])):
            return f"Not done (redacted_argument): {why}"
        waited = not segment.wait
        while True:
            request = self._request(segment, context.tool_call_id, action["arguments"])
            attempt = Attempt(segment.worker, self.rule, action["arguments"], request, literal=literal)
            try:
                outcome = await self._perform(attempt, context)
            except NotStarted as refused:
                error = refused.error
            except Exception as failure:
                if not (attempt.failed and isinstance(failure, (EffectFailed, *self.rule.failures))):
                    raise
                return f"Not done: {failure}"
            else:
                return with_note(outcome.result, DONE_EARLIER) if outcome.anew else outcome.result
            if isinstance(error, EffectMismatch):
                return "Not done: this was already attempted with other arguments, and may be done only once."
            if not isinstance(error, Denied):
                return f"Not done: the gateway cannot take these arguments: {error}"
            if "action_rejected" in error.codes:
                return (
                    f"Not done: a reviewer rejected this. {await off_loop(attempt.rejection_note, error) or ''}".strip()
                )
            if error.codes & _FOR_THE_MODEL:
                return f"Not done: {error}"
            if waited:
                raise error
            await segment.wait_for_approval(request.key, action, literal=literal)
            waited = True

    def _request(self, segment: RunSegment, call_id: str, arguments: dict[str, Any]) -> Request:
        if self.rule.key is None:
            return CallRequest(segment, call_id)
        key = self.rule.key_for(arguments)
        return Request(usable_key(key if isinstance(key, str) else str(key)))

    async def _perform(self, attempt: Attempt, context: ToolContext[Any]) -> Outcome:
        begun = False

        async def body() -> Any:
            nonlocal begun
            begun = True
            return as_output(await self.invoke(context, json.dumps(attempt.action["arguments"])))

        if not self.in_a_thread:
            return await attempt.aperform(body)
        job = asyncio.ensure_future(attempt.aperform(body))
        _unstoppable.add(job)
        job.add_done_callback(_unstoppable.discard)
        try:
            return await asyncio.shield(job)
        except asyncio.CancelledError:
            if not begun:  # a thread that has begun cannot be stopped, so it goes on and records its outcome
                job.cancel()
                await asyncio.wait([job])
            raise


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
