"""The one snapshot that waits to be saved in the background. A newer one takes its place."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.client._changes import Snapshot
from gateway.client._flows import Flow, run_blocking
from gateway.client._session import Session
from gateway.model.errors import Fenced
from gateway.model.responses import Saved

_log = logging.getLogger("gateway.client")


@dataclass(frozen=True, eq=False)
class Draft:
    """A checkpoint that has been captured and not yet sent."""

    state: Snapshot = field(repr=False)
    fields: dict[str, Any] = field(repr=False)


class SaveQueue:
    """Keeps a task's saves in order, whether the caller waits for them or not."""

    def __init__(self, session: Session, task_id: str, send: Callable[[Draft], Flow[Saved]]) -> None:
        self._session = session
        self._task_id = task_id
        self._send = send
        self._turn = session.runtime.lock()  # held while a save is on its way
        self._guard = threading.RLock()  # held briefly, for the fields below
        self._waiting: Draft | None = None
        self._timer: Any = None
        self._timer_loop: object = None
        self._due = 0.0
        self._failure: Exception | None = None

    def defer(self, draft: Draft, within: float) -> None:
        self._session.require_own_process()
        runtime = self._session.runtime
        with self._guard:
            if self.finish not in self._session.unsaved:
                self._session.unsaved.add(self.finish)
                atexit.register(self._at_exit)
            self._waiting = draft
            now, loop = time.monotonic(), runtime.loop()
            due = now + within if self._timer is None else min(now + within, self._due)
            if self._timer is None or due < self._due or loop is not self._timer_loop:  # that loop may have ended
                self._cancel_timer()
                self._due, self._timer_loop = due, loop
                self._timer = runtime.later(min(due - now, threading.TIMEOUT_MAX), self._in_background)
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def flush(self, newer: Draft | None = None) -> Flow[Saved | None]:
        """Save `newer`, or else the waiting snapshot. If that fails, the waiting one goes on waiting."""
        try:
            return (yield from self._flush(newer))
        except Fenced:
            self._stop_trying()  # it can never be saved, and the caller now knows
            raise

    def finish(self) -> Flow[None]:
        """The last attempt that the caller does not ask for by name."""
        if self._session.inherited:  # the snapshot is the parent process's to save
            return
        try:
            yield from self._flush(None)
        finally:
            self._stop_trying()

    def _flush(self, newer: Draft | None) -> Flow[Saved | None]:
        self._session.require_own_process()  # before the locks, which the parent may have held as it forked
        yield self._turn.acquire()
        try:
            with self._guard:
                waiting = self._waiting
                if newer is None:
                    self._cancel_timer()
            draft = newer or waiting
            if draft is None:
                return None
            saved = yield from self._send(draft)
            with self._guard:
                self._failure = None
                if waiting is not None and self._waiting is waiting:
                    self._waiting = None
                    self._stop_trying()
        finally:
            self._turn.release()
        yield from self._session.report(self._task_id, saved.redactions)
        return saved

    def _stop_trying(self) -> None:
        with self._guard:
            self._cancel_timer()
            self._session.unsaved.discard(self.finish)
            atexit.unregister(self._at_exit)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _in_background(self) -> Flow[None]:
        try:
            yield from self._flush(None)
        except Exception as error:
            error.add_note(f"This happened while saving task {self._task_id} in the background.")
            self._failure = error
            _log.warning("a background save of task %s failed (%s)", self._task_id, type(error).__name__)

    def _at_exit(self) -> None:
        if self._session.inherited:
            return
        if self._session.runtime.is_async:
            _log.warning("task %s has a snapshot that was never saved; await task.flush()", self._task_id)
        else:
            run_blocking(self._in_background())
