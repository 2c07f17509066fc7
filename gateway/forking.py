"""Makes fork() wait for work whose locks a child must not inherit: SQLite's, a file's, or the service's own."""

# Their own hooks take locks. Hooks run last first, so with these imported, ours waits before any is taken.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.model.processes import PerProcess

_PATIENCE_SECONDS = 5


class _Work:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.threads: list[int] = []
        """One entry for each open `delaying_fork` block."""
        self.forks_waiting = 0


_work = PerProcess(_Work)
_last_steps: list[Callable[[], None]] = []


@contextmanager
def delaying_fork() -> Iterator[None]:
    """Another thread's fork() waits a few seconds for this block to end. A new block waits for that fork."""
    work, thread = _work.get(), threading.get_ident()
    with work.changed:
        while work.forks_waiting and thread not in work.threads:
            work.changed.wait()
        work.threads.append(thread)
    try:
        yield
    finally:
        if work is _work.get():
            with work.changed:
                work.threads.remove(thread)
                work.changed.notify_all()


def before_fork(step: Callable[[], None]) -> Callable[[], None]:
    """Have `step` called before each fork, once the waiting is over."""
    _last_steps.append(step)
    return step


def _wait_for_work() -> None:
    work, thread = _work.get(), threading.get_ident()
    with work.changed:
        work.forks_waiting += 1
        work.changed.wait_for(lambda: set(work.threads) <= {thread}, _PATIENCE_SECONDS)
    for step in _last_steps:
        step()


def _let_work_go_on() -> None:
    work = _work.get()
    with work.changed:
        work.forks_waiting -= 1
        work.changed.notify_all()


if sys.platform != "win32":
    os.register_at_fork(before=_wait_for_work, after_in_parent=_let_work_go_on)
