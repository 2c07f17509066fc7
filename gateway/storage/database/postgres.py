"""The database in PostgreSQL. Nothing is set for longer than a transaction, so a pooler may sit in between."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from gateway.model.errors import ConfigurationError, GatewayError, InvalidValue
from gateway.storage.database.transactions import Database, constraint_broken, unavailable

log = logging.getLogger(__name__)

_STALLED_SECONDS = 120  # after this, the server takes its locks back from a replica that has frozen
_CONTENTION = {"40001", "40P01", "55P03", "57014"}  # serialisation failure, deadlock, lock and statement time-outs
_CONNECTION_REMEDIES = {
    "authentication failed": "it refused the user or password; correct them",
    "no password supplied": "it wants a password; put one in the URL, in PGPASSWORD or in a password file",
    "pg_hba.conf": "its pg_hba.conf does not admit this host and user; add them",
    "does not exist": "the database, role or certificate file does not exist; create it, or correct the URL",
    "too many": "it has no connection left; raise max_connections, or lower `connections` under [storage]",
    "read-only": "it is a standby or read-only; point the gateway at the primary",
    "certificate": "its certificate was not accepted; check sslrootcert and the host name",
    "support SSL": "it does not offer TLS; turn that on, or change sslmode",
}
_SERVER_FACTS = """
    SELECT pg_backend_pid(), current_setting('fsync'), current_setting('synchronous_commit'),
           current_setting('server_encoding')
"""


class PostgresDatabase(Database):
    """Writes are READ COMMITTED and ordered by the row locks that they take. Reads are REPEATABLE READ."""

    def __init__(self, url: str, *, connections: int = 16, lock_timeout: float = 15, timeout: float = 10) -> None:
        engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            poolclass=sa.NullPool,
            hide_parameters=True,
            use_native_hstore=False,
        )
        super().__init__(engine, psycopg.Error, most_idle=connections)
        self._parameters = _connection_parameters(url, timeout)
        self._lock_timeout = lock_timeout
        self._turns = threading.Semaphore(connections)
        self._holders: set[int] = set()
        self._limits = (
            f"SET LOCAL lock_timeout = {max(1, round(lock_timeout * 1000))}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {round(max(_STALLED_SECONDS, 4 * timeout) * 1000)}"
        )
        self._durability = "on"

    @contextmanager
    def _admit(self, writing: bool) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._holders:  # threads that each held one turn and waited for a second would wait for ever
            yield
            return
        if not self._turns.acquire(timeout=self._lock_timeout):
            raise unavailable("every database connection is busy; try again, or raise `connections` under [storage]")
        self._holders.add(thread)
        try:
            yield
        finally:
            self._holders.discard(thread)
            self._turns.release()

    def _begin(self, driver: psycopg.Connection, writing: bool) -> None:
        if writing:
            begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = '{self._durability}'"
        else:
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        driver.execute(f"{begin}; {self._limits}", prepare=False)

    def _commit(self, driver: psycopg.Connection) -> None:
        # After a failed statement, COMMIT would roll back and report no error.
        if driver.pgconn.transaction_status != TransactionStatus.INTRANS:
            raise unavailable("the database gave up the transaction, so the request was not completed; try again")
        driver.commit()

    def _failure(self, error: BaseException) -> GatewayError:
        state = getattr(error, "sqlstate", None) or ""
        kind = type(error).__name__
        log.error("the database failed: %s %s", kind, state)
        if isinstance(error, psycopg.IntegrityError):
            return constraint_broken()
        if isinstance(error, psycopg.DataError):
            return InvalidValue("a name or number cannot be stored in PostgreSQL; remove any NUL character from it")
        if state in _CONTENTION:
            return unavailable(f"the database is too busy to take this request ({kind}); try again")
        if state == "42501":
            return unavailable("the database role lacks a privilege; make it the owner of the gateway's database")
        if state == "25006":  # what was the primary is now a standby
            self.close()
        return unavailable(f"the database failed ({kind}) before it confirmed the request; check it, then try again")

    def _connect(self) -> psycopg.Connection:
        try:
            connection = psycopg.connect(autocommit=True, **self._parameters)
        except (psycopg.Error, UnicodeError) as error:
            # Not quoted: a password with a stray @ or / in it is read as part of the host, and would be shown.
            known = (remedy for sign, remedy in _CONNECTION_REMEDIES.items() if sign in str(error))
            remedy = next(known, "check that it is running, and `database` under [storage]; then try again")
            log.error("cannot connect to PostgreSQL: %s", remedy)
            raise unavailable(f"cannot connect to PostgreSQL: {remedy}") from None
        try:
            self._inspect(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _inspect(self, connection: psycopg.Connection) -> None:
        ((process, fsync, durability, encoding),) = connection.execute(_SERVER_FACTS, prepare=False)
        if fsync != "on":
            raise ConfigurationError("PostgreSQL runs with fsync off, so it can lose what it confirms; turn fsync on")
        if encoding != "UTF8":
            raise ConfigurationError("the PostgreSQL database is not UTF-8; create it with ENCODING 'UTF8'")
        self._durability = "remote_apply" if durability == "remote_apply" else "on"
        # A pooler makes up the process id. Behind one, the next transaction may not find a statement prepared now.
        connection.prepare_threshold = 2 if process == connection.info.backend_pid else None


def _connection_parameters(url: str, timeout: float) -> dict[str, Any]:
    try:
        given = conninfo_to_dict("postgresql://" + url.partition("://")[2])
    except (psycopg.Error, UnicodeError):
        raise ConfigurationError(
            "`database` under [storage] is not a valid PostgreSQL URL; write postgresql://user:password@host/name, "
            "percent-encode special characters, and use only libpq's parameters"
        ) from None
    seconds = max(2, round(timeout))
    defaults = {
        "application_name": "checkpoint-gateway",
        "connect_timeout": seconds,
        "keepalives_idle": seconds,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 2000 * seconds,
    }
    # A standby's snapshot could be from before a revocation.
    return {**defaults, **given, "client_encoding": "UTF8", "target_session_attrs": "read-write"}
