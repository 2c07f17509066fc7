import asyncio
import random

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, message_to_dict

from gateway import ConfigurationError, atrim_history, trim_history


def said(role, text="text"):
    return {"role": role, "content": text}


def openai(ids):
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in ids]
    return [
        {**said("assistant", ""), "tool_calls": calls},
        *({**said("tool"), "tool_call_id": id} for id in reversed(ids)),
    ]


def responses(ids):
    return [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", **said("assistant")},
        *({"type": "function_call", "call_id": id, "name": "look", "arguments": "{}"} for id in ids),
        *({"type": "function_call_output", "call_id": id, "output": "text"} for id in ids),
    ]


def anthropic(ids):
    return [
        said("assistant", [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in ids]),
        said("user", [{"type": "tool_result", "tool_use_id": id, "content": "text"} for id in ids]),
    ]


def langchain(dump):
    return openai, lambda message: dump(convert_to_messages([message])[0])


SHAPES = {
    "openai chat": (openai, dict),
    "openai responses": (responses, dict),
    "anthropic": (anthropic, dict),
    "langchain objects": langchain(lambda message: message),
    "langchain model_dump": langchain(lambda message: message.model_dump()),
    "langchain message_to_dict": langchain(message_to_dict),
    "langchain dumpd": langchain(dumpd),
}


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


def chat(length):
    return [said("system"), *(said(["user", "assistant"][number % 2], str(number)) for number in range(length))]


def texts(messages):
    return [message["content"] for message in messages[1:]]


def test_a_window_is_the_opening_and_as_many_whole_exchanges_as_fit(shape):
    tool_use, convert = shape
    dice = random.Random(3)
    opening = [convert(said("system")), convert(said("user"))]
    # The ids repeat, as they do with some models.
    turns = [dice.choice([tool_use(["a"]), tool_use(["a", "b", "c"]), [said("user")]]) for _ in range(15)]
    turns = [[convert(message) for message in turn] for turn in turns]
    messages = opening + [message for turn in turns for message in turn]
    for keep in range(1, len(messages) + 2):
        window = turns[-1]
        for turn in reversed(turns[:-1]):
            if len(turn) + len(window) > keep:
                break
            window = turn + window
        assert list(map(id, trim_history(messages, keep))) == list(map(id, opening + window))


def test_a_milestone_keeps_its_whole_exchange(shape):
    tool_use, convert = shape
    start, marked, unmarked, end = (
        [convert(message) for message in part]
        for part in ([said("user")], tool_use(["a", "b"]), tool_use(["c"]), [said("user", "last")])
    )
    trimmed = trim_history(start + marked + unmarked + end, 1, milestone=lambda message: message is marked[-1])
    assert trimmed == start + marked + end


def test_a_call_that_awaits_its_result_is_kept(shape):
    tool_use, convert = shape
    waiting = [convert(message) for message in tool_use(["slow"])[:-1]]
    start, filler, end = ([convert(said("user", text))] for text in ("first", "filler", "last"))
    assert trim_history(start + waiting + filler + end, 1) == start + waiting + end


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
@pytest.mark.parametrize("opening", [[], [said("system")], [said("system"), said("user")]])
def test_summaries_fold_into_each_other_and_never_pile_up(role, opening):
    messages, calls = list(opening), []

    def summarise(dropped):
        calls.append(dropped)
        return said(role, " ".join(message["content"] for message in dropped))

    for number in range(100):
        messages = trim_history([*messages, said("assistant", str(number))], 4, summarise=summarise, slack=9)
        assert len(messages) <= 2 + 1 + 4 + 9
    assert " ".join(message["content"] for message in messages[len(opening) :]).split() == list(map(str, range(100)))
    assert len(calls) == 9


def test_a_summary_may_be_async_and_the_original_is_left_alone():
    async def summarise(dropped):
        return said("user", f"{len(dropped)} dropped")

    messages = chat(8)
    assert texts(asyncio.run(atrim_history(messages, 2, summarise=summarise))) == ["0", "5 dropped", "6", "7"]
    assert messages == chat(8)
    with pytest.raises(TypeError, match="atrim_history"):
        trim_history(messages, 2, summarise=summarise)


def test_lists_of_anything_else_are_windowed_too():
    assert trim_history([], 2) == []
    assert trim_history(["a", None, 3, {"content": 7}], 2) == [3, {"content": 7}]


@pytest.mark.parametrize(
    "wrong",
    [{"keep": 0}, {"keep": 2.5}, {"slack": -1}, {"messages": {"messages": []}}, {"summarise": lambda _: "bare text"}],
)
def test_wrong_usage_is_refused(wrong):
    with pytest.raises(ConfigurationError):
        trim_history(**{"messages": chat(8), "keep": 2, **wrong})
