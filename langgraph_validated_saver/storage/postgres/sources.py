"""Where connections come from: an address, or a pool or a connection that the user has made.

A user's sync pool lends its own connections. An async pool or a lone connection cannot: the saver
works on its own threads, also while the event loop is blocked or the connection is in its owner's
transaction. For those it opens more connections, set up in the same way.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGconn
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout, TooManyRequests

from ..._langgraph.stream_reader import running_loop
from ...errors import UsageError
from ..backend import Mode, T
from .address import libpq_keywords, location_of, postgres_address
from .pool import WAIT_SECONDS, Connection, Pool, PoolBusy
from .transaction import search_path_changed
from .wire import raise_if_failed

_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "client_encoding": "utf8",
    # A server that vanishes without a word is noticed within a minute.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
# How long to wait for a user's pool before opening a connection beside it.
_POOL_PATIENCE_SECONDS = 1.0
# How long an event loop may take to respond before it counts as blocked.
_LOOP_PATIENCE_SECONDS = 1.0


class ConnectionSource:
    """Connections of the saver's own to an address. Subclasses connect in other ways."""

    # Whether the user's code may set another search path on each connection that it lends.
    path_may_vary = False
    uses_event_loop = False

    def __init__(self, settings: dict[str, Any], variant: str = "") -> None:
        """`variant` tells this source from others that have the same settings."""
        self.location = location_of(settings) + variant
        self.password = str(settings.get("password") or "")
        self.conninfo = make_conninfo(**{**_CONNECTION_DEFAULTS, **settings})
        self._own = Pool()
        _sources.add(self)

    def connect(self) -> Connection:
        """A new connection."""
        return psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)

    def borrow(self, mode: Mode) -> AbstractContextManager[PGconn]:
        """An idle connection, for one transaction."""
        return self._own.borrow(self.connect, for_lease=mode == "lease")

    def close(self) -> None:
        """Close the connections that are the saver's own."""
        self._own.close()

    def forget_parent(self) -> None:
        """In a forked child, leave the parent its connections."""
        self._own = Pool()


class _SyncPool(ConnectionSource):
    """A user's `ConnectionPool`."""

    path_may_vary = True

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        super().__init__(_settings_of_pool(pool), _variant_of_pool(pool))
        self._pool = pool
        self._pid = os.getpid()
        self._spare = threading.Lock()
        self._was_empty = False

    def connect(self) -> Connection:
        if _changes_what_it_lends(self._pool, ConnectionPool):
            raise psycopg.OperationalError("the pool has no connection to lend")
        with _as_connection_error():
            # The private method with which the pool makes and configures its own connections.
            connection: Connection = self._pool._connect()
            self._pool._check_connection(connection)
        return connection

    @contextmanager
    def borrow(self, mode: Mode) -> Iterator[PGconn]:
        with ExitStack() as stack:
            yield self._borrow_into(stack, mode)

    def _borrow_into(self, stack: ExitStack, mode: Mode) -> PGconn:
        """While the pool has nothing to lend, one spare connection stands in.

        After an outage the pool may wait a minute before it tries again. And when the app holds
        all of its connections, leases must still be renewed.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        while time.monotonic() < deadline:
            if self._pool.closed or os.getpid() != self._pid:
                return stack.enter_context(super().borrow(mode))
            if self._needs_spare() and self._spare.acquire(blocking=False):
                stack.callback(self._spare.release)
                return stack.enter_context(super().borrow(mode))
            try:
                connection = stack.enter_context(self._pool.connection(_POOL_PATIENCE_SECONDS))
            except (PoolTimeout, TooManyRequests):
                self._was_empty = True
                time.sleep(0.01)
                continue
            if self._was_empty:
                self._was_empty = False
                self.close()
            pgconn: PGconn = connection.pgconn
            return pgconn
        raise PoolBusy

    def _needs_spare(self) -> bool:
        if not self._was_empty or _changes_what_it_lends(self._pool, ConnectionPool):
            return False
        return not self._pool.get_stats()["pool_available"]


class _AsyncPool(ConnectionSource):
    """Connections that a user's `AsyncConnectionPool` makes for us, as it makes its own."""

    path_may_vary = True
    uses_event_loop = True

    def __init__(self, pool: AsyncConnectionPool[Any]) -> None:
        if _changes_what_it_lends(pool, AsyncConnectionPool):
            raise UsageError(
                f"{type(pool).__name__} has its own getconn or connection method, which the saver "
                "cannot call from its threads. Set connections up in configure=, or pass a "
                "ConnectionPool, which serves async graphs too."
            )
        super().__init__(_settings_of_pool(pool), _variant_of_pool(pool))
        self._pool = pool

    def connect(self) -> Connection:
        """Connect on the pool's loop, as its hooks may use a client that is bound to that."""
        scheduler = self._pool._sched_runner
        with _as_connection_error():
            if scheduler is not None:
                done = _run_on(scheduler.get_loop(), self._connect_async, _LOOP_PATIENCE_SECONDS)
                if done is not None:
                    return done.result()
            with ThreadPoolExecutor(1) as other_thread:
                return other_thread.submit(self._connect_on_new_loop).result()

    def _connect_on_new_loop(self) -> Connection:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            return runner.run(self._connect_async())

    async def _connect_async(self) -> Connection:
        # The private method with which the pool makes and configures its own connections.
        connection: Connection = await self._pool._connect()
        await self._pool._check_connection(connection)
        return connection


class _LoneConnection(ConnectionSource):
    """Connections with the address and the session settings of one that the user has made."""

    def __init__(
        self, connection: psycopg.Connection[Any] | psycopg.AsyncConnection[Any], schema: str | None
    ) -> None:
        self._connection = connection
        self._loop = running_loop()
        self._pid = os.getpid()
        self._settings = _session_settings(connection.pgconn, _ALL_SETTINGS)
        self._identity = _session_settings(connection.pgconn, _IDENTITY)
        self._has_schema = schema is not None
        shown = [
            f" ({name} {value})"
            for name, value in self._settings.items()
            if name in ("search_path", "role", "session_authorization")
        ]
        parameters = {**connection.info.get_parameters(), "password": connection.info.password}
        # psycopg adds the address that it looked up, which a failover may change.
        if parameters.get("host"):
            parameters.pop("hostaddr", None)
        super().__init__({k: v for k, v in parameters.items() if v}, "".join(shown))

    def connect(self) -> Connection:
        connection = psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)
        try:
            for name, value in self._settings.items():
                connection.execute("SELECT set_config(%s, %s, false)", (name, value))
        except BaseException:
            connection.close()
            raise
        return connection

    def borrow(self, mode: Mode) -> AbstractContextManager[PGconn]:
        # A run's later writes go where it began, whatever its owner has set since.
        if mode != "write":
            self._refuse_another_tenant()
        return super().borrow(mode)

    def _refuse_another_tenant(self) -> None:
        """An app that sets the path for each request would else give all the first one's tables."""
        identity = None
        connection = self._connection
        if connection.closed or os.getpid() != self._pid:
            return
        if isinstance(connection, psycopg.AsyncConnection):
            done = self._loop and _run_on(self._loop, self._read_identity_async, 0.1)
            identity = done.result() if done else None
        elif connection.lock.acquire(timeout=0.1):
            try:
                identity = self._read_identity()
            finally:
                connection.lock.release()
        if identity is None:
            return
        if self._has_schema:
            identity["search_path"] = self._identity["search_path"]
        if identity != self._identity:
            raise search_path_changed()

    async def _read_identity_async(self) -> dict[str, str] | None:
        lock: Any = self._connection.lock
        if lock.locked():
            return None
        await lock.acquire()
        # Even if this is cancelled, the lock is held until the thread has let go of the connection.
        reading = asyncio.get_running_loop().run_in_executor(None, self._read_identity)
        reading.add_done_callback(lambda _: lock.release())
        return await asyncio.shield(reading)

    def _read_identity(self) -> dict[str, str] | None:
        with suppress(UsageError):  # It is in no state to be asked.
            return _session_settings(self._connection.pgconn, _IDENTITY)
        return None


_IDENTITY = "VALUES ('search_path', current_setting('search_path')), ('role', current_user::text)"
# What SET has changed. The role comes last, as it may lack the right to set the others.
_ALL_SETTINGS = (
    "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'client_encoding' "
    "AND name NOT LIKE 'transaction%' AND name NOT LIKE 'idle_session%' "
    "UNION ALL SELECT 'session_authorization', session_user::text FROM pg_stat_activity "
    "WHERE pid = pg_backend_pid() AND usename <> session_user "
    "UNION ALL SELECT 'role', current_user::text WHERE current_user <> session_user"
)


def _session_settings(pgconn: PGconn, query: str) -> dict[str, str]:
    """Ask a user's connection for names and values, and leave its transaction as it is."""
    usable = (pq.TransactionStatus.IDLE, pq.TransactionStatus.INTRANS)
    if pgconn.transaction_status not in usable or pgconn.pipeline_status:
        raise UsageError(
            "The connection is busy, in a pipeline or in a failed transaction, so its settings "
            "cannot be read. Pass an idle one, a pool or a postgresql:// URL."
        )
    hex_query = (
        "SELECT name, encode(convert_to(value, 'UTF8'), 'hex') "
        f"FROM ({query}) AS found (name, value)"
    )
    try:
        result = pgconn.exec_(hex_query.encode())
        raise_if_failed([result])
    except psycopg.Error as error:
        raise UsageError(f"The connection cannot be used ({error}). Pass another.") from None
    settings = {}
    for row in range(result.ntuples):
        name, value = (bytes(result.get_value(row, column) or b"").decode() for column in (0, 1))
        settings[name] = bytes.fromhex(value).decode()
    return settings


def open_source(database: Any, schema: str | None) -> tuple[ConnectionSource, str | None]:
    """The source for what the user passed, and the schema that they named here or in the URL."""
    if isinstance(database, str):
        address = postgres_address(database)
        if schema and address.schema and schema != address.schema:
            raise UsageError("schema= and the URL's schema parameter differ. Leave one out.")
        return ConnectionSource(address.settings), address.schema if schema is None else schema
    if isinstance(database, ConnectionPool):
        return _SyncPool(database), schema
    if isinstance(database, AsyncConnectionPool):
        return _AsyncPool(database), schema
    if isinstance(database, psycopg.Connection | psycopg.AsyncConnection) and not database.closed:
        return _LoneConnection(database, schema), schema
    raise UsageError(
        f"This {type(database).__name__} is not an open psycopg 3 connection or pool. "
        "Pass one, or a postgresql:// URL."
    )


def _settings_of_pool(pool: ConnectionPool[Any] | AsyncConnectionPool[Any]) -> dict[str, Any]:
    """As much of its address as is known without calling the user's code. It is only shown."""
    settings: dict[str, Any] = {}
    if isinstance(pool.conninfo, str):
        settings.update(postgres_address(pool.conninfo).settings)
    if isinstance(pool.kwargs, dict):
        settings.update({name: pool.kwargs[name] for name in libpq_keywords() & set(pool.kwargs)})
    return settings


_pool_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_next_pool_number = itertools.count(1)


def _variant_of_pool(pool: Any) -> str:
    """Two pools on one address may lead to different tables, through their hooks."""
    return f" (pool {_pool_numbers.setdefault(pool, next(_next_pool_number))})"


def _changes_what_it_lends(pool: Any, base: type[Any]) -> bool:
    return type(pool).getconn is not base.getconn or type(pool).connection is not base.connection


@contextmanager
def _as_connection_error() -> Iterator[None]:
    """A hook of the user's that fails, as when it fetches a token, is a failure to connect."""
    try:
        yield
    except psycopg.Error:
        raise
    except Exception as error:
        raise psycopg.OperationalError(f"the pool's hook raised {error!r}") from error


def _run_on(
    loop: asyncio.AbstractEventLoop, call: Callable[[], Coroutine[Any, Any, T]], patience: float
) -> Future[T] | None:
    """Run a coroutine to its end on another thread's loop. None if that is stopped or blocked.

    The loop may be blocked by a sync call of the saver that waits for this very thread.
    """
    if not loop.is_running() or loop is running_loop():
        return None
    future = asyncio.run_coroutine_threadsafe(call(), loop)
    while not wait([future], patience / 4).done:
        responded = threading.Event()
        with suppress(RuntimeError):  # It has been closed.
            loop.call_soon_threadsafe(responded.set)
        if not responded.wait(patience) and future.cancel():
            break
    return None if future.cancelled() else future


_sources: weakref.WeakSet[ConnectionSource] = weakref.WeakSet()


def _after_fork() -> None:
    for source in list(_sources):
        source.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
