"""Transactions on PostgreSQL.

Statements are held back and sent with the next query or the commit, so a write takes two round
trips. Nothing is prepared or set for the session, so PgBouncer's transaction mode works.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

from ..errors import StorageError, UsageError
from . import schema
from .backend import Mode, Query, Row, T, Transaction

POOL_SIZE = 10
RECONNECT_SECONDS = 30
_SETTINGS = {
    "statement_timeout": "60s",
    "lock_timeout": "30s",
    "idle_in_transaction_session_timeout": "60s",
}
_CONNECTION_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "client_encoding": "utf8"}
_SET_UP_LOCK = 0x76735F736574
_MAX_UNSENT_BYTES = 16 * 2**20
_PASSING = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)


class _Transaction:
    postgres = True

    def __init__(self, connection: psycopg.Connection[Any], opening: list[bytes]) -> None:
        self._cursor = psycopg.Cursor(connection, row_factory=tuple_row)
        self._escaping = pq.Escaping(connection.pgconn)
        self._encoding = connection.info.encoding
        self._unsent = opening.copy()
        self._now = 0

    def run(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._unsent.append(self._bind(sql, parameters))

    def insert(self, into: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        values: list[bytes] = []
        size = 0
        for number, row in enumerate(rows, 1):
            values.append(b"(%b)" % b",".join(map(self._literal, row)))
            size += len(values[-1])
            if number == len(rows) or size > _MAX_UNSENT_BYTES:
                listed = b",".join(values)
                self._unsent.append(
                    b"INSERT INTO %b VALUES %b %b" % (into.encode(), listed, conflict.encode())
                )
                if size > _MAX_UNSENT_BYTES:
                    self.together(())
                values, size = [], 0

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self.together([(sql, parameters)])[0]

    def together(self, queries: Sequence[Query]) -> list[list[Row]]:
        earlier, self._unsent = self._unsent, []
        if not earlier and not queries:
            return []
        cursor = self._cursor
        cursor.execute(b";".join(earlier + [self._bind(*q) for q in queries]), prepare=False)
        if not self._now:
            self._now = cursor.set_result(1).fetchall()[0][0]
        return [cursor.set_result(len(earlier) + i).fetchall() for i in range(len(queries))]

    def now(self) -> int:
        if not self._now:
            self.together(())
        return self._now

    def _bind(self, sql: str, parameters: Sequence[Any]) -> bytes:
        if not parameters:
            return sql.encode(self._encoding)
        return sql.encode().replace(b"?", b"%b") % tuple(map(self._literal, parameters))

    def _literal(self, value: int | bytes | str | None) -> bytes:
        if value is None:
            return b"NULL"
        if isinstance(value, int):
            return b"%d" % value
        if isinstance(value, bytes):
            return b"E'\\\\x%b'::bytea" % value.hex().encode()
        return self._escaping.escape_literal(value.encode(self._encoding))


class PostgresBackend:
    """`source` is a URL, or a psycopg pool or connection."""

    def __init__(self, source: Any, schema_name: str | None) -> None:
        self._schema = schema_name
        self._users_pool = source if isinstance(source, ConnectionPool) else None
        try:
            settings = _settings_of(source)
        except psycopg.Error:
            # libpq's own message quotes the text, password and all.
            raise UsageError(
                "The PostgreSQL URL is malformed. Write it as postgresql://user:password@host/name,"
                " and percent-encode special characters in the password."
            ) from None
        if "@" in str(settings.get("host", ""))[1:] or not _is_port(settings.get("port", "")):
            raise UsageError(
                "The PostgreSQL URL has no valid host and port. "
                "Percent-encode special characters in the password, such as @ and /."
            )
        self._password = str(settings.get("password") or "")
        self._conninfo = make_conninfo(**{**_CONNECTION_DEFAULTS, **settings})
        self.location = "postgresql://{}:{}/{}{}".format(
            *(settings.get(key, "") for key in ("host", "port", "dbname")),
            f" (schema {schema_name})" if schema_name else "",
        )
        self._openings = {mode: self._opening(mode) for mode in ("read", "write", "lease")}
        self._pool: ConnectionPool[Any] | None = None
        self._ready = False
        self._lock = threading.Lock()
        _backends.add(self)

    def transact(self, mode: Mode, work: Callable[[Transaction], T]) -> T:
        deadline, pause = time.monotonic() + RECONNECT_SECONDS, 0.0
        while True:
            try:
                pool = self._pool or self._open()
                connection = pool.getconn(RECONNECT_SECONDS)
                try:
                    return self._transact(connection, mode, work)
                finally:
                    pool.putconn(connection)
            except psycopg.Error as error:
                if not (self._ready and _may_pass(error)) or time.monotonic() > deadline:
                    raise self._explain(error) from None
            # After a restart every pooled connection is dead, and each fails at once.
            time.sleep(pause)
            pause = min(pause * 1.5 + 0.001, 0.5)

    def reclaim(self) -> None:
        """Autovacuum reuses the space. A VACUUM from here would stall a large database."""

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

    def _opening(self, mode: str) -> list[bytes]:
        settings = dict(_SETTINGS)
        if mode == "lease":
            settings["synchronous_commit"] = "off"
        calls = [f"set_config('{name}', '{value}', true)" for name, value in settings.items()]
        if self._schema:
            calls.append(f"set_config('search_path', {self._quoted_schema()}, true)")
        level = "REPEATABLE READ READ ONLY" if mode == "read" else "READ COMMITTED"
        clock = "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
        return [
            f"BEGIN ISOLATION LEVEL {level}".encode(),
            f"SELECT {clock}, {', '.join(calls)}".encode(),
        ]

    def _quoted_schema(self) -> str:
        name = (self._schema or "").encode().hex()
        return f"quote_ident(convert_from(decode('{name}', 'hex'), 'UTF8'))"

    def _transact(
        self, connection: psycopg.Connection[Any], mode: Mode, work: Callable[[Transaction], T]
    ) -> T:
        autocommit = connection.autocommit
        if not autocommit:
            connection.autocommit = True
        try:
            tx = _Transaction(connection, self._openings[mode])
            result = work(tx)
            tx.run("COMMIT")
            tx.together(())
        except BaseException:
            with suppress(psycopg.Error):
                connection.rollback()
            raise
        finally:
            if not autocommit:
                with suppress(psycopg.Error):
                    connection.autocommit = False
        return result

    def _open(self) -> ConnectionPool[Any]:
        with self._lock:
            if self._pool is None:
                if self._users_pool is not None and not self._users_pool.closed:
                    with self._users_pool.connection() as connection:
                        self._set_up(connection)
                    self._pool = self._users_pool
                else:
                    # A pool would hide a wrong password or host behind its timeout.
                    with psycopg.connect(self._conninfo, autocommit=True) as connection:
                        self._set_up(connection)
                    self._pool = ConnectionPool(
                        self._conninfo,
                        kwargs={"autocommit": True, "prepare_threshold": None},
                        min_size=1,
                        max_size=POOL_SIZE,
                        open=True,
                    )
                    weakref.finalize(self, _close_in, os.getpid(), weakref.ref(self._pool))
            return self._pool

    def _set_up(self, connection: psycopg.Connection[Any]) -> None:
        def create(tx: Transaction) -> None:
            tx.rows("SELECT pg_advisory_xact_lock(?)", (_SET_UP_LOCK,))
            known = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
            if self._schema and not tx.rows(known, (self._schema,)):
                tx.run(f"CREATE SCHEMA {tx.rows(f'SELECT {self._quoted_schema()}')[0][0]}")
            schema.create(tx, self.location)

        if not self._transact(connection, "read", lambda tx: schema.is_current(tx, self.location)):
            self._transact(connection, "write", create)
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


def _settings_of(source: Any) -> dict[str, Any]:
    if isinstance(source, str):
        return dict(conninfo_to_dict(source))
    if isinstance(source, ConnectionPool | AsyncConnectionPool):
        conninfo = source.conninfo if isinstance(source.conninfo, str) else ""
        extra = source.kwargs if isinstance(source.kwargs, dict) else {}
        known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
        return {**conninfo_to_dict(conninfo), **{k: v for k, v in extra.items() if k in known}}
    # A lone connection may be inside its owner's transaction, so only its address is used.
    return {**source.info.get_parameters(), "password": source.info.password or None}


def _is_port(text: Any) -> bool:
    return all(port.isdigit() or not port for port in str(text).split(","))


def _may_pass(error: psycopg.Error) -> bool:
    if isinstance(error, PoolTimeout | PoolClosed | psycopg.OperationalError):
        state = error.sqlstate
        return not state or state.startswith(("08", "57P")) or isinstance(error, _PASSING)
    return False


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
