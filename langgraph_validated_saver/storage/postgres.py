"""Connections to PostgreSQL: the pool, the set-up, and trying again after a restart."""

from __future__ import annotations

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, get_args

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from ..errors import StorageError, UsageError
from . import schema
from .backend import Mode, T, Transaction
from .postgres_transaction import opening, quoted_name, transact

POOL_SIZE = 10
RECONNECT_SECONDS = 30
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "client_encoding": "utf8",
    # A server that vanishes without a word is noticed within a minute.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_SESSION: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
_AT_IN_PATH = re.compile(r"\w+://[^/?]*/[^?]*@")
_SET_UP_LOCK = 0x76735F736574
_PASSING = (
    psycopg.errors.DeadlockDetected,
    psycopg.errors.SerializationFailure,
    psycopg.errors.IdleInTransactionSessionTimeout,
)

Connection = psycopg.Connection[Any]


class PostgresBackend:
    """`source` is a URL, or a psycopg pool or connection."""

    def __init__(self, source: Any, schema_name: str | None) -> None:
        self._schema = schema_name
        self._users_pool = source if isinstance(source, ConnectionPool) else None
        settings = _checked_settings(source)
        self._password = str(settings.get("password") or "")
        self._conninfo = make_conninfo(**{**_CONNECTION_DEFAULTS, **settings})
        # `options` may hold a search_path, which makes it another set of tables.
        within = f"schema {schema_name}" if schema_name else settings.get("options")
        self.location = "postgresql://{}:{}/{}{}".format(
            *(settings.get(key, "") for key in ("host", "port", "dbname")),
            f" ({within})" if within else "",
        )
        self._openings = {mode: opening(mode, schema_name) for mode in get_args(Mode)}
        self._pool: ConnectionPool[Any] | None = None
        self._ready = False
        self._lock = threading.Lock()
        self._gate = schema.SchemaGate(self.location)
        _backends.add(self)

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        return self._gate.transact(self._transact, mode, work)

    def _transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        return self._connected(lambda connection: transact(connection, self._openings[mode], work))

    def reclaim(self, thorough: bool = False) -> None:
        """VACUUM reads each index whole, so small deletions are left to autovacuum."""
        if thorough:
            home = self.transact("read", lambda tx: tx.rows("SELECT quote_ident(current_schema())"))
            tables = ", ".join(f"{home[0][0]}.{table}" for table in schema.TABLES)
            vacuum = f"VACUUM (SKIP_LOCKED) {tables}".encode()
            with suppress(StorageError):  # The rows are gone either way.
                self._connected(lambda connection: connection.execute(vacuum, prepare=False))

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None and pool is not self._users_pool:
            pool.close()

    def forget_parent(self) -> None:
        """In a forked child. Closing the inherited sockets would end the parent's sessions."""
        _inherited.append(self._pool)
        self._pool = self._users_pool = None
        self._lock = threading.Lock()

    def _connected(self, work: Callable[[Connection], T]) -> T:
        deadline, pause = time.monotonic() + RECONNECT_SECONDS, 0.0
        while True:
            try:
                pool = self._pool
                with _borrowed(self._open() if pool is None or pool.closed else pool) as connection:
                    return work(connection)
            except psycopg.Error as error:
                if not (self._ready and _may_pass(error)) or time.monotonic() > deadline:
                    raise self._explain(error) from None
            # After a restart every pooled connection is dead, and each fails at once.
            time.sleep(pause)
            pause = min(pause * 1.5 + 0.001, 0.5)

    def _open(self) -> ConnectionPool[Any]:
        with self._lock:
            if self._pool is not None and not self._pool.closed:
                return self._pool
            if self._users_pool is not None and not self._users_pool.closed:
                with _borrowed(self._users_pool) as connection:
                    self._set_up(connection)
                self._pool = self._users_pool
                return self._pool
            # A pool would hide a wrong password or host behind its timeout.
            first = psycopg.connect(self._conninfo, **_SESSION)
            try:
                self._set_up(first)
            except BaseException:
                first.close()
                raise
            pool = ConnectionPool(
                self._conninfo,
                connection_class=_beginning_with(first),
                kwargs=_SESSION,
                min_size=1,
                max_size=POOL_SIZE,
                open=True,
            )
            weakref.finalize(self, _close_in, os.getpid(), weakref.ref(pool))
            # Asked before it has that connection, the pool would open a second.
            pool.wait(RECONNECT_SECONDS)
            self._pool = pool
            return pool

    def _set_up(self, connection: Connection) -> None:
        def create(tx: Transaction) -> None:
            tx.rows("SELECT pg_advisory_xact_lock(?)", (_SET_UP_LOCK,))
            known = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
            if self._schema and not tx.rows(known, (self._schema,)):
                tx.run(f"CREATE SCHEMA {tx.rows(f'SELECT {quoted_name(self._schema)}')[0][0]}")
            schema.migrate(tx, self.location)

        read, write = self._openings["read"], self._openings["write"]
        if not transact(connection, read, lambda tx: schema.stored_version(tx, self.location)):
            transact(connection, write, create)
        self._ready = True

    def _explain(self, error: psycopg.Error) -> StorageError:
        # The primary message alone: the rest may quote the statement, with the user's data.
        cause = error.diag.message_primary or " ".join(str(error).split())
        if self._password:
            cause = cause.replace(self._password, "***")
        remedy = (
            "Check that the server is up, and the URL and credentials"
            if _may_pass(error)
            else "Remove that cause and try again; nothing acknowledged is lost"
        )
        return StorageError(f"{self.location} could not be used: {cause}. {remedy}.")


def _beginning_with(first: Connection) -> type[Connection]:
    """A pool takes in only what its class has connected, and connecting is slow."""
    unused = [first]

    class Connector(Connection):
        @classmethod
        def connect(cls, *arguments: Any, **options: Any) -> Any:
            return unused.pop() if unused else psycopg.connect(*arguments, **options)

    return Connector


@contextmanager
def _borrowed(pool: ConnectionPool[Any]) -> Iterator[Connection]:
    """A connection in autocommit, which goes back as it was."""
    connection = pool.getconn(RECONNECT_SECONDS)
    autocommit = connection.autocommit
    try:
        if not autocommit:
            connection.autocommit = True
        yield connection
    finally:
        if not autocommit:
            with suppress(psycopg.Error):
                connection.autocommit = False
        pool.putconn(connection)


def _checked_settings(source: Any) -> dict[str, Any]:
    try:
        settings = _settings_of(source)
    except (psycopg.Error, UnicodeError):
        # libpq's own message quotes the text, password and all.
        raise UsageError(
            "The PostgreSQL URL is malformed. Write it as postgresql://user:password@host/name, "
            "and percent-encode special characters in the password."
        ) from None
    # An unescaped @ or / in a password pushes its tail into one of these, which errors quote.
    misread = "@" in str(settings.get("host", ""))[1:] or (
        isinstance(source, str) and _AT_IN_PATH.match(source)
    )
    if misread or not _is_port(settings.get("port", "")):
        raise UsageError(
            "The PostgreSQL URL has no valid host and port. "
            "Percent-encode special characters in the password, such as @ and /."
        )
    return settings


def _settings_of(source: Any) -> dict[str, Any]:
    if isinstance(source, str):
        return dict(conninfo_to_dict(source))
    if isinstance(source, ConnectionPool | AsyncConnectionPool):
        given: list[Any] = [source.conninfo, source.kwargs]
        if isinstance(source, AsyncConnectionPool) and any(map(callable, given)):
            raise UsageError(
                "The saver cannot call an AsyncConnectionPool's settings from its own threads. "
                "Pass a ConnectionPool, which serves async graphs too."
            )
        conninfo, extra = (part() if callable(part) else part for part in given)
        known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
        return {**conninfo_to_dict(conninfo), **{k: extra[k] for k in extra or () if k in known}}
    if not isinstance(source, psycopg.BaseConnection) or source.closed:
        raise UsageError(
            f"This {type(source).__name__} is not an open psycopg 3 connection or pool. "
            "Pass one, or a postgresql:// URL."
        )
    # A lone connection may be inside its owner's transaction, so only its address is used.
    return {**source.info.get_parameters(), "password": source.info.password or None}


def _is_port(text: Any) -> bool:
    return all(port.isdigit() or not port for port in str(text).split(","))


def _may_pass(error: psycopg.Error) -> bool:
    if isinstance(error, _PASSING):
        return True
    state = error.sqlstate or "08"  # No state: the connection or the pool failed, not a statement.
    return isinstance(error, psycopg.OperationalError) and state.startswith(("08", "57P"))


def _close_in(pid: int, pool: weakref.ref[ConnectionPool[Any]]) -> None:
    if os.getpid() == pid and (alive := pool()):
        with suppress(RuntimeError):  # The collector may run on one of the pool's own threads.
            alive.close(timeout=1)


_backends: weakref.WeakSet[PostgresBackend] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    for backend in list(_backends):
        backend.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
