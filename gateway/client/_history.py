"""Bounds a list of chat messages without parting a tool call from its result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gateway.client._flows import Flow, run_async, run_blocking
from gateway.model.errors import ConfigurationError

M = TypeVar("M")

_INSTRUCTIONS = ("system", "developer")
_USERS = ("user", "human")
_ANSWERS = ("tool", "function")


def trim_history(
    messages: Sequence[M],
    keep: int,
    *,
    summarise: Callable[[list[M]], M] | None = None,
    milestone: Callable[[M], bool] | None = None,
    slack: int = 0,
) -> list[M]:
    """The opening messages and the last `keep`, in OpenAI's, Anthropic's or LangChain's shape.

    `summarise` turns the dropped messages into one that stands in for them. A message for which `milestone` is true is
    never dropped. Nothing happens until more than `slack` messages can go, so that a summary is not due at every step.
    """
    return run_blocking(_trim(messages, keep, summarise, milestone, slack))


async def atrim_history(
    messages: Sequence[M],
    keep: int,
    *,
    summarise: Callable[[list[M]], Any] | None = None,
    milestone: Callable[[M], bool] | None = None,
    slack: int = 0,
) -> list[M]:
    """`trim_history` for a `summarise` that is async."""
    return await run_async(_trim(messages, keep, summarise, milestone, slack))


def _trim(
    messages: Sequence[M],
    keep: int,
    summarise: Callable[[list[M]], Any] | None,
    milestone: Callable[[M], bool] | None,
    slack: int,
) -> Flow[list[M]]:
    if not isinstance(messages, list | tuple):
        raise ConfigurationError('trim_history takes the list of messages itself, as in state["messages"]')
    if type(keep) is not int or type(slack) is not int or keep < 1 or slack < 0:
        raise ConfigurationError("keep and slack count messages: keep is a whole number from 1 up, and slack from 0 up")
    everything = list(messages)
    fields = [_unwrapped(message) for message in everything]
    opening = _opening(fields)
    rest = everything[opening:]
    kept: list[M] = []
    dropped: list[M] = []
    for start, end, unanswered in _exchanges(fields[opening:]):
        exchange = rest[start:end]
        recent = start >= len(rest) - keep or end == len(rest)
        stays = recent or unanswered or (milestone is not None and any(map(milestone, exchange)))
        (kept if stays else dropped).extend(exchange)
    if len(dropped) <= slack + (summarise is not None):  # a lone earlier summary is not worth summarising again
        return everything
    if summarise is None:
        return everything[:opening] + kept
    summary = yield summarise(dropped)
    if summary is None or (isinstance(summary, str) and not isinstance(dropped[0], str)):
        raise ConfigurationError('summarise must return one message, such as {"role": "user", "content": text}')
    return [*everything[:opening], summary, *kept]


def _opening(messages: list[Any]) -> int:
    """How many messages set the task: the instructions, and the user's first words."""
    for index, message in enumerate(messages):
        if _role(message) in _USERS and not any(_results(message)):
            return index + 1
        if _role(message) not in _INSTRUCTIONS:
            return min(index, 1)  # any further ones may be earlier summaries, which must not pile up
    return len(messages)


def _exchanges(messages: list[Any]) -> Iterator[tuple[int, int, bool]]:
    """The runs of messages that stay or go together, and whether each holds a call that still awaits its result."""
    reach = list(range(len(messages)))
    asked_at: dict[str, int] = {}  # the latest call with each id, since some models use one id for every call
    unanswered: set[str] = set()
    for index, message in enumerate(messages):
        for call in _calls(message):
            asked_at[call] = index
            unanswered.add(call)
        for call in _results(message):
            if call in asked_at:
                reach[asked_at[call]] = index
                unanswered.discard(call)
        if index and (_role(message) in _ANSWERS or _continues(messages[index - 1], message)):
            reach[index - 1] = max(reach[index - 1], index)
    waiting = {asked_at[call] for call in unanswered}
    start = last = 0
    for index in range(len(messages)):
        last = max(last, reach[index])
        if last == index:
            yield start, index + 1, not waiting.isdisjoint(range(start, index + 1))
            start = index + 1


def _continues(before: Any, message: Any) -> bool:
    """OpenAI's Responses API spreads one turn over several items, and refuses a call without its reasoning."""
    is_call = _get(message, "call_id") is not None and not _is_output(message)
    return _get(before, "type") == "reasoning" or (is_call and _role(before) == "assistant")


def _calls(message: Any) -> list[str]:
    ids = [_get(call, "id") for name in ("tool_calls", "invalid_tool_calls") for call in _list(message, name)]
    for block in _list(message, "content"):
        if str(_get(block, "type")).endswith("tool_use"):
            ids.append(_get(block, "id"))
    if not _is_output(message):
        ids.append(_get(message, "call_id"))
    return [call for call in ids if isinstance(call, str)]


def _results(message: Any) -> list[str]:
    ids = [_get(message, "tool_call_id"), *(_get(block, "tool_use_id") for block in _list(message, "content"))]
    if _is_output(message):
        ids.append(_get(message, "call_id"))
    return [call for call in ids if isinstance(call, str)]


def _is_output(message: Any) -> bool:
    return str(_get(message, "type")).endswith("_output")


def _unwrapped(message: Any) -> Any:
    """LangChain's `messages_to_dict` puts a message's fields under `data`, and its `dumpd` under `kwargs`."""
    if isinstance(message, Mapping) and "role" not in message and "content" not in message:
        for name in ("data", "kwargs"):
            if isinstance(message.get(name), Mapping):
                return {"type": message.get("type"), **message[name]}
    if isinstance(message, tuple) and len(message) == 2:
        return {"role": message[0]}
    return message


def _role(message: Any) -> Any:
    return _get(message, "role") or _get(message, "type")


def _list(message: Any, name: str) -> Sequence[Any]:
    value = _get(message, name)
    return value if isinstance(value, list | tuple) else ()


def _get(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)
