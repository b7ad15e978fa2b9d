"""A connection that answers as apsw's does, holds the writers' lock, and connects again."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper, IntLoader

from waystation.config.database import Postgres
from waystation.errors import UserError
from waystation.store.postgres import dialect, schema
from waystation.store.queries import StoreError, StoreLostError, Version

log = logging.getLogger(__name__)

# A writer that keeps the server waiting this long under the lock is taken to have frozen.
STALLED_SECONDS: Final = 5
_LOCK_ATTEMPTS: Final = 20
_RECONNECT_PAUSE: Final = 0.5
# A server that has vanished is given up after about half a minute.
_DEFAULTS: Final = {
    "application_name": "waystation",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_SESSION: Final = f"""SET search_path = {schema.NAME}; SET jit = off;
    SET default_transaction_isolation = 'read committed'"""
# A scan that was planned for an empty table would be kept while the table grows.
_WRITER: Final = """SET enable_seqscan = off; SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') != 'remote_apply'"""
# A restored table is in a new file, even if no connection was broken.
_VERSION: Final = """SELECT pg_relation_filenode('store'), (SELECT edition FROM store),
    EXISTS (SELECT FROM jobs)"""
_BEGIN: Final = f"""BEGIN; SET LOCAL lock_timeout = '2s';
    SET LOCAL idle_in_transaction_session_timeout = '{2 * STALLED_SECONDS}s';
    LOCK TABLE store IN EXCLUSIVE MODE; {_VERSION}"""
# No time-out of the server's ends a COPY or a result that its client has left half done.
_EVICT: Final = f"""ROLLBACK; SELECT pg_terminate_backend(pid)
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND relation = 'store'::regclass
    AND mode = 'ExclusiveLock' AND granted AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{STALLED_SECONDS}s'"""
# Signs of a restore or a fail-over, after which only a new connection can tell what is there.
_NOT_THE_STORE: Final = (psycopg.errors.UndefinedTable, psycopg.errors.ReadOnlySqlTransaction)


class Rows(list[Any]):
    def fetchall(self) -> list[Any]:
        return self

    def close(self) -> None:
        self.clear()

    @property
    def get(self) -> Any:
        """Nothing, a value, a row, or a list of either."""
        items = [row[0] for row in self] if self and len(self[0]) == 1 else self
        return items if len(items) > 1 else next(iter(items), None)


class Connection:
    def __init__(self, database: Postgres, *, writes: bool) -> None:
        self.database = database
        self.in_transaction = False
        self._writes = writes
        self._generation = 0
        self._file = 0
        self._failure = 0.0, StoreLostError, ""
        self._cursor: psycopg.RawCursor[Any] | None = None

    def execute(self, sql: str, bindings: Sequence[Any] | Mapping[str, Any] = ()) -> Rows:
        with self._using() as cursor:
            statement, values = dialect.translate(sql, bindings)
            return _last_result(cursor.execute(statement, values or None))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.execute(sql, row)

    def look_up(
        self, columns: str, source: str, condition: str, rows: Sequence[Sequence[Any]], limit: str
    ) -> Rows:
        return self.execute(*dialect.look_up(columns, source, condition, rows, limit))

    def copy(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._using() as cursor, cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def version(self) -> Version:
        return self._judge(*self.execute(_VERSION).get)

    @contextmanager
    def transaction(self) -> Iterator[Version]:
        """With the writers' lock, which makes the order of changes the order of commits."""
        try:
            version = self._begin()
            self.in_transaction = True
            yield version
            self.execute("SELECT; COMMIT")  # a bare COMMIT says nothing of an aborted transaction
        except BaseException:
            if self._cursor is not None:
                with suppress(StoreError):
                    self.execute("ROLLBACK")
            raise
        finally:
            self.in_transaction = False

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._using() as cursor:
            is_idle = cursor.connection.info.transaction_status == TransactionStatus.IDLE
        if not is_idle:
            yield
            return
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            if self._cursor is not None:
                self.execute("COMMIT")

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.connection.close()
            self._cursor = None

    def _begin(self) -> Version:
        with self._using() as cursor:
            for _ in range(_LOCK_ATTEMPTS):
                with suppress(psycopg.errors.LockNotAvailable):
                    return self._judge(*_last_result(cursor.execute(_BEGIN, prepare=False)).get)
                with suppress(psycopg.errors.InsufficientPrivilege):  # it is another role's
                    if _last_result(cursor.execute(_EVICT, prepare=False)):
                        log.warning("cut off a writer that had stalled while it held the lock")
        raise StoreLostError(f"another writer keeps {self.database} locked")

    def _judge(self, file: int, edition: str, has_jobs: bool) -> Version:
        if self._file not in (0, file):
            self.close()
            raise StoreLostError(f"{self.database} has been restored")
        self._file = file
        return Version(self._generation, edition, has_jobs)

    @contextmanager
    def _using(self) -> Iterator[psycopg.RawCursor[Any]]:
        cursor = self._cursor or self._reconnect()
        try:
            yield cursor
        except psycopg.Error as error:
            message = f"{self.database} failed: {_explain(error)}"
            if cursor.connection.closed or isinstance(error, _NOT_THE_STORE):
                self.close()
                raise StoreLostError(message) from None
            is_busy = isinstance(error, psycopg.errors.LockNotAvailable)
            raise (StoreLostError if is_busy else StoreError)(message) from None

    def _reconnect(self) -> psycopg.RawCursor[Any]:
        if self.in_transaction:
            raise StoreLostError(f"the connection to {self.database} was lost")
        if time.monotonic() >= self._failure[0]:
            try:
                self._cursor = self._connect()
            except (psycopg.Error, StoreError, UserError) as error:
                if isinstance(error, UserError) and not self._generation:
                    raise
                message = f"cannot use {self.database}: {_explain(error)}"
                kind = type(error) if isinstance(error, StoreLostError) else StoreLostError
                self._failure = time.monotonic() + _RECONNECT_PAUSE, kind, message
            else:
                self._generation, self._file = self._generation + 1, 0
                return self._cursor
        raise self._failure[1](self._failure[2])

    def _connect(self) -> psycopg.RawCursor[Any]:
        role = {"target_session_attrs": "read-write"} if self._writes else {}
        options: dict[str, Any] = _DEFAULTS | role | self.database.options
        options["client_encoding"] = "UTF8"
        link = psycopg.connect(autocommit=True, **options)
        try:
            link.adapters.register_dumper(int, Int8BinaryDumper)
            link.adapters.register_loader("numeric", IntLoader)  # only sums of integers are
            link.execute(f"{_SESSION}; {_WRITER}" if self._writes else _SESSION)
            # A database that empties under us is about to be restored, which we must not spoil.
            schema.prepare(link, self.database, creates=self._writes and not self._generation)
        except BaseException:
            link.close()
            raise
        return psycopg.RawCursor(link)


def _last_result(cursor: psycopg.RawCursor[Any]) -> Rows:
    while cursor.nextset():
        pass
    return Rows(cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else ())


def _explain(error: Exception) -> str:
    """The server's details, and its words about bad data, quote the data."""
    if isinstance(error, psycopg.DataError):
        return type(error).__name__
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
