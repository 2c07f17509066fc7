"""Ordinary texts of about a given size that are full of secrets or of their names. None may be refused."""

import inspect
import netrc
import smtplib
import tokenize
import urllib.request
from collections.abc import Callable
from random import Random

from benchmarks.redaction.examples import expand


def _lines(*examples: str) -> Callable[[int], str]:
    def build(size: int) -> str:
        random, lines = Random(0), []
        while size > 0:
            lines.append(expand(random.choice(examples), random))
            size -= len(lines[-1]) + 1
        return "\n".join(lines)

    return build


def _source_code(size: int) -> str:
    """The standard library's modules that say most about passwords and tokens."""
    source = "".join(map(inspect.getsource, (netrc, smtplib, tokenize, urllib.request)))
    return (source * (size // len(source) + 1))[:size]


DENSE: dict[str, Callable[[int], str]] = {
    "source code": _source_code,
    ".env dump": _lines(
        "<u6>_PASSWORD=<a14>",
        "<u6>_API_KEY=<h32>",
        "<u5>_TOKEN=ghp_<a36>",
        "<u6>_HOST=db<d2>.internal",
        "<u5>_URL=postgres://app:<a12>@db/claims",
    ),
    ".env of passwords only": _lines("<u4>_PASSWORD=<a12>"),
    "access log": _lines(
        "2026-03-14T09:<d2>:11Z INFO GET /v1/claims?q=water%20damage&page_token=<a16> 200 auth=ok api_key=<h32>",
        "2026-03-14T09:<d2>:11Z WARN token expired for user=<d5> key=cache:<h8>",
    ),
    "JSON log": _lines('{"at":"2026-03-14","msg":"login","token":"<a24>","key":"<h8>","input_tokens":1<d2>}'),
}
