"""Comparing what a task saw then with what it would see now."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._langgraph import names, steering
from ..._langgraph.flow import Flow
from ..._langgraph.loop import Task, is_subgraph_node
from ...capture.model import NodePrint
from ...runs.graph_run import GraphRun
from ...runs.value_digest import ValueDigest, value_digest
from ...storage.store import Cache
from ..changes import has_tools
from ..history import RecordedStep, RecordedTask

_REBUILT_STEPS = 16
Keys = frozenset[str] | None


class RecordedStates:
    """Stored checkpoints, rebuilt by the channels of the graph at hand."""

    def __init__(self, saver: Any) -> None:
        self._saver = saver
        self._values: Cache[dict[str, Any]] = Cache(_REBUILT_STEPS)

    def at(self, step: RecordedStep, specs: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if this graph cannot make sense of it."""
        if (values := self._values.get(step)) is None:
            try:
                values = steering.values_at(specs, self._saver, step.stored.to_tuple())
            except Exception:  # A reducer may raise anything on values of an older shape.
                return None
            self._values.put(step, values)
        return values


class LiveStep:
    """A running graph between two steps, with the means to compare it to a stored one."""

    def __init__(self, scope: GraphRun, old: RecordedStates) -> None:
        self.scope, self._old = scope, old
        self._specs = scope.watcher.loop.specs
        self._values = steering.values_in(scope.watcher.loop.channels)
        self._essences: dict[tuple[RecordedStep | None, Keys], ValueDigest] = {}

    def values(self, step: RecordedStep | None) -> Mapping[str, Any] | None:
        """Those of a stored step, or with None the present ones."""
        return self._old.at(step, self._specs) if step else self._values

    def value_digest(self, step: RecordedStep | None, keys: Keys) -> ValueDigest:
        if (step, keys) not in self._essences:
            values = self.values(step)
            found = ValueDigest(None) if values is None else self.of(_state(values, keys))
            self._essences[step, keys] = found
        return self._essences[step, keys]

    def of(self, value: Any) -> ValueDigest:
        return value_digest(self.scope.store.codec, value)

    def equals(self, step: RecordedStep, keys: Keys = None) -> bool:
        return self.value_digest(None, keys).equals(self.value_digest(step, keys))

    def differing(self, step: RecordedStep, keys: Keys) -> list[str]:
        held = {*_state(self._values, keys), *_state(self.values(step) or {}, keys)}
        return [key for key in sorted(held) if not self.equals(step, frozenset([key]))]

    def ids_since(self, step: RecordedStep) -> dict[str, str]:
        return renamed_ids(self.value_digest(step, None), self.value_digest(None, None))


def _state(values: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    if keys is not None:
        return {key: values[key] for key in sorted(keys) if key in values}
    return {key: values[key] for key in sorted(values) if names.is_content(key)}


def renamed_ids(old: ValueDigest, new: ValueDigest) -> dict[str, str]:
    return {a: b for a, b in zip(old.ids, new.ids, strict=False) if a != b}


@dataclass(eq=False)
class LiveTask:
    """A task of the repair."""

    moment: LiveStep
    task: Task
    outer: LiveTask | None
    flow: Flow
    # The unfinished task whose place it takes.
    follows: RecordedTask | None = None
    # Whether its own code is sure to do as it did, up to where it was last answered.
    retraces: bool = False
    ran_inside: bool = False

    @property
    def scope(self) -> GraphRun:
        return self.moment.scope

    @property
    def name(self) -> str:
        return self.scope.shown_prefix + self.task.name

    @property
    def is_call(self) -> bool:
        return self.task.caller_id is not None

    @cached_property
    def path(self) -> str:
        return steering.path_of(self.task)

    @property
    def is_sent(self) -> bool:
        return names.send_index(self.path) is not None

    @cached_property
    def print(self) -> NodePrint | None:
        return self.scope.ledger.current.prints.nodes.get(self.scope.prefix + self.task.name)

    @cached_property
    def reads(self) -> Keys:
        """The channels that its input comes from."""
        named = self.print.reads if self.print else None
        return steering.channels_read(self.scope.watcher.loop, self.task.name, named)

    @cached_property
    def tools(self) -> list[str]:
        """The tools that its input tells it to run, if it is a node that runs any."""
        runs_tools = self.print and self.print.runs_tools
        return steering.tools_called(self.task) if runs_tools else []

    def inputs(self, past: RecordedTask | None = None) -> ValueDigest:
        """What the task's result depends on: now, or as `past` saw it."""
        step = past.step if past else None
        if self.is_call:
            stored = past.result.note.arguments if past and past.result else None
            return ValueDigest(stored if past else self.scope.arguments.get(self.task.id))
        index = names.send_index(past.path if past else self.path)
        if (index is not None) != self.is_sent:
            return ValueDigest(None)
        if index is None:
            return self.moment.value_digest(step, self.reads)
        if (values := self.moment.values(step)) is None:
            return ValueDigest(None)
        sent = values[names.SENDS][index].arg
        if self.print and self.print.reads is not None and isinstance(sent, Mapping):
            sent = _state(sent, self.print.reads)
        # A ToolNode reads the state for its tools, beside what is sent to it.
        reads_state = self.print and self.print.runs_tools and (self.tools or has_tools(self.print))
        return self.moment.of([sent, _state(values, None) if reads_state else None])

    def saw_the_same(self, past: RecordedTask, sees_all: bool) -> bool:
        """Whether an answer to `past` was given in view of all that it would now approve."""
        if not self.is_call and not self.moment.equals(past.step, self.approved_keys(sees_all)):
            return False
        if self.outer is None or past.outer is None:
            return self.outer is None and past.outer is None
        # Code around the asker acts on the answer. If that code runs again, so does the question.
        is_bare = is_subgraph_node(self.outer.task)
        return (is_bare or self.outer.retraces) and self.outer.saw_the_same(past.outer, sees_all)

    def approved_keys(self, sees_all: bool) -> Keys:
        """What the node shows, and what the nodes after it act on. In doubt, the whole state."""
        if sees_all or not self.print:
            return None
        # What a subgraph shows is compared where its node asks, or as the subgraph's input.
        shown = frozenset() if is_subgraph_node(self.task) else self.print.reads or None
        return _union([shown, self._read_later()])

    def _read_later(self) -> Keys:
        scope, outer = self.scope, self.outer
        if not self.print or (outer and not is_subgraph_node(outer.task)):
            return None
        reads = [self.print.route_reads, outer._read_later() if outer else frozenset()]
        for name in self.flow.after(self.task.name):
            node = scope.ledger.current.prints.nodes.get(scope.prefix + name)
            if not node or has_tools(node):
                return None
            reads += steering.channels_read(scope.watcher.loop, name, node.reads), node.route_reads
        return _union(reads)


def _union(several: Collection[Keys]) -> Keys:
    return None if None in several else frozenset().union(*(keys or () for keys in several))
