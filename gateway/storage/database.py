"""Connections and transactions."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from gateway.model.errors import IntegrityError, Unavailable

Transaction = sa.Connection
Row = sa.Row[*tuple[Any, ...]]

_LOCK_WAIT_SECONDS = 15

log = logging.getLogger(__name__)


class Database:
    """A SQLite file in WAL mode. A commit is on disk before it returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = sa.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sa.QueuePool,
            pool_size=16,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        # SQLite's own waiting is a sleep and a retry. Threads of one process queue here instead.
        self._writer = threading.Lock()
        self._pool_lock = threading.Lock()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        self._file = self._file_identity()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A snapshot: everything read in it is of one moment."""
        with self._transaction("BEGIN") as tx:
            yield tx

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Commits if the block ends without an exception."""
        if not self._writer.acquire(timeout=_LOCK_WAIT_SECONDS):
            raise Unavailable("the database is too busy to take this write; try again", code="storage_unavailable")
        try:
            with self._transaction("BEGIN IMMEDIATE") as tx:
                yield tx
                tx.commit()
        finally:
            self._writer.release()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        try:
            self._follow_replaced_file()
            with self._engine.connect() as tx:
                tx.exec_driver_sql(begin)
                yield tx
        except sa.exc.IntegrityError:
            raise IntegrityError(
                "the task's records are older than its audit log, as if they had been put back; "
                "an operator can pause the task, which voids its approvals, review it and continue it"
            ) from None
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            # The driver's text can quote a stored value, so only the kind of failure is reported.
            cause = getattr(error, "orig", error)
            kind = getattr(cause, "sqlite_errorname", type(cause).__name__)
            log.error("the database failed: %s", kind)
            self._engine.dispose()
            raise Unavailable(
                f"the database failed ({kind}), so the request was not completed; check its disk, then try again",
                code="storage_unavailable",
            ) from None

    def _follow_replaced_file(self) -> None:
        """Open connections would go on using a file that a restore has unlinked, and lose all they wrote to it."""
        current = self._file_identity()
        if current != self._file:
            with self._pool_lock:
                if current != self._file:
                    self._engine.dispose()
                    self._file = current

    def _file_identity(self) -> tuple[int, int]:
        try:
            status = os.stat(self.path)  # noqa: PTH116 - once per transaction, and Path.stat costs twice as much
        except OSError:
            raise Unavailable(
                "the database file is gone; put it back, or restore it from a backup", code="storage_unavailable"
            ) from None
        return status.st_dev, status.st_ino

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path.as_uri() + "?mode=rw",
            uri=True,
            timeout=_LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            # secure_delete: an erased key must not linger in a free page.
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=FAST"):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection


def upsert(tx: Transaction, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        tx.execute(_upsert_statement(table), rows)


@cache
def _upsert_statement(table: sa.Table) -> sa.Executable:
    insert = sqlite.insert(table)
    replaced = {column.name: insert.excluded[column.name] for column in table.columns if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=replaced)
