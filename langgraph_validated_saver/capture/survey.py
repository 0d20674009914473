"""Walk every node of a graph and of its subgraphs, until the walks agree on what they found."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from types import FunctionType
from typing import Any, NamedTuple

from cachetools import LRUCache

from .._langgraph import structure
from .code.references import RUNS_TOOL_NODE, Role, Write
from .context import Needs, RunValues, needs_of
from .declaration import Declaration, declarations_of, merged
from .declared import Labelled, describe_declared, labelled
from .outline import Outline
from .peek import is_a, module_of, name_of
from .reads import keys_read, mixes_fields, reaches_state_otherwise
from .results import EMPTY, KeyCapture, Level, NodeCapture, ToolCapture
from .schema import Capture
from .twins import Twins
from .values.dispatch import describe
from .values.graphs import Input, describe_input, describe_routes, past_idle_nodes, state_class
from .values.names import library_name
from .values.schemas import describe_state_type, required_keys
from .values.walk import Finding, TooLarge, Walk, Walked
from .values.watch import Watch

MAX_NESTING = 100
MAX_LEVELS = 2_000
_MAX_PASSES = 8
# A graph that is run more often than this gets walks of its own, which are quicker to check.
_TWIN_RUNS = 8
_UNNAMED = "LangGraph"
_NOTHING_DECLARED = Declaration()


@dataclass
class CaptureSettings:
    """A saver's arguments, and the walks that its graphs share."""

    nodes: Mapping[str, Declaration]
    ignore: tuple[str, ...]
    packages: tuple[str, ...]
    # Walks from module-level functions and classes, which serve every graph built from them.
    shared: LRUCache[Hashable, tuple[Any, Walked]] = field(default_factory=lambda: LRUCache(1024))
    twins: Twins = field(default_factory=Twins)
    types: LRUCache[Hashable, tuple[Any, str]] = field(default_factory=lambda: LRUCache(1024))


class Surveyed(NamedTuple):
    """A node, without what has to be read at every run."""

    capture: NodeCapture
    needs: Needs | None = None
    # The declarations whose config is a callable.
    readers: Sequence[Labelled] = ()
    ignore: tuple[str, ...] = ()


class _Nesting(NamedTuple):
    """The graphs around a node, outermost first, and the context's class that holds there."""

    graphs: tuple[Any, ...]
    context_schema: Any
    # Inside a named subagent: the graph's prefix by that name, and what is declared for the agent.
    named_prefix: str = ""
    declared: tuple[Declaration, ...] = ()
    # Of the innermost graph. See `past_idle_nodes`.
    idle: tuple[tuple[str, str], ...] = ()


class _Body(NamedTuple):
    """The walk from a node's or a task's own code."""

    declaration: Declaration
    walked: Walked
    readers: list[Labelled]
    # What `nodes=` declares for the tools and nodes inside it, by their paths from there.
    inside: dict[str, Declaration]


class GraphSurvey:
    """All that a graph's nodes depend on, but for one run's context and declared callables.

    A walk has to know what other nodes do, such as which globals they write. So the graph is walked
    until no walk has assumed something that another one contradicts.

    Args:
        prefix: The path of the graph itself, if it was built inside a node.
        earlier: A survey of the same graph that no longer holds. Its other walks are reused.
    """

    def __init__(
        self, graph: Any, prefix: str, settings: CaptureSettings, earlier: GraphSurvey | None
    ) -> None:
        self.prefix, self.settings = prefix, settings
        self._reusable = dict(earlier.walks) if earlier else {}
        self._token: object = earlier._token if earlier else object()
        self._age: int = earlier._age + 1 if earlier else 0
        self._units: dict[int, Outline | None] = {}
        self.findings: set[Finding] = set()
        for number in range(_MAX_PASSES):
            # The first pass gathers findings, and so takes any earlier walk whose values hold.
            self._is_strict = number > 0
            self.walks: dict[Hashable, tuple[Any, Walked]] = {}
            self.nodes: dict[str, Surveyed] = {}
            self.levels: dict[str, Level] = {}
            # It looks up the variables that nodes use as keys of the state.
            self._reader = Walk(describe, self.findings, packages=settings.packages)
            self._level(graph, "", _Nesting((), None))
            self._reusable = self.walks
            walks = [self._reader.finish(), *(walked for _, walked in self.walks.values())]
            if all(walked.agrees_with(self.findings) for walked in walks):
                break
        self._reusable, self._units = {}, {}
        self.packages = (*settings.packages, *self._reader.installed_packages())
        self.watch = Watch()
        for walked in walks:
            self.watch.absorb(walked.watch)
        self.ambient_writes: list[Write] = [w for one in walks for w in one.reach.ambient_writes]
        self.folders = tuple(sorted({f for one in walks for f in one.reach.folders if f}))

    def _walk(
        self, use: Hashable, roots: Sequence[Any], held: Any, start: Callable[[], Walked]
    ) -> Walked:
        """Walk, or reuse a walk. `held` keeps alive the objects whose ids are in `use`."""
        key, settings = (use, *map(id, roots)), self.settings
        if key in self.walks:
            return self.walks[key][1]
        is_lasting = all(map(_is_module_level, roots))
        known = self._reusable.get(key) or settings.shared.get(key)
        walked = outline = None
        if known and known[1].watch.holds():
            walked = known[1]
        elif not is_lasting:  # The graph may be built anew for each request.
            outline = Outline(roots, self._units)
            if self._age < _TWIN_RUNS:
                walked = settings.twins.find(use, outline)
        if walked is None or (self._is_strict and not walked.agrees_with(self.findings)):
            walked = start()
            if is_lasting:
                settings.shared[key] = (roots, held), walked
            else:
                outline = outline or Outline(roots, self._units)
                settings.twins.offer(use, outline, held, walked, self._token)
        self.walks[key] = (roots, held), walked
        self.findings |= walked.findings
        return walked

    def _new_walk(
        self, ignore: tuple[str, ...], kind: str, tools: Mapping[str, Declaration] | None = None
    ) -> Walk:
        return Walk(describe, self.findings, ignore, self.settings.packages, kind, tools)

    def _level(self, graph: Any, prefix: str, outer: _Nesting) -> None:
        """Survey a graph or a subgraph: its state's keys, then each of its nodes."""
        schemas = structure.schemas_of(graph)
        for schema in schemas:
            self._reader.adopt(schema)
            self.findings.add(("state", id(schema)))
        self.findings |= self._reader.findings
        required = required_keys(schemas[0]) if schemas else frozenset()
        keys = {key.name: self._key(key, required) for key in structure.state_keys(graph)}
        self.levels[prefix] = Level(graph, keys, outer.named_prefix)
        narrows = bool(schemas) and not any(map(mixes_fields, schemas))
        watch = self._reader.watch
        nodes = watch.attribute(graph, "nodes")
        schema = graph.context_schema or outer.context_schema
        idle = tuple(past_idle_nodes(graph).items())
        nesting = outer._replace(graphs=(*outer.graphs, graph), context_schema=schema, idle=idle)
        for name, node in zip(watch.keys(nodes), watch.values(nodes), strict=True):
            watch.attribute(node, "bound")
            self._node(graph, name, prefix + name, nesting, keys if narrows else None)
        self.nodes.setdefault(prefix + "__start__", Surveyed(NodeCapture(EMPTY)))

    def _node(
        self, graph: Any, name: str, path: str, nesting: _Nesting, keys: Mapping[str, Any] | None
    ) -> None:
        """`keys` are those of the state, or None if no node can be said to read only some."""
        node = graph.nodes[name]
        runnable = structure.runnable_of(node)
        found = structure.routes_of(graph, node)
        reads = route_reads = None
        if keys is not None:
            by_router = [keys_read(self._reader, one.function, keys) for one in found.routers]
            if None not in by_router:
                route_reads = frozenset[str]().union(*filter(None, by_router))
            if runnable is not None:
                reads = keys_read(self._reader, runnable, keys)
        if runnable is None:
            body = self._body(path, [], Input(), nesting)
        else:
            schema, view = structure.input_of(graph, name)
            body = self._body(path, [runnable], Input(state_class(schema), reads, view), nesting)
        ignore = self.settings.ignore + body.declaration.ignore
        main = next(iter(structure.schemas_of(graph)), None) if found.routers else None
        routes = self._routes(node, found, Input(state_class(main), route_reads), ignore, nesting)
        if reaches_state_otherwise(body.walked.reach.words | routes.reach.words):
            reads = route_reads = None
        capture = NodeCapture(body.walked.capture, routes.capture, reads=reads)
        self._add(path, replace(capture, route_reads=route_reads), body, [routes], nesting)
        self._tasks(path, body.walked.reach.tasks | routes.reach.tasks, nesting)

    def _tasks(self, node_path: str, tasks: dict[str, list[Any]], nesting: _Nesting) -> None:
        """File the `@task`s that a node calls, as if they were nodes inside it."""
        waiting = list(tasks.items())
        for name, objects in waiting:  # Grows with the tasks that these tasks call.
            path = f"{node_path}/{name}"
            if path not in self.nodes:
                body = self._body(path, objects, Input(), nesting)
                self._add(path, NodeCapture(body.walked.capture), body, [], nesting)
                waiting += body.walked.reach.tasks.items()

    def _add(
        self, path: str, capture: NodeCapture, body: _Body, routes: list[Walked], nesting: _Nesting
    ) -> None:
        """File a node or a task, and survey the subgraphs that it reaches."""
        walks = [body.walked, *routes]
        ignore = self.settings.ignore + body.declaration.ignore
        needs = needs_of(walks if body.declaration.auto else routes, ignore, nesting.context_schema)
        subgraphs = _subgraphs_of(walks, nesting)
        capture = replace(
            capture,
            defaults=self._defaults(needs),
            declaration=body.declaration,
            runs_tools=self._runs_tools(body),
            tools=_tools_of(body, subgraphs),
            paths=frozenset(path for walked in walks for path in walked.paths),
        )
        self.nodes[path] = Surveyed(capture, needs, body.readers, ignore)
        for index, graph in enumerate(subgraphs):
            if len(nesting.graphs) >= MAX_NESTING or len(self.levels) >= MAX_LEVELS:
                excess = f"has subgraphs over {MAX_NESTING} deep, or over {MAX_LEVELS:,} of them"
                raise TooLarge(path.partition("/")[0], excess)
            inner = nesting
            if graph.name in capture.tools:  # A subagent.
                name = f"{self._named(path, nesting) or path}/{graph.name}"
                declared = (*nesting.declared, body.inside.get(graph.name, _NOTHING_DECLARED))
                inner = nesting._replace(named_prefix=f"{name}/", declared=declared)
            elif nesting.named_prefix:  # A subgraph inside a subagent.
                inner = nesting._replace(named_prefix=f"{self._named(path, nesting)}/")
            self._level(graph, f"{path}#{index}/" if index else f"{path}/", inner)

    def _named(self, path: str, nesting: _Nesting) -> str:
        """A node's path by the name of the subagent that it lies in, or "" outside of one."""
        return nesting.named_prefix and nesting.named_prefix + path.rpartition("/")[2]

    def _defaults(self, needs: Needs | None) -> Capture:
        """The defaults of the context fields that a node names."""
        if needs is None or needs.schema is None:
            return EMPTY
        # As for a caller who passes a context and leaves each field to its default.
        walked = RunValues({}, None).walk(needs, (), self.settings.packages)
        self._reader.watch.absorb(walked.watch)
        return walked.capture

    def _runs_tools(self, body: _Body) -> bool:
        """Whether a `ToolNode` or code with side effects runs inside it, with no checkpoint."""
        reach = body.walked.reach
        declared = [one.declaration for one in reach.declared]
        if not reach.subgraphs and not reach.tasks:
            declared += body.inside.values()
        return RUNS_TOOL_NODE in reach.words or any(one.side_effects for one in declared)

    def _body(self, path: str, runnables: list[Any], state: Input, nesting: _Nesting) -> _Body:
        """Walk a node's or a task's own code, under all that is declared for it."""
        own = [found for runnable in runnables for found in declarations_of(runnable)]
        given = [one for one in nesting.declared if one is not _NOTHING_DECLARED]
        tools: dict[str, Declaration] = {}
        for name in filter(None, (path, self._named(path, nesting))):
            for key, found in self.settings.nodes.items():
                if key == self.prefix + name:
                    given.append(found)
                elif key.startswith(f"{self.prefix}{name}/"):
                    tools[key.removeprefix(f"{self.prefix}{name}/")] = found
        declaration = reduce(merged, [*own, *given], Declaration())
        roots = [one for runnable in runnables for one in _callables_of(runnable)]

        def start() -> Walked:
            walk = self._new_walk(self.settings.ignore + declaration.ignore, "code", tools)
            walk.only_explores = not declaration.auto
            for index, root in enumerate(roots):
                if callable(root):
                    walk.adopt(root)
                walk.value(root, walk.root.child(index, role=Role.CALL))
            walk.guarded(lambda: describe_input(walk, state), walk.root)
            walk.settle()
            if not declaration.auto:
                walk.forget_items()
            for declared in labelled(declaration, own, walk.reach.declared):
                describe_declared(walk, declared)
            return walk.finish()

        use = "body", state.identity, *tools, *map(id, (*own, *given, *tools.values()))
        try:
            walked = self._walk(use, [*roots, state.schema], (own, given), start)
        except TooLarge as limit:
            raise TooLarge(f"{limit.name} in the node {path!r}", limit.excess) from None
        declared = labelled(declaration, own, walked.reach.declared)
        readers = [one for one in declared if one.is_read_each_run]
        return _Body(declaration, walked, readers, tools)

    def _routes(
        self,
        node: Any,
        found: structure.Routes,
        given: Input,
        ignore: tuple[str, ...],
        nesting: _Nesting,
    ) -> Walked:
        """Walk a node's edges and routers."""

        def start() -> Walked:
            walk = self._new_walk(ignore, "router")
            walk.past_idle_nodes = dict(nesting.idle)
            describe_routes(walk, nesting.graphs[-1], node, walk.root.but(kind="router"))
            walk.guarded(lambda: describe_input(walk, given), walk.root)
            return walk.finish()

        functions = [one for router in found.routers for one in _callables_of(router.function)]
        maps = [router.path_map for router in found.routers]
        use: tuple[Hashable, ...] = (
            "routes",
            tuple(found.edges),
            ignore,
            given.identity,
            nesting.idle,
        )
        if found.outputs or any(type(label) is not str for one in maps for label in one):
            return self._walk(use, [*functions, given.schema, found.outputs, *maps], None, start)
        labels = tuple(tuple(one.items()) for one in maps)
        return self._walk((use, labels), [*functions, given.schema], None, start)

    def _key(self, key: structure.StateKey, required: frozenset[str]) -> KeyCapture:
        """Walk a state key's reducer."""

        def start() -> Walked:
            walk = self._new_walk(self.settings.ignore, "reducer")
            spot = walk.root.child(0, role=Role.CALL).but(name=key.name, kind="reducer")
            if key.reducer is not None:
                walk.value(key.reducer, spot)
            elif key.channel is not None and walk.owns_class(key.channel):
                walk.value(key.channel, spot)
            elif key.channel is not None:
                walk.add(spot, library_name(module_of(key.channel), name_of(key.channel)))
            return walk.finish()

        walked = self._walk(("reducer", key.name), (key.reducer, key.channel), None, start)
        is_required = not key.starts_filled and key.name in required
        return KeyCapture(walked.capture, self._type_text(key.type), is_required)

    def _type_text(self, hint: Any) -> str:
        key = id(hint), self._reader.installed_packages()
        if key not in self.settings.types:
            owner = self._new_walk((), "code")
            self.settings.types[key] = hint, describe_state_type(hint, owner.owns_class)
        return self.settings.types[key][1]


def _tools_of(body: _Body, subgraphs: list[Any]) -> dict[str, ToolCapture]:
    """A node's tools, and the named agents to which those can hand work."""
    tools = dict(body.walked.reach.tools)
    for graph in subgraphs if tools else ():
        if graph.name != _UNNAMED:
            tools.setdefault(
                graph.name, ToolCapture(body.inside.get(graph.name, _NOTHING_DECLARED))
            )
    return tools


def _subgraphs_of(walks: list[Walked], nesting: _Nesting) -> list[Any]:
    """The graphs that the walks met, but for those that the node itself lies in."""
    found = {id(graph): graph for walked in walks for graph in walked.reach.subgraphs}
    around = {id(graph.nodes) for graph in nesting.graphs}
    return [graph for graph in found.values() if id(graph.nodes) not in around]


def _callables_of(runnable: Any) -> list[Any]:
    task = structure.task_of(runnable)
    if task is not None:
        return [task[1]]
    return structure.wrapped_callables(runnable) or [runnable]


def _is_module_level(value: Any) -> bool:
    """Whether remembering it keeps nothing alive that would otherwise go."""
    if type(value) is FunctionType:
        if value.__globals__.get(value.__name__) is value:
            return True
        holds_values = value.__closure__ or value.__defaults__ or value.__kwdefaults__
        return not holds_values and "<locals>" not in value.__qualname__
    if is_a(value, type):
        return "<locals>" not in value.__qualname__
    return value is None or type(value) is type(len)
