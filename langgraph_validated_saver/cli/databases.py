"""Opening what the user names as a database, without ever creating one by mistake."""

from __future__ import annotations

import copy
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from ..errors import StorageError, UsageError
from ..saver import ValidatedSaver
from ..storage import stock
from ..storage.connect import is_postgres, open_backend, sqlite_path
from ..storage.stock import Contents


class Database:
    """A path or a URL. `name` is fit to print: it holds no password."""

    def __init__(self, address: str, schema: str | None = None) -> None:
        self._schema = schema
        self.path = None if is_postgres(address) else sqlite_path(address)
        if not self.path and not is_postgres(address):
            raise UsageError(
                "A database in memory lives only in its process. Name a file or a URL with --db."
            )
        self.backend: Any = open_backend(address, schema)
        self.name: str = self.path or self.backend.location

    def contents(self, may_be_new: bool = False) -> Contents:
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
        if not os.path.isdir(folder := os.path.dirname(os.path.abspath(self.path))):
            raise UsageError(f"There is no folder {folder}. Check the path.")
        return Contents(False, False)

    def require_ours(self) -> None:
        contents = self.contents()
        if not contents.ours:
            remedy = (
                "It holds those of a stock saver, which `validated-saver import` copies in"
                if contents.stock
                else "Check the path"
                if self.path
                else "Check the URL and --schema"
            )
            raise UsageError(f"{self.name} has no tables of a ValidatedSaver. {remedy}.")

    def saver_like(self, model: ValidatedSaver) -> ValidatedSaver:
        """A saver with the options and the serializer of `model`, on this database."""
        if model._store.backend.location == self.backend.location:
            return model
        saver = copy.copy(model)
        saver._bound = model.serde, replace(model._store, backend=self.backend, facts={})
        return saver

    @contextmanager
    def stock_saver(self, serde: Any, writes: bool) -> Iterator[BaseCheckpointSaver[Any]]:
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
            with closing(
                sqlite3.connect(self.path) if writes else stock.read_only(self.path)
            ) as file:
                saver = kind(file, serde=serde)
                if writes:
                    saver.setup()
                else:  # Its own set-up would alter an older file.
                    saver.is_setup, saver._has_task_path = True, stock.has_task_paths(file)
                yield saver
        except sqlite3.Error as error:
            raise StorageError(f"{self.name} could not be used: {error}.") from error

    @contextmanager
    def _postgres(self) -> Iterator[Any]:
        import psycopg
        from psycopg.rows import dict_row

        try:
            with psycopg.connect(
                self.backend.source.conninfo,
                autocommit=True,
                prepare_threshold=None,
                row_factory=dict_row,
            ) as connection:
                yield connection
        except psycopg.Error as error:
            raise self.backend.explain(error) from None


def _stock_class(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"langgraph.checkpoint.{module}"), name)
    except ImportError:
        raise UsageError(
            f"This needs LangGraph's {name}: pip install langgraph-checkpoint-{module}"
        ) from None
