"""Where a repair is on the path that one graph had taken: its breakpoints, edits and end.

A new graph may have more steps or fewer, so a place on the path is not a step's number. It is how
often each node has run by then.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from langgraph.constants import START

from ..._langgraph.loop import Breakpoints
from ..edits import Edit
from ..history import RecordedRun, RecordedTask
from ..stale_run import StaleRun
from .live_task import LiveTask, TasksByInputs
from .states import Layout

_BEFORE, _AFTER = 0, 1  # Their places in `Breakpoints`.
_EVERY_NODE = "*"


class _Point(NamedTuple):
    """A breakpoint that could be set."""

    side: int
    node: str


def _points_between(last_nodes: Iterable[str], next_nodes: Iterable[str]) -> Iterator[_Point]:
    """The breakpoints that would stop a run between two steps."""
    for side, nodes in ((_BEFORE, next_nodes), (_AFTER, last_nodes)):
        real = set(nodes) - {START}
        if real:
            yield from (_Point(side, node) for node in (*real, _EVERY_NODE))


def ways_taken(runs: Iterable[RecordedRun]) -> dict[str, set[str]]:
    """For each node of these runs of one graph, the nodes that it led to."""
    taken: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for task in run.tasks():
            taken[task.node].update(task.destinations())
    return taken


class PathTracker:
    """Follows one graph of the repair along its recorded run.

    Args:
        recorded: What this graph did in the run that is repaired, if that is known.
        layout: That of the graph at hand.
        armed: The breakpoints of the graph, or of the call that the repair is made for.

    Attributes:
        position: How many steps the graph has begun.
        is_bounded: Whether the recorded run stopped short of its end, so that this one must too.
    """

    def __init__(
        self, stale: StaleRun, recorded: RecordedRun | None, layout: Layout, armed: Breakpoints
    ) -> None:
        self.recorded = recorded
        self.layout = layout
        self.position = 0
        self._stale = stale
        self._armed = armed
        steps = recorded.steps if recorded else []
        last_tasks = steps[-1].tasks if steps else []
        waiting = [task for task in last_tasks if task.result is None]
        self._waiting_nodes = {task.node for task in waiting}
        self._asking_nodes = {task.node for task in waiting if task.is_asking}
        self._waiting = TasksByInputs(waiting)
        # The waiting tasks whose places no task has taken yet. The dict is an ordered set.
        self._unmet = dict.fromkeys(waiting)
        # A subgraph of a task that had finished is free to run to its end.
        self.is_bounded = bool(waiting) and not (recorded and recorded.is_inside_a_result)

        # How often each node had run before the recorded run's last step, and by its end.
        self._before_the_end = Counter(node for step in steps[:-1] for node in step.nodes)
        self._by_the_end = self._before_the_end + Counter(t.node for t in last_tasks if t.result)
        if recorded and not stale.is_complete:
            ran = stale.changes.first_step
            self._by_the_end |= Counter(name.removeprefix(recorded.prefix) for name in ran)
        # How often each node has run in the repair before this step, and in this step.
        self._before_this_step: Counter[str] = Counter()
        self._in_this_step: Counter[str] = Counter()
        self._nodes_of_the_step: Sequence[str] = ()
        self._has_reached_the_end = False

        # For each point, the breakpoints at which the run stopped there, or None, pass by pass.
        self._stops: dict[_Point, list[Breakpoints | None]] = defaultdict(list)
        self._passes: Counter[_Point] = Counter()
        # The edits ahead, each with how often the nodes just before it had run.
        self._edits: deque[tuple[Edit, dict[str, int]]] = deque()
        if recorded:
            self._find_edits_and_stops(recorded)

    def _find_edits_and_stops(self, recorded: RecordedRun) -> None:
        ran: Counter[str] = Counter()
        last_nodes: list[str] = []
        for step in recorded.steps:
            for edit in self._stale.edits_at(step):
                self._edits.append((edit, {node: ran[node] for node in last_nodes}))
            if step.is_dropped:
                continue
            for point in _points_between(last_nodes, step.nodes):
                stopped = step.breakpoints
                has_stopped = stopped is not None and point.node in stopped[point.side]
                self._stops[point].append(stopped if has_stopped else None)
            last_nodes = step.nodes
            ran.update(last_nodes)

    def _runs_of(self, node: str) -> int:
        return self._before_this_step[node] + self._in_this_step[node]

    # Between steps

    def take_due_edit(self) -> Edit | None:
        """The next edit, if the repair has got to the place at which it was made."""
        if not self._edits:
            return None
        edit, place = self._edits[0]
        if any(self._runs_of(node) < count for node, count in place.items()):
            return None
        self._edits.popleft()
        return edit

    def breakpoints_before(self, nodes: Sequence[str]) -> Breakpoints | None:
        """Those that stop a run before these nodes: the graph's, or a caller's at this point."""
        points = list(_points_between(self._nodes_of_the_step, nodes))
        for point in points:
            stops = self._stops.get(point, [None])
            stopped = stops[min(self._passes[point], len(stops) - 1)]
            if stopped:
                return stopped
        if any(point.node in self._armed[point.side] for point in points):
            return self._armed
        return None

    def begin_step(self, nodes: Sequence[str]) -> None:
        """Note that the graph goes on to these nodes."""
        self._passes.update(_points_between(self._nodes_of_the_step, nodes))
        self._before_this_step.update(self._in_this_step)
        self._in_this_step.clear()
        self._nodes_of_the_step = nodes
        self._has_reached_the_end = False
        self.position += 1

    def count(self, live: LiveTask) -> None:
        """Note that the task is reused or runs."""
        self._in_this_step[live.task.name] += 1

    # The end of the recorded run

    def take_waiting_task(self, live: LiveTask, with_same_inputs: bool) -> RecordedTask | None:
        """The task at which the thread had stopped, if `live` takes its place."""
        node = live.task.name
        if not self.is_bounded or self._before_this_step[node] < self._before_the_end[node]:
            return None
        candidates: Iterable[RecordedTask]
        if with_same_inputs:
            candidates = self._waiting.like(live)
        elif self._runs_of(node) >= self._by_the_end[node]:
            candidates = (task for task in self._unmet if task.node == node)
        else:
            candidates = (task for task in self._unmet if task.path == live.path)
        found = next((task for task in candidates if task in self._unmet), None)
        if found is None or found.node != node:
            return None
        del self._unmet[found]
        self._has_reached_the_end = True
        return found

    def is_beyond_the_end(self, live: LiveTask) -> bool:
        """Whether to run the task would take the thread further than it had got."""
        node = live.task.name
        if not self.is_bounded or self._runs_of(node) < self._by_the_end[node]:
            return False
        if node in self._waiting_nodes and node not in self._by_the_end:
            # It is one more `Send`, which may put its question as its siblings did.
            return node not in self._asking_nodes or self._may_act_unasked(live)
        if self._replaces_an_asker(live):
            return False
        if not self._has_reached_the_end and not self._can_reach_what_is_left():
            return True
        return self._was_still_to_come(live)

    def _can_reach_what_is_left(self) -> bool:
        """A side branch runs until another has got past the point at which the thread waited."""
        left = {node for node, count in self._by_the_end.items() if self._runs_of(node) < count}
        left.update(task.node for task in self._unmet)
        return any(left & self.layout.flow.after(node) for node in set(self._nodes_of_the_step))

    def _was_still_to_come(self, live: LiveTask) -> bool:
        changes = self._stale.changes
        if live.name in changes.added or live.name in changes.first_step:
            return False
        if self._before_this_step.total() < self._before_the_end.total():
            return False
        return any(live.task.name in self.layout.flow.after(node) for node in self._waiting_nodes)

    def _replaces_an_asker(self, live: LiveTask) -> bool:
        """A new node that asks, where the one that had asked is gone, may put its question."""
        if live.name not in self._stale.changes.added:
            return False
        if self._waiting_nodes <= live.run.watcher.loop.nodes.keys():
            return False
        may_ask = self._stale.side_effects.questions.behavior(live.name).may_ask
        return may_ask and not self._may_act_unasked(live)

    def _may_act_unasked(self, live: LiveTask) -> bool:
        questions = self._stale.side_effects.questions
        return questions.may_act_unasked(live.name, live.is_call, live.tools)
