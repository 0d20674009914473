"""A task of the repair: what its result depends on, and what an answer to it would approve."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._langgraph import names, steering, tool_nodes
from ..._langgraph.flow import Flow
from ..._langgraph.loop import Task, is_subgraph_node
from ...capture import NodeCapture
from ...compare import mentions
from ...runs.graph_run import GraphRun
from ...runs.value_digest import ValueDigest
from ..history import RecordedStep, RecordedTask
from ..node_names import is_entry
from ..side_effects.captured_code import has_tools
from ..side_effects.held_store import TaskStores
from .states import INCOMPARABLE, Keys, LiveStep

_METADATA_FIELDS = ("response_metadata", "usage_metadata")


@dataclass(eq=False)
class LiveTask:
    """One task of the repair.

    Attributes:
        step: The state from which it starts.
        task: LangGraph's task.
        outer: The task that called this `@task`, or that runs this task's subgraph.
        stores: What it is given in place of LangGraph's Store.
        follows: The unfinished task whose place it takes.
        retraces: Whether its own code is sure to do as that one did, up to its last answer.
        has_inner_tasks: Whether it has called a `@task` or run a subgraph.
        ran_inside: Whether one of those inner tasks has really run.
    """

    step: LiveStep
    task: Task
    outer: LiveTask | None
    stores: TaskStores
    follows: RecordedTask | None = None
    retraces: bool = False
    has_inner_tasks: bool = False
    ran_inside: bool = False

    @property
    def run(self) -> GraphRun:
        """The run of its graph."""
        return self.step.run

    @property
    def flow(self) -> Flow:
        """The edges of its graph."""
        return self.step.layout.flow

    @property
    def name(self) -> str:
        """The path that users write."""
        return self.step.layout.prefix + self.task.name

    @cached_property
    def path(self) -> str:
        """LangGraph's task path."""
        return steering.path_of(self.task)

    @property
    def is_call(self) -> bool:
        """Whether it is a call of a `@task`."""
        return self.task.caller_id is not None

    @cached_property
    def is_sent(self) -> bool:
        """Whether a `Send` started it."""
        return names.send_index(self.path) is not None

    @cached_property
    def capture(self) -> NodeCapture | None:
        """Its node's capture. None for a `@task` that no capture could find."""
        return self.run.ledger.current.captures.nodes.get(self.run.prefix + self.task.name)

    def tell_outer_tasks(self) -> None:
        """Let the tasks around this one know that it does not repeat a recorded result."""
        if is_entry(self.name):
            return
        outer = self.outer
        if outer and self.is_call:
            outer.retraces = False
        while outer:
            outer.ran_inside = True
            outer = outer.outer

    def is_checked_against(self, recorded: RecordedTask) -> bool:
        """Whether the thread's check has compared the recorded task's node with this one's.

        It has not for a graph that is built inside a node, or for a subagent that has another
        number among its siblings now.
        """
        record = recorded.step.brief_record
        if record is None or not recorded.step.run.ns:
            return True
        return record.level == self.run.prefix

    def mentions(self, word: str) -> bool:
        """Whether its code may name this word."""
        return self.capture is None or mentions(self.capture.body, word)

    @property
    def _named_keys(self) -> Keys:
        """The keys of its input that its code reads by name."""
        if self.capture is None:
            return None
        return self.capture.reads

    @cached_property
    def reads(self) -> Keys:
        """The channels that its input comes from."""
        return steering.channels_read(self.run.watcher.loop, self.task.name, self._named_keys)

    def untracked_reads(self, recorded: RecordedTask | None = None) -> list[str]:
        """The `UntrackedValue`s that it may read, and that are set or were for `recorded`."""
        keys = list(filter(self._names_key, self.step.layout.untracked_keys))
        was_set = recorded.step.stored.skeleton[0]["channel_versions"] if recorded else ()
        return [key for key in keys if key in was_set or key in self.step.untracked_values]

    @cached_property
    def managed_reads(self) -> list[str]:
        """The keys that it may read and that LangGraph fills in, such as `RemainingSteps`."""
        return [key for key in self.step.layout.managed_keys if self._names_key(key)]

    def _names_key(self, key: str) -> bool:
        if self._named_keys is None:
            return self.mentions(key)
        return key in self._named_keys

    # Its tools

    @cached_property
    def tools(self) -> list[str]:
        """The tools that its input tells it to run, if it is a node that runs any."""
        if self.capture is None or not self.capture.runs_tools:
            return []
        return [call["name"] for call in self.calls_of(None)]

    def calls_of(self, recorded: RecordedTask | None) -> list[Mapping[str, Any]]:
        """The tool calls that a recorded task of its node was given, or with None that it is."""
        if recorded is None:
            return tool_nodes.calls_in(self.task.live.input)
        values = self.step.values(recorded.step)
        if values is None:
            return []
        return tool_nodes.calls_in(_input_among(values, recorded.path))

    def tools_of(self, recorded: RecordedTask) -> list[str]:
        """The tools that a recorded task of its node was told to run."""
        return [call["name"] for call in self.calls_of(recorded)]

    def takes_state(self, tool: Any) -> bool:
        """Whether one of its tools may read the state, beside the arguments of its call."""
        if tool_nodes.is_given_state(tool):
            return True
        if not tool_nodes.is_given_runtime(tool):
            return False
        return tool_nodes.is_frameworks(tool) or self.mentions("state")

    @cached_property
    def _depends_only_on_its_calls(self) -> bool:
        """Whether it is a `ToolNode` whose tools, and all that wraps them, ignore the state."""
        by_name = tool_nodes.tools_of(self.task)
        if by_name is None or not self.tools or self.mentions("state"):
            return False
        return not any(self.takes_state(by_name[name]) for name in self.tools if name in by_name)

    # What its result depends on

    @property
    def kind_of_input(self) -> tuple[str, bool, bool, bool]:
        """Equal for two tasks for which `inputs_of` gives the same digests."""
        return self.name, self.is_call, self.is_sent, self._depends_only_on_its_calls

    @cached_property
    def inputs(self) -> ValueDigest:
        """A digest of what its result depends on."""
        if self.is_call:
            return ValueDigest(self.run.step.arguments.get(self.task.id))
        return self._inputs_at(None, self.path)

    def inputs_of(self, recorded: RecordedTask) -> ValueDigest:
        """The same digest for a recorded task of its node."""
        if (recorded.is_call, recorded.is_sent) != (self.is_call, self.is_sent):
            return INCOMPARABLE
        if self.is_call:
            return ValueDigest(recorded.note.arguments)
        return self._inputs_at(recorded.step, recorded.path)

    def has_the_inputs_of(self, recorded: RecordedTask) -> bool:
        """Whether the recorded task was given the same as this one."""
        return self.inputs.equals(self.inputs_of(recorded))

    def _inputs_at(self, at: RecordedStep | None, path: str) -> ValueDigest:
        step, index = self.step, names.send_index(path)
        if index is None and not self._depends_only_on_its_calls:
            return step.digest(at, self.reads, self._reads_metadata)
        values = step.values(at)
        if values is None:
            return INCOMPARABLE
        given = _input_among(values, path)
        if self._depends_only_on_its_calls:
            return step.digest_of(tool_nodes.calls_in(given))
        if self._named_keys is not None and isinstance(given, Mapping):
            given = step.selected(given, self._named_keys)
        # A ToolNode reads the state for its tools, beside what is sent to it.
        state = None
        if self.tools or (self.capture and has_tools(self.capture)):
            state = step.selected(values, None)
        return step.digest_of([given, state], self._reads_metadata)

    @cached_property
    def _reads_metadata(self) -> bool:
        """A reply's token counts differ each time, so they count only for code that reads them."""
        return self.capture is not None and any(map(self.mentions, _METADATA_FIELDS))

    # What an answer approves

    def sees_the_same_as(self, recorded: RecordedTask, whole_state: bool) -> bool:
        """Whether an answer to the recorded task was given in view of all it would now approve."""
        if not self.is_call and not self.step.equals(recorded.step, self.approves(whole_state)):
            return False
        if self.outer is None or recorded.outer is None:
            return self.outer is None and recorded.outer is None
        # Code around the asker acts on the answer. If that code runs again, so does the question.
        if not (is_subgraph_node(self.outer.task) or self.outer.retraces):
            return False
        return self.outer.sees_the_same_as(recorded.outer, whole_state)

    def approves(self, whole_state: bool) -> Keys:
        """What the node shows, and what the nodes after it act on. In doubt, the whole state."""
        if whole_state or self.capture is None:
            return None
        if is_subgraph_node(self.task):  # What it shows is compared where its own node asks.
            return self._read_later
        return _union([self.capture.reads or None, self._read_later])

    @cached_property
    def _read_later(self) -> Keys:
        run, outer = self.run, self.outer
        if self.capture is None or (outer and not is_subgraph_node(outer.task)):
            return None
        reads = [self.capture.route_reads]
        if outer:
            reads.append(outer._read_later)
        for name in self.flow.after(self.task.name):
            node = run.ledger.current.captures.nodes.get(run.prefix + name)
            if node is None or has_tools(node):
                return None
            reads += steering.channels_read(run.watcher.loop, name, node.reads), node.route_reads
        return _union(reads)


def _input_among(values: Mapping[str, Any], path: str) -> Any:
    """What the task with this path is given at a step: its `Send`'s argument, or the state."""
    index = names.send_index(path)
    if index is None:
        return values
    return values[names.SENDS][index].arg


def _union(several: Collection[Keys]) -> Keys:
    known = [keys for keys in several if keys is not None]
    if len(known) < len(several):
        return None
    return frozenset().union(*known)


class TasksByInputs:
    """Recorded tasks, among which those with a live task's node and inputs are found at once."""

    def __init__(self, tasks: Iterable[RecordedTask]) -> None:
        self._by_name: dict[str, list[RecordedTask]] = defaultdict(list)
        for task in tasks:
            self._by_name[task.name].append(task)
        self._indexes: dict[object, dict[bytes | None, deque[RecordedTask]]] = {}

    def named(self, name: str) -> list[RecordedTask]:
        """The tasks of one node, oldest first."""
        return self._by_name.get(name, [])

    def like(self, live: LiveTask) -> deque[RecordedTask]:
        """Those with the inputs of `live`, oldest first. The caller may remove what it uses."""
        if not self.named(live.name) or live.inputs.digest is None:
            return deque()
        if live.kind_of_input not in self._indexes:
            index = self._indexes[live.kind_of_input] = defaultdict(deque)
            for task in self.named(live.name):
                index[live.inputs_of(task).digest].append(task)
        return self._indexes[live.kind_of_input][live.inputs.digest]
