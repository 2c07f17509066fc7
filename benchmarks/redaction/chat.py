"""A seeded chat history in LangChain's shape: prose, tool calls with JSON arguments, and JSON tool output."""

import json
from collections.abc import Sequence
from random import Random
from typing import Any

from benchmarks.redaction.examples import expand
from gateway.redaction.token_formats import TOKEN_FORMATS

_SENTENCES = (
    "The claimant reports water damage to the kitchen floor and two cabinets.",
    "I checked policy P-<d7>, and it covers sudden leaks but not gradual seepage.",
    "The plumber's invoice of 2026-03-14 comes to $<d3>.50, including tax.",
    "Could you confirm the address and send photographs of the affected rooms?",
    "The key question is whether the pipe failed before or after the renewal date.",
    "An adjuster will visit on Thursday between 9:00 and 12:30.",
    "See https://claims.example.com/cases/<d6>?tab=documents for the full file.",
    "Next steps:\n1. Compare both estimates.\n2. Apply the deductible.\n3. Draft the letter.",
    'The customer wrote: "We noticed it on Monday morning and shut the valve at once."',
    "Nothing in the earlier claims suggests a pattern, so no referral is needed.",
    "The second estimate is 18% higher because it replaces the subfloor as well.",
    "Frau Müller\u2019s neighbour confirmed the date \u2014 her statement is attached.",
    "Payment goes to the account on file once a supervisor has approved it.",
    "I could not pass the case on, because the assessment is still incomplete.",
    "Drying equipment ran for four days, which is usual for a room of this size.",
    "The contractor's report lists labour, materials and disposal separately.",
)


def _turn(random: Random, pieces: Sequence[str]) -> list[dict[str, Any]]:
    def prose(count: int) -> str:
        return expand(" ".join(random.choices(pieces, k=count)), random)

    call_id = expand("call_<a24>", random)
    arguments = json.dumps({"claim_id": expand("CLM-<d6>", random), "query": prose(1), "limit": 5})
    rows = [{"id": expand("<uuid>", random), "etag": expand("<h32>", random), "text": prose(4)} for _ in "abc"]
    usage = {"input_tokens": random.randrange(9000), "output_tokens": random.randrange(900)}
    call = {"id": call_id, "type": "function", "function": {"name": "search_claims", "arguments": arguments}}
    messages: list[dict[str, Any]] = [
        {"type": "human", "content": prose(5)},
        {"type": "ai", "content": prose(2), "tool_calls": [call], "usage_metadata": usage},
        {"type": "tool", "tool_call_id": call_id, "content": json.dumps({"results": rows, "total": 3})},
        {"type": "ai", "content": prose(16), "usage_metadata": usage},
    ]
    return [{**message, "id": expand("<uuid>", random)} for message in messages]


def chat_state(size: int, secrets: int = 0, *, paragraphs: Sequence[str] | None = None) -> dict[str, Any]:
    """At least `size` bytes of JSON. Apart from the planted tokens, a size always gives the same state."""
    random = Random(0)
    messages: list[dict[str, Any]] = []
    while size > 0:
        turn = _turn(random, paragraphs or _SENTENCES)
        messages += turn
        size -= len(json.dumps(turn, separators=(",", ":"), ensure_ascii=False))
    for message in random.sample([message for message in messages if message["type"] != "tool"], secrets):
        message["content"] += f" Try {expand(random.choice(TOKEN_FORMATS).example, random)}, please."
    return json.loads(json.dumps({"messages": messages}))  # type: ignore[no-any-return]
