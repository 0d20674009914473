"""The graph and the saver that one command works with."""

from __future__ import annotations

import os
import re
import shlex
from contextlib import ExitStack
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import typer
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from .. import UsageError, ValidatedSaver
from ..storage.codec import PlainDataSerializer
from ..storage.connect import is_postgres
from ..views.app import App, current_user
from . import options
from .databases import Database
from .loading import Loader, find, users_code

# A URL with neither a password nor parameters.
_PLAIN_URL = re.compile(r"[\w+]+://([\w.-]+@)?[\w.-]*(:\d+)?(/[\w.-]*)?")


class _Loaded(NamedTuple):
    """A graph as the user's code made it, and the saver whose options apply to it."""

    graph: Any
    saver: ValidatedSaver


class Workspace:
    """Loads the graph and opens the database that a command names, each when it is first needed.

    The saver has the options of the graph's own saver.

    Args:
        call: The command's context. What is opened stays open until the command ends.
        spec: The graph as `module:name`, if one was named.
        db: The database. The default is that of the graph's own saver.
        schema: The PostgreSQL schema of its tables.
        only_reads: With no graph, give stored objects as plain data and import nothing for them.
    """

    def __init__(
        self,
        call: typer.Context,
        spec: str | None,
        db: str | None,
        schema: str | None,
        *,
        only_reads: bool = False,
    ) -> None:
        self.stack: ExitStack = call.obj
        self.loader = Loader(self.stack)
        self.spec = spec
        self.database = None if db is None else Database(db, schema)
        self._db = db
        self._schema = schema
        self._only_reads = only_reads

    @property
    def own_saver(self) -> ValidatedSaver:
        """The graph's own saver, or one with the default options. Its database is not opened."""
        return self._loaded.saver

    @property
    def bare_graph(self) -> Any:
        """The graph with whatever checkpointer it came with, or None if none was named."""
        return self._loaded.graph

    @cached_property
    def graph(self) -> Any:
        """The graph with `saver` as its checkpointer, or None if none was named."""
        saver = self.saver  # The database first: a mistyped path is told before a slow import.
        graph = self.bare_graph
        if graph is None or graph.checkpointer is saver:
            return graph
        return graph.copy({"checkpointer": saver})

    @cached_property
    def saver(self) -> ValidatedSaver:
        """The saver on the command's database, which must exist and hold our tables."""
        return self.open_saver()

    def open_saver(self, may_be_new: bool = False) -> ValidatedSaver:
        """The saver on the command's database. With `may_be_new`, that need not exist yet."""
        database = self.database or self._own_database()
        # The saver would create a file or tables wherever a mistyped address leads.
        if database is not None:
            if may_be_new:
                database.contents(may_be_new)
            else:
                database.require_ours()
        if self.database is None:
            return self.stack.enter_context(self.own_saver)
        return self.stack.enter_context(self.database.saver_like(self.own_saver))

    def app(
        self,
        context: str | None = None,
        context_from: str | None = None,
        configurable: str | None = None,
        *,
        by: str | None = None,
        awaited: bool | None = None,
    ) -> App:
        """The saver and the graph, with what the options of these names say of its runs."""
        given = options.context(context, context_from)
        keys = options.json_object("--configurable", configurable) or {}
        return App(self.saver, self.graph, given, keys, by or current_user(), awaited)

    def command(self, name: str, *arguments: str) -> str:
        """A command line to suggest, on the same database. A URL that may be secret is left out."""
        words = ["validated-saver", name, *arguments]
        if self._db is not None and self._db != os.environ.get("VALIDATED_SAVER_DB"):
            is_secret = is_postgres(self._db) and not _PLAIN_URL.fullmatch(self._db)
            words += ["--db", "URL" if is_secret else self._db]
        if self._schema:
            words += ["--schema", self._schema]
        return shlex.join(words)

    @cached_property
    def _loaded(self) -> _Loaded:
        """Import the graph. It may be compiled, a builder, or a factory of either."""
        if self.spec is None:
            serde = PlainDataSerializer() if self._only_reads else None
            return _Loaded(None, ValidatedSaver(serde=serde))
        module, found = find(self.spec, "graph")
        nearby = _only_saver_in(module) or ValidatedSaver()
        if self.database is not None:
            nearby = self.database.saver_like(nearby)
        graph = self.loader.made(self.spec, found, nearby)
        if isinstance(graph, StateGraph):
            graph = _compiled(self.spec, graph, module)
        if not isinstance(graph, Pregel):
            raise UsageError(
                f"{self.spec} gives a {type(graph).__name__}. Name a compiled graph, a StateGraph, "
                "or a function that returns one of them."
            )
        if isinstance(graph.checkpointer, ValidatedSaver):
            return _Loaded(graph, graph.checkpointer)
        if isinstance(graph.checkpointer, BaseCheckpointSaver):  # Its serializer may have a key.
            return _Loaded(graph, ValidatedSaver(serde=graph.checkpointer.serde))
        return _Loaded(graph, nearby)

    def _own_database(self) -> Database | None:
        """That of the graph's saver. None for a server, whose password only that saver knows."""
        location = self.own_saver.location
        if location.startswith(":memory:"):
            remedy = "Name the database with --db, or in VALIDATED_SAVER_DB"
            if self.spec is None:
                remedy += ", or name a graph whose saver has it, as with --graph app:graph"
            raise UsageError(f"{remedy}.")
        if is_postgres(location):
            return None
        return Database(location)


def _only_saver_in(module: ModuleType) -> ValidatedSaver | None:
    """A builder or a factory has no saver, but its module often has the one that the app uses."""
    members = vars(module).values()
    savers = {one for one in members if isinstance(one, ValidatedSaver)}
    locations = {saver.location for saver in savers}
    for graph in members:
        saver = graph.checkpointer if isinstance(graph, Pregel) else None
        # A compiled graph may hold a copy of the module's saver.
        if isinstance(saver, ValidatedSaver) and saver.location not in locations:
            savers.add(saver)
    if len(savers) != 1:
        return None
    return savers.pop()


def _compiled(spec: str, builder: Any, module: ModuleType) -> Any:
    """The module's own compilation of it, if there is one, which has its name and breakpoints."""
    graphs = [one for one in vars(module).values() if isinstance(one, Pregel)]
    own = [graph for graph in graphs if vars(graph).get("builder") is builder]
    if len(own) == 1:
        return own[0]
    with users_code(f"Compiling {spec}"):
        return builder.compile()
