"""The databases of LangGraph's SQLite and PostgreSQL savers, opened for reading only."""

import importlib
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.event_hooks import register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from gateway import ConfigurationError, InvalidValue
from gateway.integrations.langgraph import _layout as layout
from gateway.integrations.langgraph._objects import is_data_class

_NOT_A_SAVER = "check that it is the database of a LangGraph saver, and that you may read it"


class _Reader:
    """LangGraph's serializer, but it builds only the listed classes, and refuses what it would quietly leave out."""

    def __init__(self, classes: Sequence[type]) -> None:
        self._plain = JsonPlusSerializer(allowed_msgpack_modules=classes)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._plain.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0].startswith("pickle"):
            raise InvalidValue("it holds a pickle, which is never loaded; save it again without pickle_fallback")
        blocked: list[Any] = []
        stop_listening = register_serde_event_listener(blocked.append)
        try:
            value = self._serializer(data[0]).loads_typed(data)
        except (ValueError, NotImplementedError):
            raise InvalidValue("a stored value cannot be read; check LANGGRAPH_AES_KEY, and the database") from None
        finally:
            stop_listening()
        if blocked:
            module, name = blocked[0]["module"], blocked[0]["name"]
            raise InvalidValue(f"it holds a {module}.{name}; if that is a data class of yours, add --module {module}")
        return value

    def _serializer(self, kind: str) -> SerializerProtocol:
        if "+" not in kind:
            return self._plain
        if not os.environ.get("LANGGRAPH_AES_KEY"):
            raise InvalidValue("it is encrypted; set LANGGRAPH_AES_KEY to the key that the saver used")
        try:
            return EncryptedSerializer.from_pycryptodome_aes(self._plain)
        except ImportError:
            raise ConfigurationError("the source is encrypted; pip install pycryptodome") from None


class Source:
    def __init__(self, saver: BaseCheckpointSaver[Any], connection: Any, writes: str, mark: str) -> None:
        self._saver, self._connection, self._writes, self._mark = saver, connection, writes, mark
        columns = connection.execute(f"SELECT * FROM {writes} LIMIT 0").description
        self._has_paths = any(column[0] == "task_path" for column in columns)

    def threads(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id")]

    def places(self, thread_id: str) -> list[tuple[str, str]]:
        """Each checkpoint's namespace and id, oldest first."""
        rows = self._rows("SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?", thread_id)
        return sorted(((row[0], row[1]) for row in rows), key=lambda place: place[1])

    def read(self, thread_id: str, place: tuple[str, str]) -> CheckpointTuple:
        found = self._saver.get_tuple(layout.config(thread_id, *place))
        if found is None:
            raise InvalidValue("a checkpoint went away during the import; stop the agents that use the source")
        return found

    def paths(self, thread_id: str, place: tuple[str, str]) -> dict[str, str]:
        """By task id, what orders a step's writes. Savers do not return it."""
        query = (
            f"SELECT task_id, MAX(task_path) FROM {self._writes} "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ? GROUP BY task_id"
        )
        return {str(row[0]): row[1] for row in self._rows(query, thread_id, *place)} if self._has_paths else {}

    def _rows(self, query: str, *values: str) -> list[Any]:
        return list(self._connection.execute(query.replace("?", self._mark), values))


@contextmanager
def open_source(where: str, modules: Sequence[str] = ()) -> Iterator[Source]:
    """`where` is an SQLite file or a PostgreSQL URL. `modules` are imported for the data classes that they define."""
    where, reader = where.strip(), _Reader(_data_classes(modules))
    is_postgres = where.startswith(("postgres://", "postgresql://"))
    with ExitStack() as stack:
        try:
            source = stack.enter_context(_postgres(where, reader) if is_postgres else _sqlite(where, reader))
        except ImportError:
            package = (
                "langgraph-checkpoint-postgres 'psycopg[binary]'" if is_postgres else "langgraph-checkpoint-sqlite"
            )
            raise ConfigurationError(f"reading this source needs its saver; pip install {package}") from None
        yield source


@contextmanager
def _sqlite(where: str, reader: _Reader) -> Iterator[Source]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    path = Path(where.removeprefix("sqlite:///")).expanduser()
    if not path.is_file():  # not quoted: it may be a mistyped URL, with its password
        raise ConfigurationError("the source is no file; give the path of an SQLite file, or a postgresql:// URL")
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            yield Source(SqliteSaver(connection, serde=reader), connection, "writes", "?")
    except sqlite3.Error as error:
        raise ConfigurationError(f"cannot read {path} ({error}); {_NOT_A_SAVER}") from None


@contextmanager
def _postgres(url: str, reader: _Reader) -> Iterator[Source]:
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    try:
        with psycopg.connect(url, autocommit=True, prepare_threshold=None, connect_timeout=10) as connection:
            connection.execute("SET default_transaction_read_only = on")
            saver = PostgresSaver(connection, serde=reader)  # type: ignore[arg-type]
            yield Source(saver, connection, "checkpoint_writes", "%s")
    except psycopg.Error as error:  # its text may quote the URL
        raise ConfigurationError(f"cannot read from PostgreSQL ({type(error).__name__}); {_NOT_A_SAVER}") from None


def _data_classes(modules: Sequence[str]) -> list[type]:
    if modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    classes = []
    for name in modules:
        try:
            members = vars(importlib.import_module(name.strip())).values()
        except (ImportError, ValueError, TypeError) as error:
            raise ConfigurationError(f"cannot import {name} ({error}); run this where your agent's code is") from None
        classes += [member for member in members if isinstance(member, type) and is_data_class(member)]
    return classes
