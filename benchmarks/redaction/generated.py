"""Every format in every context, and look-alikes that must come back unchanged.

The formats are the rules' own examples, so this corpus shows that no context hides a known format. It says nothing
about formats that the rules lack.
"""

import base64
import html
import json
from collections.abc import Callable, Iterator
from random import Random
from typing import Any, NamedTuple
from urllib.parse import quote

from benchmarks.redaction.blind.values import InBase64
from benchmarks.redaction.blind_corpus import Case
from benchmarks.redaction.examples import expand, marked
from benchmarks.redaction.look_alikes import LOOK_ALIKES
from gateway.redaction.shapes import SHAPES
from gateway.redaction.token_formats import TOKEN_FORMATS


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _percent(text: str) -> str:
    return quote(text, safe="")


def _in_json(text: str) -> str:
    return json.dumps(text)[1:-1]


class Context(NamedTuple):
    """Where a text is put, and what it looks like there."""

    place: Callable[[str], Any]
    encode: Callable[[str], str] = str
    decoded: Callable[[str], str] | None = None  # how the secret is spelled inside the context's base64


CONTEXTS = {
    "value": Context(lambda text: {"result": text}),
    "list item": Context(lambda text: ["first", text, "last"]),
    "object key": Context(lambda text: {text: 1, "other": 2}),
    "header pair": Context(lambda text: [["Accept", "*/*"], ["X-Custom", text]]),
    "prose": Context(lambda text: {"role": "user", "content": f"Here you go: {text}, and thanks!"}),
    "end of sentence": Context(lambda text: f"I pasted {text}. Does it work?"),
    "markdown": Context(lambda text: f"Run this:\n```\n{text}\n```\nThen **wait**."),
    "env dump": Context(lambda text: f"HOME=/home/app\nUPSTREAM={text}\nLANG=C\n"),
    "yaml": Context(lambda text: f"service:\n  upstream: {text}\n  replicas: 2\n"),
    "shell": Context(lambda text: f"./deploy.sh --with {text} && echo done"),
    "stack trace": Context(lambda text: f'Traceback:\n  File "app.py", line 7\nValueError: bad input {text}\n'),
    "coloured log": Context(lambda text: f"\x1b[31m{text}\x1b[0m"),
    "code": Context(lambda text: f'client = Client("{text}", retries=3)', _in_json),
    "tool arguments": Context(lambda text: {"arguments": f'{{"input": "{text}", "n": 1}}'}, _in_json),
    "escaped output": Context(
        lambda text: rf'{{"body": "{{\"log\": \"start\\n{text}\\nend\"}}"}}', lambda text: _in_json(_in_json(text))
    ),
    "html": Context(lambda text: f"<p>{text}</p>", html.escape),
    "url query": Context(lambda text: f"https://example.com/run?input={text}&page=2", _percent),
    "nested url": Context(lambda text: f"/login?next=%2Frun%3Fq%3D{text}", lambda text: _percent(_percent(text))),
    "base64": Context(lambda text: {"body": text}, lambda text: _base64(f"found {text} there"), str),
    "base64 in a query in JSON": Context(
        lambda text: json.dumps({"url": f"https://example.com/?payload={text}"}),
        lambda text: _percent(_base64(json.dumps({"note": text}))),
        _in_json,
    ),
}

NAMED = (
    "DB_PASSWORD=«<a10>7!»",
    "export SERVICE_API_KEY='«<h32>»'",
    'client_secret: "«<w40>»"',
    '{"refresh_token": "«<a48>»"}',
    "connect(user='app', password='«<a8>#4»')",
    "Server=db;User Id=app;Password=«<a12>9»;Encrypt=true",
    "<password>«<a12>9»</password>",
    "my password is «Tr<l6>9!x»",
    "--token «<h40>»",
    "Authorization: Token «<h40>»",
    "X-Api-Key: «<a32>»",
    "Cookie: lang=en; sessionid=«<l32>»",
    "aws_secret_access_key = «<b40>»",
    "card «4111 1111 1111 1111»",
    "«-----BEGIN PRIVATE" + " KEY-----\n<b64>\n<b64>\n<b22>==\n-----END PRIVATE KEY-----»",
    '{"kty": "OKP", "x": "<w43>", "d": "«<w43>»"}',
)
"""Secrets that only a name or a frame gives away."""

EXAMPLES = (*(f"«{form.example}»" for form in TOKEN_FORMATS), *(shape.example for shape in SHAPES), *NAMED)


def with_secrets(seed: int) -> Iterator[Case]:
    random = Random(seed)
    for example in EXAMPLES:
        for name, context in CONTEXTS.items():
            before, secret, after = marked(example, random)
            text = context.encode(before + secret + after)
            label = InBase64(text, [context.decoded(secret)]) if context.decoded else context.encode(secret)
            yield Case(f"{name}: {example}", context.place(text), (label,), ())


def without_secrets(seed: int, copies: int) -> Iterator[Case]:
    """Each look-alike as a value, as JSON text, and as JSON text inside JSON text."""
    random = Random(seed)
    for name, template in LOOK_ALIKES.items():
        for _ in range(copies):
            text = expand(json.dumps(template), random)
            for value in (json.loads(text), text, json.dumps({"output": text})):
                yield Case(name, value, (), ())


def cases(seed: int) -> list[Case]:
    return [*with_secrets(seed), *without_secrets(seed, 25)]
