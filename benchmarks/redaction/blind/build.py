r"""Turns tables of templates into cases.

A template is `place text`, continued on lines that start with one space, with `\n` for a line break. In the text,
`<!kind>` plants a secret, `<=kind>` a value that must survive, and `<'text'>` is literal text that must survive.

Places that take text: `user`, `bot`, `out` (tool output), `sh` (a shell tool call), `run` (output inside JSON text).
Places that take JSON: `state` (as it is), `api` (serialised as tool output), `args` (a tool call's arguments).
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from benchmarks.redaction.blind.values import generate

INSTANCES = 3
MARK = re.compile(r"<([!=])([\w.]+)>|<'(.+?)'>")


@dataclass(frozen=True)
class Case:
    """After redaction `secrets` must be gone and `survivors` remain. Without secrets, `value` must be unchanged."""

    name: str
    value: Any
    secrets: tuple[str, ...]
    survivors: tuple[str, ...]


def build(prefix: str, with_secrets: str, look_alikes: str, seed: int) -> list[Case]:
    built = []
    for group, table in (("secret", with_secrets), ("clean", look_alikes)):
        for number, template in enumerate(table.strip().replace("\n ", "").splitlines()):
            for instance in range(INSTANCES):
                name = f"{prefix}/{group}-{number:03}/{instance}"
                case = _instantiate(name, template, Random(f"{seed}/{name}"))
                if bool(case.secrets) != (group == "secret"):
                    raise ValueError(f"{name} is in the wrong table")
                built.append(case)
    return built


def _instantiate(name: str, template: str, rng: Random) -> Case:
    place, body = template.split(" ", 1)
    secrets: list[str] = []
    survivors: list[str] = []

    def plant(mark: re.Match[str]) -> str:
        text = mark[3] or generate(mark[2], rng)
        # A PEM block is labelled by line, so that labels hold under escaping and a half-removed key counts as a miss.
        pieces = [line for line in text.split("\n")[1:-1] if len(line) > 20] or [text]
        (secrets if mark[1] == "!" else survivors).extend(pieces)
        return text

    content = json.loads(body) if place in ("state", "api", "args") else body.replace(r"\n", "\n")
    value = _envelope(place, _map_text(content, lambda text: MARK.sub(plant, text)), rng, survivors)
    texts = list(_strings(value))
    if not all(any(label in text for text in texts) for label in secrets + survivors):
        raise ValueError(f"{name} has a label that does not occur in its value")
    return Case(name, value, tuple(secrets), tuple(survivors))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings(item)


def _envelope(place: str, content: Any, rng: Random, survivors: list[str]) -> Any:
    """Wraps content as an OpenAI, Anthropic, Gemini or LangChain message."""
    if place == "state":
        return content
    vendor = rng.randrange(4)
    if place in ("user", "bot"):
        role, gemini_role, kind = ("user", "user", "human") if place == "user" else ("assistant", "model", "ai")
        said = [
            {"role": role, "content": content},
            {"role": role, "content": [{"type": "text", "text": content}]},
            {"role": gemini_role, "parts": [{"text": content}]},
            {"type": kind, "data": {"content": content, "additional_kwargs": {}}},
        ]
        return {"messages": [said[vendor]]}
    call = generate("toolu" if vendor == 1 else "call", rng)
    survivors.append(call)
    if place in ("sh", "args"):
        tool, arguments = ("bash", {"command": content}) if place == "sh" else ("call_service", content)
        function = {"name": tool, "arguments": json.dumps(arguments)}
        called = [
            {"role": "assistant", "tool_calls": [{"id": call, "type": "function", "function": function}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": tool, "input": arguments}]},
            {"role": "model", "parts": [{"functionCall": {"id": call, "name": tool, "args": arguments}}]},
            {"type": "ai", "content": "", "tool_calls": [{"name": tool, "args": arguments, "id": call}]},
        ]
        return {"messages": [called[vendor]]}
    if place == "run":
        content = json.dumps({"exit_code": 0, "stdout": content + "\n", "stderr": ""})
    elif place == "api":
        content = json.dumps(content, indent=rng.choice([None, 2]))
    results = [
        {"role": "tool", "tool_call_id": call, "content": content},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": content}]},
        {"role": "user", "parts": [{"functionResponse": {"id": call, "name": "run", "response": {"output": content}}}]},
        {"type": "tool", "content": content, "tool_call_id": call, "status": "success"},
    ]
    return {"messages": [results[vendor]]}
