"""Seeded chat state that never repeats: prose, tool calls with JSON arguments, and JSON tool output."""

import json
import re
from collections import defaultdict
from pydoc_data.topics import topics
from random import Random
from typing import Any
from uuid import UUID


class Chat:
    """Its prose is a walk over the word pairs of Python's own reference manual, so it compresses as English does."""

    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed)
        self._words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values()))
        self._followers = defaultdict(list)
        for word, follower in zip(self._words, [*self._words[1:], self._words[0]], strict=True):
            self._followers[word].append(follower)

    def prose(self, length: int) -> str:
        words = [self._random.choice(self._words)]
        while length > 0:
            words.append(self._random.choice(self._followers[words[-1]]))
            length -= len(words[-1]) + 1
        return " ".join(words)

    def message(self, length: int = 930, kind: str = "ai", **more: Any) -> dict[str, Any]:
        """By default, 1 KB of JSON."""
        return {"type": kind, "id": self._id(), "content": self.prose(length), **more}

    def state(self, size: int) -> dict[str, Any]:
        messages: list[dict[str, Any]] = []
        while size > 0:
            for message in self._turn():
                if size > 0:
                    messages.append(message)
                    size -= len(json.dumps(message, separators=(",", ":")))
        return {"messages": messages}

    def _turn(self) -> list[dict[str, Any]]:
        random, call_id = self._random, f"call_{self._random.randbytes(12).hex()}"
        arguments = json.dumps({"claim": random.randrange(10**6), "query": self.prose(60)})
        call = {"id": call_id, "type": "function", "function": {"name": "search_claims", "arguments": arguments}}
        usage = {"input_tokens": random.randrange(9000), "output_tokens": random.randrange(900)}
        rows = [{"id": self._id(), "text": self.prose(300)} for _ in range(3)]
        return [
            self.message(350, "human"),
            self.message(150, tool_calls=[call], usage_metadata=usage),
            {"type": "tool", "id": self._id(), "tool_call_id": call_id, "content": json.dumps({"results": rows})},
            self.message(1200, usage_metadata=usage),
        ]

    def _id(self) -> str:
        return str(UUID(bytes=self._random.randbytes(16), version=4))
