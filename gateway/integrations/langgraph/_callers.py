"""Who is calling: the client's own identity, or the one that `identity=` picks from a config."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from langchain_core.runnables import RunnableConfig

from gateway import Client, InvalidValue, Unauthenticated
from gateway.integrations.langgraph._thread import Thread

Identity = Callable[[RunnableConfig], Any]


class _ThreadId(str):
    """Remembers who read the thread.

    To finish a `get_state`, LangGraph makes further reads with configs of its own, and the thread id is all that they
    keep of the first. It is plain text once copied or serialised, and no run is ever started on its word.
    """

    caller: Client

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str.__str__(self),)


class Callers:
    def __init__(self, client: Client, identity: Identity | None) -> None:
        self.client = client
        self._identity = identity

    def of(self, config: RunnableConfig, otherwise: Client | None = None) -> Client:
        if self._identity is None:
            return self.client
        if token := self._token(config):
            # A renewal asks about this very caller, whatever the config and the context have become by then.
            asked: Any = {key: value.copy() if type(value) is dict else value for key, value in config.items()}
            context = copy_context()
            return self.client.acting_as(token, renew=lambda: context.copy().run(self._token, asked))
        if otherwise is None:
            raise Unauthenticated(
                "identity= finds no caller in this config; name the caller in every config, "
                "also in one taken from a snapshot"
            )
        return otherwise

    def _token(self, config: RunnableConfig) -> Any:
        try:
            return self._identity and self._identity(config)
        except LookupError:
            return None

    def thread_to_run(self, config: RunnableConfig) -> Thread:
        return Thread(self.of(config), _thread_id(config))

    def thread(self, config: RunnableConfig) -> Thread:
        if self._identity is None:
            return self.thread_to_run(config)
        thread_id = _ThreadId(_thread_id(config))
        thread_id.caller = self.of(config, getattr(config["configurable"]["thread_id"], "caller", None))
        return Thread(thread_id.caller, thread_id)


def _thread_id(config: RunnableConfig) -> str:
    thread_id = config["configurable"].get("thread_id")
    if thread_id is None:
        raise InvalidValue('the config names no thread; pass {"configurable": {"thread_id": ...}}')
    return str(thread_id)
