import inspect
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path

from gateway import AsyncTask

DOCS = Path(__file__).parents[2] / "docs"
PAYMENT = {"name": "payments.send", "arguments": {"payee": "garage-17", "amount": 100}}
ASSESS = {"name": "claims.assess", "arguments": {"claim": 4711}}


class OnLoop:
    """Drives an AsyncClient or AsyncTask from a blocking test, on an event loop that keeps running between calls."""

    def __init__(self, target, portal):
        vars(self).update(_target=target, _portal=portal)

    def __setattr__(self, name, value):
        setattr(self._target, name, value)

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return member

        async def call(args, kwargs):
            result = member(*args, **kwargs)
            if isinstance(result, AsyncIterator):
                return [item async for item in result]
            result = await result if inspect.isawaitable(result) else result
            return OnLoop(result, self._portal) if isinstance(result, AsyncTask | type(self._target)) else result

        return lambda *args, **kwargs: self._portal.call(call, args, kwargs)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def never(_):
    raise AssertionError("this must not be called")


def run_snippets(page, **given):
    """Runs a page's Python blocks in order, and returns the names that they define."""
    for snippet in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(snippet, page, "exec"), given)
    return given
