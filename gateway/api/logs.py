"""The server's log: one line for each record, on standard error."""

import json
import logging
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from gateway.model.encoding import timestamp, visible
from gateway.settings import ServerSettings

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_BACKLOG = 20_000
_WRITE_SECONDS = 0.05
_ATOMIC_BYTES = 4096  # a longer write to a pipe may be mixed with another worker's


@contextmanager
def server_log(settings: ServerSettings) -> Iterator[None]:
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler, level = _Writer(), logging.getLevelNamesMapping()[settings.log_level.upper()]
    handler.setFormatter(_Text() if as_text else _Json())
    # Below WARNING, libraries log URLs and statements.
    levels = {"": max(level, logging.WARNING), "gateway": level, "gateway.server": logging.INFO}
    with closing(handler), ExitStack() as undo:
        for name, wanted in levels.items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(wanted)
        logging.root.addHandler(handler)
        undo.callback(logging.root.removeHandler, handler)
        logging.captureWarnings(True)
        undo.callback(logging.captureWarnings, False)
        yield


def _members(record: logging.LogRecord) -> dict[str, Any]:
    members = {
        "time": timestamp(record.created),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
        "request_id": request_id.get(),
        "pid": record.process,
        **getattr(record, "fields", {}),
    }
    if record.exc_info and record.exc_info[0]:  # an exception's message could quote state
        members |= {"error": record.exc_info[0].__name__, "stack": "".join(traceback.format_tb(record.exc_info[2]))}
    return {name: value for name, value in members.items() if value is not None}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_members(record))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        members = _members(record)
        start = f"{members.pop('time')} {members.pop('level'):7} {members.pop('message')}"
        rest = (f"{name}={value}" for name, value in members.items() if name not in ("logger", "pid"))
        return visible(" ".join([start, *rest]))


class _Writer(logging.Handler):
    """Writes from a thread, so that a stalled collector stalls no request. The audit log is the record that counts."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque()
        self._dropped = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gateway-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._lines) >= _BACKLOG:
            self._dropped += 1
            return
        if self._dropped:
            text = f"{self._dropped} lines were dropped because standard error was not being read"
            self._dropped = 0
            self.emit(logging.LogRecord("gateway.server", logging.WARNING, "", 0, text, None, None))
        with suppress(TypeError, ValueError):  # logging's own report of a malformed record would print its arguments
            self._lines.append(self.format(record).encode(errors="backslashreplace") + b"\n")

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._thread.join(2)
        super().close()

    def _run(self) -> None:
        while not self._closing.wait(_WRITE_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        while self._lines:
            batch = self._lines.popleft()
            while self._lines and len(batch) + len(self._lines[0]) <= _ATOMIC_BYTES:
                batch += self._lines.popleft()
            with suppress(OSError):
                while batch:
                    batch = batch[os.write(2, batch) :]
