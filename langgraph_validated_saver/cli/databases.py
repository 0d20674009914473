"""Opening what the user names as a database, without ever creating one by mistake."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from .. import StorageError, UsageError, ValidatedSaver
from ..storage import stock
from ..storage.connect import is_postgres, open_backend, sqlite_path
from ..storage.stock import Contents


class Database:
    """A database that is named on the command line.

    Attributes:
        path: The SQLite file, or None for PostgreSQL.
        location: As `ValidatedSaver.location` gives it.
        name: For messages. It holds no password.
    """

    def __init__(self, address: str, schema: str | None = None) -> None:
        self._address = address
        self._schema = schema
        self.path = None
        if not is_postgres(address):
            self.path = sqlite_path(address)
            if self.path is None:
                raise UsageError(
                    "A database in memory lives only in its process. "
                    "Name a file or a URL with --db."
                )
        self._backend: Any = open_backend(address, schema)
        self.location: str = self._backend.location
        self.name = self.path or self.location

    def contents(self, may_be_new: bool = False) -> Contents:
        """Whose tables it holds. Unless it `may_be_new`, a missing file is an error."""
        if self.path is None:
            with self._postgres() as connection:
                return stock.postgres_contents(connection, self._schema)
        if os.path.isfile(self.path):
            return stock.sqlite_contents(self.path)
        if os.path.exists(self.path):
            raise UsageError(f"{self.path} is not a file. Name the database file itself.")
        if not may_be_new:
            raise UsageError(
                f"There is no database at {os.path.abspath(self.path)}. Check the path."
            )
        folder = os.path.dirname(os.path.abspath(self.path))
        if not os.path.isdir(folder):
            raise UsageError(f"There is no folder {folder}. Check the path.")
        return Contents(False, False)

    def require_ours(self) -> None:
        """Raise `UsageError` unless it holds the tables of a `ValidatedSaver`."""
        contents = self.contents()
        if contents.ours:
            return
        if contents.stock:
            remedy = "It holds those of a stock saver, which `validated-saver import` copies in"
        elif self.path:
            remedy = "Check the path"
        else:
            remedy = "Check the URL and --schema"
        raise UsageError(f"{self.name} has no tables of a ValidatedSaver. {remedy}.")

    def saver_like(self, other: ValidatedSaver) -> ValidatedSaver:
        """A saver with the options and the serializer of `other`, on this database."""
        if other.location == self.location:
            return other
        return other.with_database(self._address, schema=self._schema)

    @contextmanager
    def stock_saver(self, serde: Any, writes: bool) -> Iterator[BaseCheckpointSaver[Any]]:
        """LangGraph's own saver on this database. Only one that `writes` sets its tables up."""
        if self.path is None:
            kind = _stock_class("postgres", "PostgresSaver")
            with self._postgres() as connection:
                saver = kind(connection, serde=serde)
                if writes:
                    saver.setup()
                yield saver
            return
        kind = _stock_class("sqlite", "SqliteSaver")
        try:
            connect = stock.writable if writes else stock.read_only
            with closing(connect(self.path)) as file:
                saver = kind(file, serde=serde)
                if writes:
                    saver.setup()
                else:  # Its own set-up would alter an older file.
                    saver.is_setup = True
                    saver._has_task_path = stock.has_task_paths(file)
                yield saver
        except sqlite3.Error as error:
            raise StorageError(f"{self.name} could not be used: {error}.") from error

    @contextmanager
    def _postgres(self) -> Iterator[Any]:
        import psycopg
        from psycopg.rows import dict_row

        try:
            with psycopg.connect(
                self._backend.source.conninfo,
                autocommit=True,
                prepare_threshold=None,
                row_factory=dict_row,
            ) as connection:
                yield connection
        except psycopg.Error as error:
            raise self._backend.explain(error) from None


def _stock_class(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"langgraph.checkpoint.{module}"), name)
    except ImportError:
        raise UsageError(
            f"This needs LangGraph's {name}: pip install langgraph-checkpoint-{module}"
        ) from None
