"""Statements that a task sends to a database."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from ..callers import Purpose, is_called_by, purpose
from ..model import Act, ActKind
from ..recorder import Position, current
from .wrapping import notify_before

_NOT_CODE = re.compile(r"--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|%\(\w+\)s", re.DOTALL)
_READING = frozenset(
    """begin commit declare describe end explain fetch release rollback savepoint select set show
    start table values with""".split()  # noqa: SIM905
)
_WRITING = re.compile(r"\b(insert|delete|merge|into|(?<!for )(?<!for no key )update)\b")
_CALL = re.compile(r"\b([a-z_][\w$]*)\"?\s*\(")
# The keywords that a bracket can follow, and the functions that are known to change nothing.
_HARMLESS_CALLS = frozenset(
    """abs all and any array array_agg array_length as avg between bool_and bool_or by case cast
    ceil char coalesce concat count current_database current_schema current_setting date
    date_part date_trunc datetime decimal dense_rank distinct else except exists extract filter
    floor from generate_series greatest group_concat having ifnull ilike in intersect join
    json_agg json_build_object json_extract jsonb_agg jsonb_build_object lag lateral lead least
    left length like limit lower materialized max min not now nullif numeric offset on or over
    plainto_tsquery rank replace right round row row_number row_to_json select similarity
    strftime string_agg substr substring sum then to_char to_json to_jsonb to_tsquery to_tsvector
    trim ts_rank union unnest upper using values varchar version websearch_to_tsquery when
    where""".split()  # noqa: SIM905
)
# A file's time stamp can be this coarse, in seconds. A second write within it leaves no sign.
_FINE_CLOCK, _COARSE_CLOCK = 0.02, 2.0


def act_of(statement: str, client: str) -> tuple[ActKind, str] | None:
    """The act that an SQL statement is, or None if it surely only reads."""
    code = _NOT_CODE.sub(" ", statement).lower()
    for part in code.split(";"):
        words = re.findall(r"[a-z_]+", part[:200])
        if words and (words[0] not in _READING or _WRITING.search(part)):
            return ActKind.DATABASE, f"wrote to a database through {client}"
    for function in _CALL.findall(code):
        if function not in _HARMLESS_CALLS:
            return ActKind.UNSEEN, f"called the SQL function {function}, which may write"
    return None


def _sent(position: Position, statement: str, client: str) -> None:
    if position.is_in_client:
        return
    why = purpose()
    if why == Purpose.HOUSEKEEPING:
        return
    position.recorder.before_unrecorded(f"uses a database through {client}")
    position.read(client)
    act = act_of(statement, client)
    if act and why == Purpose.WORK:
        position.act(*act)


def _wrap_psycopg(psycopg: ModuleType) -> None:
    def executing(position: Position, cursor: Any, *args: Any, **kwargs: Any) -> None:
        if is_called_by("sqlalchemy"):
            return  # Its own hook has heard the statement.
        query = args[0] if args else kwargs.get("query", kwargs.get("statement"))
        if isinstance(query, psycopg.sql.Composable):
            query = query.as_string(cursor)
        elif isinstance(query, bytes):
            query = query.decode(errors="replace")
        elif not isinstance(query, str):
            query = " ".join(getattr(query, "strings", ["unknown"]))  # A template string.
        _sent(position, query, "psycopg")

    for cursor in (psycopg.Cursor, psycopg.AsyncCursor):
        for name in ("execute", "executemany", "copy", "stream"):
            notify_before(cursor, name, executing)
    for cursor in (psycopg.ServerCursor, psycopg.AsyncServerCursor):
        notify_before(cursor, "execute", executing)


def _wrap_sqlalchemy(sqlalchemy: ModuleType) -> None:
    def executing(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        position = current()
        if position is not None:
            _sent(position, statement, "sqlalchemy")

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", executing)


CLIENTS: dict[str, Callable[[ModuleType], None]] = {
    "psycopg": _wrap_psycopg,
    "sqlalchemy": _wrap_sqlalchemy,
}


def sqlite_opened(position: Position, database: Any) -> None:
    """Watch a SQLite file until the task ends, because sqlite3's methods cannot be wrapped.

    The file is never opened here: closing it again would drop the process's locks on it.
    """
    if position.is_lookup or purpose() != Purpose.WORK or is_called_by("sqlalchemy"):
        return
    position.read("sqlite3")
    path = os.fsdecode(database)
    if path.startswith("file:"):
        uri = urlsplit(path)
        if re.search(r"\bmode=(ro|memory)\b", uri.query):
            return
        path = unquote(uri.path)
    if path in ("", ":memory:"):
        return
    path = os.path.abspath(path)
    before, opened_at = _stamps(path), time.time()
    recorder, answers = position.recorder, position.recorder.answers
    name = os.path.basename(path)

    def check() -> None:
        if _stamps(path) != before:
            kind, description = ActKind.DATABASE, f"wrote to the SQLite database {name}"
        elif any(_is_too_recent(modified, opened_at) for modified, _ in before):
            kind, description = ActKind.UNSEEN, f"may have written to the SQLite database {name}"
        else:
            return
        recorder.add_act(Act(kind, description, position.tools, answers, position.call))

    recorder.last_checks.setdefault((path, position.call), check)


def _stamps(path: str) -> list[tuple[int, int]]:
    """When the database and its logs were last written, and their sizes. Reads make empty logs."""
    stamps = []
    for suffix in ("", "-wal", "-journal"):
        with suppress(OSError):
            status = os.stat(path + suffix)
            if status.st_size:
                stamps.append((status.st_mtime_ns, status.st_size))
    return stamps


def _is_too_recent(modified_ns: int, opened_at: float) -> bool:
    resolution = _COARSE_CLOCK if modified_ns % 10**9 == 0 else _FINE_CLOCK
    return abs(opened_at - modified_ns / 1e9) < resolution
