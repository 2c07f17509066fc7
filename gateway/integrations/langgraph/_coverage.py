"""Notices tool calls that no guard covers.

A saver hears of a call only when it is too late to stop it, so this is a LangChain callback. It is in every callback
manager of the process, and does nothing outside the runs of a `GatewaySaver`.
"""

import warnings
from contextvars import ContextVar
from functools import cache
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config
from langchain_core.tracers.context import register_configure_hook

from gateway import Denied, Reason
from gateway.integrations.langgraph._guard import inside_guard
from gateway.integrations.langgraph._run import Run


class UnguardedToolWarning(UserWarning):
    """A tool ran without a decision of the gateway."""


class _Watcher(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_retry = ignore_custom_event = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        name = serialized.get("name", "")
        run = None if inside_guard() else Run.of(ensure_config())
        if run is None or name in run.coverage.exempt:
            return
        message = (
            f"no guard covers the tool {name!r}; wrap it with saver.guard, or name it in unguarded= if it only reads"
        )
        if run.coverage.strict:
            raise Denied([Reason("tool_unguarded", message)])
        if name not in run.coverage.warned:
            warnings.warn(message, UnguardedToolWarning, stacklevel=1)
            run.coverage.warned.add(name)


@cache
def watch_tool_calls() -> None:
    watcher: BaseCallbackHandler = _Watcher()
    register_configure_hook(ContextVar("gateway_tool_watcher", default=watcher), inheritable=False)
