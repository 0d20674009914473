"""Capture graphs at the start of each run, doing as little as possible when nothing changed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from .._langgraph import structure
from ..errors import UsageError
from .code.source import remember_loaded_sources
from .context import RunValues
from .declaration import Declaration
from .declared import with_declared
from .ignore import names_of
from .results import GraphCapture, Level, NodeCapture
from .schema import Capture
from .survey import CaptureSettings, GraphSurvey
from .values.walk import Walked

# One lock for all, since analyses and sources are shared. The work is bound by the GIL anyway.
_lock = threading.RLock()
_SURVEYS_PER_GRAPH = 3


def _unlock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class _Known:
    """A survey, with what runs have made from it. Each cache holds the objects its keys name."""

    def __init__(self, survey: GraphSurvey, last: GraphCapture | None) -> None:
        self.survey, self.last = survey, last
        self.readers = {path: node for path, node in survey.nodes.items() if node.readers}
        self.needs = {path: node.needs for path, node in survey.nodes.items() if node.needs}
        self.keys = frozenset(key for needs in self.needs.values() for key in needs.keys)
        self.contexts: LRUCache[Hashable, tuple[dict[str, Walked], object]] = LRUCache(64)
        # A request's objects, such as its database session, are let go of at the next request.
        self.last_context: LRUCache[Hashable, tuple[dict[str, Walked], object]] = LRUCache(1)
        self.captures: LRUCache[Hashable, tuple[GraphCapture, object]] = LRUCache(64)


class Capturer:
    """Captures graphs under one saver's settings. It is safe to share between threads.

    Args:
        nodes: Declarations, by the path of a node or a tool.
        ignore: Patterns for the names of values that do not count.
        packages: Installed packages that count as the user's code.
    """

    def __init__(
        self,
        nodes: Mapping[str, Declaration] | None = None,
        ignore: Iterable[str] = (),
        packages: Iterable[str] = (),
    ) -> None:
        self._settings = CaptureSettings(
            _checked(nodes), names_of("ignore", ignore), names_of("packages", packages)
        )
        self._captures: LRUCache[Capture, Capture] = LRUCache(4096)
        with _lock:
            remember_loaded_sources()

    @property
    def ignore(self) -> tuple[str, ...]:
        """The saver's own `ignore=` patterns."""
        return self._settings.ignore

    def graph(
        self,
        graph: Any,
        *,
        context: Any = None,
        configurable: Mapping[str, Any] | None = None,
        prefix: str = "",
    ) -> GraphCapture:
        """The graph's captures now. While nothing changes, it is the same object.

        Args:
            context, configurable: What the caller passes to this run.
            prefix: The path of the graph itself, if it was built inside a node.

        Raises:
            UsageError: A value is past a limit, or a declared one cannot be read.
        """
        if not structure.is_graph(graph):
            raise UsageError(
                f"Expected a compiled graph, not {type(graph).__name__}. "
                "Pass what builder.compile(…) or @entrypoint returns."
            )
        with _lock:
            known = self._known(graph, prefix)
        # The user's callables may be slow, or may themselves run a graph.
        bodies = {
            path: with_declared(node.capture.body, path, list(node.readers), node.ignore)
            for path, node in known.readers.items()
        }
        with _lock:
            bodies = {path: self._intern(body) for path, body in bodies.items()}
            ambients = self._ambients(known, context, configurable) if known.needs else {}
            key = id(graph), *map(id, bodies.values()), *map(id, ambients.values())
            found = known.captures.get(key)
            if found is None:
                made = self._assemble(known, graph, bodies, ambients)
                found = known.captures[key] = made, (bodies, ambients)
            known.last = found[0]
            return found[0]

    def _known(self, graph: Any, prefix: str) -> _Known:
        """The graph's survey: the last one if its values still hold, or else a new one."""
        memo = structure.memo_of(graph)
        mine = weakref.ref(self), prefix
        # `with_config` copies share their nodes, and so a survey. A repair's copy has other nodes.
        held: list[_Known] = memo.get(mine, [])
        earlier = None
        for known in held:
            if _has_same_parts(known.survey.levels[""].graph, graph):
                if known.survey.watch.holds():
                    return known
                earlier = known
        survey = GraphSurvey(graph, prefix, self._settings, earlier.survey if earlier else None)
        known = _Known(survey, earlier.last if earlier else None)
        for gone in [key for key in memo if key[0]() is None]:
            del memo[gone]
        memo[mine] = [*(other for other in held if other is not earlier), known]
        del memo[mine][:-_SURVEYS_PER_GRAPH]
        return known

    def _ambients(
        self, known: _Known, context: Any, configurable: Mapping[str, Any] | None
    ) -> dict[str, Capture]:
        """What each node reads of this run's context and config, by the node's path."""
        values = RunValues(context, configurable)
        key, objects = values.key(known.keys)
        cache = known.last_context if objects else known.contexts
        walks = cache[key][0] if key in cache else {}
        if not walks or not all(walked.watch.holds() for walked in walks.values()):
            walks = {}
            for path, needs in known.needs.items():
                walked = values.walk(needs, known.survey.ambient_writes, known.survey.packages)
                walks[path] = replace(walked, capture=self._intern(walked.capture))
            cache[key] = walks, objects
        return {path: walked.capture for path, walked in walks.items()}

    def _assemble(
        self,
        known: _Known,
        graph: Any,
        bodies: Mapping[str, Capture],
        ambients: Mapping[str, Capture],
    ) -> GraphCapture:
        """Put a run's captures together. What has not changed stays the same object."""
        last = known.last or GraphCapture()
        nodes = {}
        is_unchanged = len(last.nodes) == len(known.survey.nodes)
        for path, surveyed in known.survey.nodes.items():
            node = surveyed.capture
            node = replace(
                node,
                body=bodies.get(path) or self._intern(node.body),
                routes=self._intern(node.routes),
                ambient=ambients.get(path) or self._intern(node.ambient),
            )
            before = last.nodes.get(path)
            if before is not None and _is_same(before, node):
                nodes[path] = before
            else:
                nodes[path] = node
                is_unchanged = False
        levels = dict(known.survey.levels)
        levels[""] = Level(graph, levels[""].keys)
        if is_unchanged and levels == last.levels:
            return last
        return GraphCapture(nodes, levels, known.survey.folders)

    def _intern(self, capture: Capture) -> Capture:
        """One object for equal captures, so that what is worked out from one is kept."""
        return self._captures.setdefault(capture, capture)


def _has_same_parts(first: Any, second: Any) -> bool:
    if first is second:
        return True
    return bool(first.nodes == second.nodes and first.channels.keys() == second.channels.keys())


def _is_same(first: NodeCapture, second: NodeCapture) -> bool:
    """Whether a node's new capture can be replaced by its last one."""

    def declarations(node: NodeCapture) -> list[Declaration]:
        return [node.declaration, *(tool.declaration for tool in node.tools.values())]

    if list(first.tools) != list(second.tools):
        return False
    # A declaration is compared field by field, by identity: its config can be any object.
    for old, new in zip(declarations(first), declarations(second), strict=True):
        for one, other in zip(vars(old).values(), vars(new).values(), strict=True):
            if one is not other and not (type(one) is tuple and one == other):
                return False
    return replace(first, declaration=second.declaration, tools=second.tools) == second


def _checked(nodes: Mapping[str, Declaration] | None) -> dict[str, Declaration]:
    """The `nodes=` argument, once it is known to be well formed."""
    example = 'as in nodes={"planner": declare(version=2)}'
    if nodes is None:
        return {}
    if not isinstance(nodes, Mapping):
        raise UsageError(f"nodes= takes a mapping, {example}, not {type(nodes).__name__}.")
    for path, declaration in nodes.items():
        if not isinstance(path, str) or not isinstance(declaration, Declaration):
            raise UsageError(
                f"nodes= maps node names to what declare(…) returns, {example}, "
                f"but maps {path!r:.80} to a {type(declaration).__name__}."
            )
    return dict(nodes)
