"""Sending several statements to PostgreSQL in one round trip, with libpq's pipeline mode.

This works on the libpq connection itself. So it serves sync and async connections alike, and no
row factory, adapter or autocommit setting of the user's can change what is stored or read.

Values are bound, never written into the SQL, which the server logs when a statement fails. Nothing
is prepared under a name, so PgBouncer's transaction mode works.
"""

from __future__ import annotations

import codecs
import re
import selectors
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGconn, PGresult

from ..backend import Query, Row

_UNKNOWN, _BYTEA, _INT8, _INT4, _FLOAT8 = 0, 17, 20, 23, 701  # PostgreSQL's ids of types.
_TEXT_FORMAT, _BINARY_FORMAT = 0, 1
# select() fails for a descriptor above 1,023, but is all that Windows has.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_ESCAPED = re.compile(r"\x7f\{U\+([0-9A-F]{1,6})\}")
_MAY_NEED_ESCAPING = re.compile(r"[^\x00-\x7f]|\x7f(?=\{U\+)")


class _OfThread(threading.local):
    """What is slow to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        # It keeps a loader for each type that it has met.
        self.transformer = Transformer()


_of_thread = _OfThread()


class Wire:
    """A connection for the length of one transaction, with UTF-8 as its client encoding."""

    def __init__(self, pgconn: PGconn) -> None:
        self._pgconn = pgconn
        self._narrow_codec = _narrow_codec(pgconn.parameter_status(b"server_encoding"))

    def exchange(self, statements: Sequence[Query]) -> list[PGresult]:
        """Send the statements and return a result for each. See `raise_if_failed`.

        After one fails, the server skips the rest.
        """
        pgconn = self._pgconn
        try:
            pgconn.enter_pipeline_mode()
            for sql, parameters in statements:
                self._send(sql, parameters)
            pgconn.pipeline_sync()
            results = self._receive()
            pgconn.exit_pipeline_mode()
        except BaseException:
            pgconn.finish()  # It is in the middle of an exchange, and of no use to anyone.
            raise
        return results

    def rows(self, result: PGresult) -> list[Row]:
        """The rows of a result, as Python values."""
        if not result.ntuples:
            return []
        transformer = _of_thread.transformer
        transformer.set_pgresult(result)
        rows: list[Row] = transformer.load_rows(0, result.ntuples, tuple)
        transformer.set_pgresult(None)
        if self._narrow_codec:
            return [tuple(map(_unescaped, row)) for row in rows]
        return rows

    def _send(self, sql: str, parameters: Sequence[Any]) -> None:
        values: list[bytes | None] = []
        types = []
        for value in parameters:
            if isinstance(value, bytes):
                values.append(value)
                types.append(_BYTEA)
            elif isinstance(value, int):
                values.append(b"%d" % value)
                types.append(_INT4 if -(2**31) <= value < 2**31 else _INT8)
            elif isinstance(value, str):
                # Like a quoted literal, it takes the type that its place asks for, such as jsonb.
                values.append(self._encoded(value))
                types.append(_UNKNOWN)
            elif value is None:
                values.append(None)
                types.append(_UNKNOWN)
            else:
                values.append(repr(float(value)).encode())
                types.append(_FLOAT8)
        formats = [_BINARY_FORMAT if type_id == _BYTEA else _TEXT_FORMAT for type_id in types]
        command = _numbered(sql) if parameters else sql.encode()
        self._pgconn.send_query_params(command, values, types, formats, _BINARY_FORMAT)

    def _encoded(self, text: str) -> bytes:
        """Write a character that the database's encoding lacks as DEL and, say, {U+1F600}.

        That form is valid in a JSON string too.
        """
        codec = self._narrow_codec
        if codec is None:
            return text.encode()

        def escaped(found: re.Match[str]) -> str:
            if found[0] != "\x7f" and found[0].encode(codec, "ignore"):
                return found[0]
            return f"\x7f{{U+{ord(found[0]):X}}}"

        return _MAY_NEED_ESCAPING.sub(escaped, text).encode()

    def _receive(self) -> list[PGresult]:
        pgconn = self._pgconn
        results: list[PGresult] = []
        while pgconn.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)
        while True:
            while pgconn.is_busy():
                self._wait(selectors.EVENT_READ)
            result = pgconn.get_result()
            if result is None:  # One statement's results end here.
                if pgconn.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            else:
                results.append(result)

    def _wait(self, events: int) -> None:
        with _Selector() as selector:
            selector.register(self._pgconn.socket, events)
            selector.select(timeout=1)  # On Windows a signal does not end the wait.
        self._pgconn.consume_input()


def raise_if_failed(results: Sequence[PGresult]) -> None:
    """Raise psycopg's error for the statement that failed, if one did."""
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise error_from_result(result)


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    """The statement with $1, $2, … in place of its question marks."""
    first, *pieces = sql.split("?")
    return (first + "".join(f"${n}{piece}" for n, piece in enumerate(pieces, 1))).encode()


@lru_cache
def _narrow_codec(server_encoding: bytes | None) -> str | None:
    """Python's name for the database's encoding, or None if that can hold any text."""
    if server_encoding in (None, b"UTF8", b"SQL_ASCII"):  # SQL_ASCII stores bytes as they come.
        return None
    name = server_encoding.decode().replace("WIN", "cp").replace("KOI8", "koi8_")
    try:
        return codecs.lookup(name).name
    except LookupError:
        return "ascii"


def _unescaped(value: Any) -> Any:
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return value
