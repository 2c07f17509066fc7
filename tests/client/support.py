import inspect
import multiprocessing
import re
import time
from collections.abc import AsyncIterator
from contextlib import contextmanager
from pathlib import Path

from gateway import AsyncTask
from gateway.identity.local import issue_identity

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


@contextmanager
def forked(work):
    """Runs `work` in a forked child. Gives a function that waits for its result, or raises its error."""
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()

    def report():
        try:
            theirs.send((work(), None))
        except BaseException as error:
            theirs.send((None, error))

    def outcome():
        assert ours.poll(60), "the child did not answer"
        result, error = ours.recv()
        if error is not None:
            raise error
        return result

    child = forking.Process(target=report)
    child.start()
    try:
        yield outcome
    finally:
        child.kill()
        child.join()


def in_child(work):
    with forked(work) as outcome:
        return outcome()


def never(_):
    raise AssertionError("this must not be called")


def run_snippets(page, **given):
    """Runs a page's Python blocks in order, and returns the names that they define."""
    for snippet in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(snippet, page, "exec"), given)
    return given


def expired(gateway, subject="agent", lifetime=60, **identity):
    """An identity token that was good a day ago."""
    context = gateway._running.service.context
    named = {"tenant": gateway.tenant, "roles": ["agent"], "lifetime": lifetime, "now": context.clock() - 86_400}
    return issue_identity(context.keys, context.settings.identity, subject, **named, **identity)
