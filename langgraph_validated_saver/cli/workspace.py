"""The graph and the saver that one command works with."""

from __future__ import annotations

import os
import shlex
from contextlib import ExitStack
from functools import cached_property
from types import ModuleType
from typing import Any

import typer
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from ..errors import UsageError
from ..saver import ValidatedSaver
from ..storage.connect import is_postgres
from .databases import Database
from .loading import Loader, find, users_code


class Workspace:
    """The saver has the options of the graph's own. Its database is `db`, or else that saver's."""

    def __init__(
        self, call: typer.Context, spec: str | None, db: str | None, schema: str | None
    ) -> None:
        self.stack: ExitStack = call.obj
        self.loader = Loader(self.stack)
        self.spec, self._db, self._schema = spec, db, schema
        self.database = None if db is None else Database(db, schema)

    @cached_property
    def _loaded(self) -> tuple[Any, ValidatedSaver]:
        if self.spec is None:
            return None, ValidatedSaver()
        module, found = find(self.spec, "graph")
        nearby = _only_saver_in(module) or ValidatedSaver()
        nearby = self.database.saver_like(nearby) if self.database else nearby
        graph = self.loader.made(self.spec, found, lambda: nearby)
        if isinstance(graph, StateGraph):
            graph = _compiled(self.spec, graph, module)
        if not isinstance(graph, Pregel):
            raise UsageError(
                f"{self.spec} gives a {type(graph).__name__}. Name a compiled graph, a StateGraph, "
                "or a function that returns one of them."
            )
        own = graph.checkpointer
        if isinstance(own, BaseCheckpointSaver) and not isinstance(own, ValidatedSaver):
            return graph, ValidatedSaver(serde=own.serde)
        return graph, own if isinstance(own, ValidatedSaver) else nearby

    @property
    def model(self) -> ValidatedSaver:
        """The graph's own saver, or one with the default options. Its database is not opened."""
        return self._loaded[1]

    @property
    def bare_graph(self) -> Any:
        return self._loaded[0]

    @cached_property
    def graph(self) -> Any:
        # The database first: a mistyped path is told before a slow import.
        saver, graph = self.saver, self.bare_graph
        return graph if graph.checkpointer is saver else graph.copy({"checkpointer": saver})

    @cached_property
    def saver(self) -> ValidatedSaver:
        return self.open_saver()

    @property
    def location(self) -> str:
        return str((self.database or self.model._store).backend.location)

    def open_saver(self, may_be_new: bool = False) -> ValidatedSaver:
        database = self.database or self._own_database()
        if database and may_be_new:
            database.contents(may_be_new)
        elif database:
            database.require_ours()
        return self.stack.enter_context(database.saver_like(self.model) if database else self.model)

    def _own_database(self) -> Database | None:
        """None for a server, whose password only the graph's saver knows."""
        location = self.model._store.backend.location
        if location.startswith(":memory:"):
            raise UsageError("Name the database with --db, or in VALIDATED_SAVER_DB.")
        return None if is_postgres(location) else Database(location)

    def has_async_nodes(self) -> bool:
        """Whether some node has no sync form."""
        levels = self.model.fingerprint(self.bare_graph).levels.values()
        bodies = [node.bound for level in levels for node in level.graph.nodes.values()]
        steps = [step for body in bodies for step in getattr(body, "steps", [body])]
        return any(hasattr(step, "afunc") and not getattr(step, "func", None) for step in steps)

    def command(self, name: str, *arguments: str) -> str:
        """A command line to suggest. A URL is left out, for its password."""
        is_given = self._db and self._db != os.environ.get("VALIDATED_SAVER_DB")
        db = ["--db", "URL" if is_postgres(self._db) else self._db or ""] if is_given else []
        schema = ["--schema", self._schema] if self._schema else []
        return shlex.join(["validated-saver", name, *arguments, *db, *schema])


def _only_saver_in(module: ModuleType) -> ValidatedSaver | None:
    """A builder or a factory has no saver, but its module often has the one that the app uses."""
    members = vars(module).values()
    candidates = [*members, *(one.checkpointer for one in members if isinstance(one, Pregel))]
    savers = {id(one._settings): one for one in candidates if isinstance(one, ValidatedSaver)}
    return next(iter(savers.values())) if len(savers) == 1 else None


def _compiled(spec: str, builder: Any, module: ModuleType) -> Any:
    """The module's own compilation of it, if there is one, which has its name and breakpoints."""
    members = vars(module).values()
    own = [
        one for one in members if isinstance(one, Pregel) and vars(one).get("builder") is builder
    ]
    with users_code(f"Compiling {spec}"):
        return own[0] if len(own) == 1 else builder.compile()
