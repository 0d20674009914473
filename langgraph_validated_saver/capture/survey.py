"""Walk every node of a graph and of its subgraphs, until the walks agree on the facts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from .._langgraph import structure
from .ambient import Needs, needs_of
from .caches import Recent
from .code.references import RUNS_TOOL_NODE, Role, Write
from .declaration import declarations_of, merged
from .declared import describe_declared, is_read_each_run
from .model import Declaration, Fingerprint, KeyPrint, Level, NodePrint
from .outline import Outline
from .parts import Spot
from .peek import module_of, name_of
from .reads import keys_read, mixes_fields, reaches_state_otherwise
from .roots import callables_of, is_module_level, with_helpers
from .twins import Twins
from .values.classes import library_name
from .values.dispatch import describe
from .values.inputs import Input, describe_input, state_class
from .values.routes import describe_routes
from .values.schemas import describe_state_type, required_keys
from .values.walk import Fact, Trace, Walk
from .values.watch import Watch

MAX_NESTING = 24
MAX_LEVELS = 2_000
_MAX_PASSES = 8


@dataclass
class Settings:
    nodes: Mapping[str, Declaration]
    ignore: tuple[str, ...]
    packages: tuple[str, ...]
    # Walks from module-level functions and classes, which serve every graph built from them.
    shared: Recent[Hashable, tuple[Any, Trace]] = field(default_factory=lambda: Recent(1024))
    twins: Twins = field(default_factory=Twins)
    types: Recent[Hashable, tuple[Any, str]] = field(default_factory=lambda: Recent(1024))


@dataclass
class Entry:
    """A node, without what has to be read at every run."""

    print: NodePrint
    needs: Needs | None
    context_schema: Any
    # Declarations whose config is a callable, each with its place.
    readers: list[tuple[Declaration, str]]
    ignore: tuple[str, ...]


class Survey:
    def __init__(self, graph: Any, prefix: str, settings: Settings, earlier: Survey | None) -> None:
        self.prefix, self.settings = prefix, settings
        self._reusable = dict(earlier.traces) if earlier else {}
        self._token: object = earlier._token if earlier else object()
        self.facts: set[Fact] = set()
        # The first pass gathers facts, and so takes any earlier walk whose values still hold.
        for number in range(_MAX_PASSES):
            self._strict = number > 0
            self.traces: dict[Hashable, tuple[Any, Trace]] = {}
            self.entries: dict[str, Entry] = {}
            self.levels: dict[str, Level] = {}
            self.watch = Watch()
            # It looks up the variables that nodes use as keys of the state.
            self._reader = Walk(describe, self.facts, packages=settings.packages)
            self._level(graph, "", (), graph.context_schema)
            self._reusable = self.traces
            traces = [self._reader.finish(), *(trace for _, trace in self.traces.values())]
            if all(trace.agrees_with(self.facts) for trace in traces):
                break
        self.watch.absorb(self._reader.watch)
        self._reusable = {}
        adopted = (fact[1] for fact in self.facts if fact[0] == "package")
        self.packages = (*settings.packages, *adopted)
        self.ambient_writes: list[Write] = []
        for _, trace in self.traces.values():
            self.watch.absorb(trace.watch)
            self.ambient_writes += trace.ambient_writes

    def _trace(
        self,
        use: Hashable,
        roots: Sequence[Any],
        held: Any,
        start: Callable[[Walk], None],
        ignore: tuple[str, ...] = (),
        code_kind: str = "code",
    ) -> Trace:
        """Walk, or reuse a walk. `held` keeps alive the objects whose ids are in `use`."""
        key, settings = (use, *map(id, roots)), self.settings
        if key not in self.traces:
            known = self._reusable.get(key) or settings.shared.get(key)
            trace = known[1] if known and known[1].watch.holds() else None
            outline = None if trace or all(map(is_module_level, roots)) else Outline(roots)
            trace = settings.twins.find(use, outline) if outline else trace
            if trace is None or (self._strict and not trace.agrees_with(self.facts)):
                walk = Walk(describe, self.facts, ignore, settings.packages, code_kind)
                walk.guarded(lambda: start(walk), Spot("0", ""))
                trace = walk.finish()
                if all(map(is_module_level, roots)):
                    settings.shared.put(key, ((roots, held), trace))
                else:
                    settings.twins.offer(use, outline or Outline(roots), held, trace, self._token)
            self.traces[key] = (roots, held), trace
            self.facts |= trace.facts
        return self.traces[key][1]

    def _level(self, graph: Any, prefix: str, outer: tuple[Any, ...], context_schema: Any) -> None:
        schemas = structure.schemas_of(graph)
        adopting = Walk(describe)
        for schema in schemas:
            adopting.adopt(schema)
            self.facts.add(("state", id(schema)))
        self.facts |= adopting.facts
        required = required_keys(schemas[0]) if schemas else frozenset()
        keys = {key.name: self._key(key, required) for key in structure.state_keys(graph)}
        self.levels[prefix] = Level(graph, keys)
        narrows = bool(schemas) and not any(map(mixes_fields, schemas))
        nodes = self.watch.attribute(graph, "nodes")
        self.watch.keys(nodes)
        level = _Place((*outer, graph), graph.context_schema or context_schema)
        for name, node in zip(list(nodes), self.watch.values(nodes), strict=True):
            self.watch.attribute(node, "bound")
            self._node(graph, name, prefix + name, level, keys if narrows else None)
        self.entries.setdefault(
            prefix + "__start__", Entry(NodePrint(Fingerprint()), None, None, [], ())
        )

    def _node(
        self, graph: Any, name: str, path: str, level: _Place, keys: Mapping[str, Any] | None
    ) -> None:
        node = graph.nodes[name]
        runnable = structure.runnable_of(node)
        found = structure.routes_of(graph, node)
        routers = [router.function for router in found.routers]
        reads = route_reads = None
        if keys is not None:
            reads = None if runnable is None else keys_read(self._reader, runnable, keys)
            by_router = [keys_read(self._reader, router, keys) for router in routers]
            if None not in by_router:
                route_reads = frozenset().union(*filter(None, by_router))
        schema, view = structure.input_of(graph, name)
        given = Input(state_class(schema), reads, view) if runnable is not None else Input()
        declaration, body, readers = self._body(path, [] if runnable is None else [runnable], given)
        ignore = self.settings.ignore + declaration.ignore
        main = next(iter(structure.schemas_of(graph)), None) if routers else None
        routes = self._routes(graph, node, found, Input(state_class(main), route_reads), ignore)
        if reaches_state_otherwise(body.words | routes.words):
            reads = route_reads = None
        self.entries[path] = Entry(
            NodePrint(
                body.fingerprint,
                routes.fingerprint,
                Fingerprint(),
                reads,
                route_reads,
                declaration,
                self._runs_tools(path, body),
            ),
            needs_of([body, routes] if declaration.auto else [routes], ignore),
            level.context_schema,
            readers,
            ignore,
        )
        self._nested(path, [body, routes], level)
        self._tasks(path, body.tasks | routes.tasks, level)

    def _routes(
        self, graph: Any, node: Any, found: structure.Routes, given: Input, ignore: tuple[str, ...]
    ) -> Trace:
        functions = [f for router in found.routers for f in callables_of(router.function)]
        plain = not found.outputs and all(type(k) is str for r in found.routers for k in r.path_map)
        maps = tuple(tuple(router.path_map.items()) for router in found.routers)
        use = "routes", tuple(found.edges), maps if plain else None, ignore, given.identity

        def start(walk: Walk) -> None:
            describe_routes(walk, graph, node, Spot("0", "", "router"))
            describe_input(walk, given)

        labels = () if plain else [found.outputs, *(router.path_map for router in found.routers)]
        return self._trace(use, [*functions, given.schema, *labels], None, start, ignore, "router")

    def _runs_tools(self, path: str, body: Trace) -> bool:
        """Whether a `ToolNode` or code with side effects runs inside it, with no checkpoint."""
        inside = (
            d for name, d in self.settings.nodes.items() if name.startswith(f"{self.prefix}{path}/")
        )
        is_opaque = not body.subgraphs and not body.tasks
        declared = (*body.declarations, *(inside if is_opaque else ()))
        return RUNS_TOOL_NODE in body.words or any(d.side_effects for d in declared)

    def _body(
        self, path: str, runnables: list[Any], state: Input
    ) -> tuple[Declaration, Trace, list[tuple[Declaration, str]]]:
        own = [found for runnable in runnables for found in declarations_of(runnable)]
        given = self.settings.nodes.get(self.prefix + path)
        declaration = reduce(merged, [*own, given], Declaration())
        ignore = self.settings.ignore + declaration.ignore
        roots = [f for runnable in runnables for f in callables_of(runnable)]

        def start(walk: Walk) -> None:
            for index, root in enumerate(roots):
                walk.adopt(root if callable(root) else None)
                walk.value(root, Spot(str(index), "", role=Role.CALL))
            describe_input(walk, state)
            walk.finish()
            if not declaration.auto:
                walk.parts.clear()
                walk.unchecked.clear()
                for index in range(len(roots)):
                    walk.skip(Spot(str(index), ""))
            for found, place in with_helpers(declaration, own, walk.declarations):
                describe_declared(walk, found, place)

        use = "body", state.identity, *map(id, (*own, given))
        trace = self._trace(use, [*roots, state.schema], (own, given), start, ignore)
        declared = with_helpers(declaration, own, trace.declarations)
        return declaration, trace, [pair for pair in declared if is_read_each_run(pair[0])]

    def _tasks(self, node_path: str, tasks: dict[str, list[Any]], level: _Place) -> None:
        waiting = list(tasks.items())
        for name, objects in waiting:  # Grows with the tasks that these tasks call.
            path = f"{node_path}/{name}"
            if path not in self.entries:
                declaration, body, readers = self._body(path, objects, Input())
                ignore = self.settings.ignore + declaration.ignore
                needs = needs_of([body], ignore) if declaration.auto else None
                printed = NodePrint(
                    body.fingerprint,
                    declaration=declaration,
                    runs_tools=self._runs_tools(path, body),
                )
                self.entries[path] = Entry(printed, needs, level.context_schema, readers, ignore)
                self._nested(path, [body], level)
                waiting += body.tasks.items()

    def _nested(self, path: str, traces: list[Trace], level: _Place) -> None:
        found = {id(graph): graph for trace in traces for graph in trace.subgraphs}
        inner = [
            g
            for g in found.values()
            if all(g.nodes is not o.nodes and g is not o for o in level.graphs)
        ]
        for index, graph in enumerate(inner):
            if len(level.graphs) < MAX_NESTING and len(self.levels) < MAX_LEVELS:
                prefix = f"{path}#{index}/" if index else f"{path}/"
                self._level(graph, prefix, level.graphs, level.context_schema)

    def _key(self, key: structure.StateKey, required: frozenset[str]) -> KeyPrint:
        def start(walk: Walk) -> None:
            spot = Spot("0", key.name, "reducer", Role.CALL)
            if key.reducer is not None:
                walk.value(key.reducer, spot)
            elif key.channel is not None and walk.owns_class(key.channel):
                walk.value(key.channel, spot)
            elif key.channel is not None:
                walk.add(spot, library_name(module_of(key.channel), name_of(key.channel)))

        roots = key.reducer, key.channel
        use = "reducer", key.name
        trace = self._trace(use, roots, None, start, self.settings.ignore, "reducer")
        is_required = not key.starts_filled and key.name in required
        return KeyPrint(trace.fingerprint, self._type_text(key.type), is_required)

    def _type_text(self, hint: Any) -> str:
        key = id(hint), self._reader.installed_packages()
        known = self.settings.types.get(key)
        if known is None:
            owner = Walk(describe, self.facts, packages=self.settings.packages)
            known = self.settings.types.put(
                key, (hint, describe_state_type(hint, owner.owns_class))
            )
        return known[1]


@dataclass(frozen=True)
class _Place:
    graphs: tuple[Any, ...]
    context_schema: Any
