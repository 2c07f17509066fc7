"""Guards as middleware for `create_agent`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.tools import BaseTool

from gateway import ConfigurationError
from gateway.integrations.langgraph._gate import Rule
from gateway.integrations.langgraph._guard import guarded


class GuardMiddleware(AgentMiddleware[Any, Any]):
    """Swaps the tool for its guarded copy, so that middleware further in cannot edit arguments after the decision."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._copies: dict[str, tuple[BaseTool, BaseTool]] = {}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(self._guard(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(self._guard(request))

    def _guard(self, request: ToolCallRequest) -> ToolCallRequest:
        tool = request.tool
        name = request.tool_call["name"] if tool is None else tool.name
        if name not in self._rules:
            return request
        if tool is None:
            raise ConfigurationError(
                f"the agent has no tool {name} to guard; add it, or list this middleware after the one that does"
            )
        known = self._copies.get(name)
        if known is None or known[0] is not tool:
            known = self._copies[name] = tool, guarded(tool, self._rules[name])
        return request.override(tool=known[1])
