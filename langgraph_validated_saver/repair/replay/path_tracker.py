"""Where a repair is on the path that one graph had taken: its breakpoints, edits and end."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from langgraph.constants import START

from ..._langgraph import names
from ..._langgraph.flow import Flow
from ..._langgraph.loop import Breakpoints
from ..edits import Edit, edits_in
from ..history import RecordedRun, RecordedTask
from ..stale_run import StaleRun
from .live import LiveStep, LiveTask

_BEFORE, _AFTER, _ANY_NODE = 0, 1, "*"
Point = tuple[int, str]


def _points(next_nodes: Iterable[str], last_nodes: Iterable[str]) -> Iterator[Point]:
    """The breakpoints that would stop a run between these two steps."""
    for side, nodes in ((_BEFORE, next_nodes), (_AFTER, last_nodes)):
        if real := {node for node in nodes if node != START}:
            yield from ((side, node) for node in (*real, _ANY_NODE))


def ways_taken(lines: Iterable[RecordedRun]) -> dict[str, set[str]]:
    taken: dict[str, set[str]] = defaultdict(set)
    for task in (task for line in lines for task in line.tasks() if task.result):
        slots = task.result.slots if task.result else ()
        value = task.step.stored.blobs.value
        writes = ((key, value(slot) if key == names.SENDS else None) for key, slot in slots)
        taken[task.node].update(names.destinations(writes))
    return taken


class PathTracker:
    """`line` is what this graph did in the run that is repaired, if that is known."""

    def __init__(
        self, case: StaleRun, line: RecordedRun | None, flow: Flow, armed: Breakpoints
    ) -> None:
        self.line, self.flow, self._case, self._armed = line, flow, case, armed
        steps = line.steps if line else []
        last = steps[-1].tasks if steps else []
        self._unfinished = [task for task in last if not task.result]
        # A subgraph of a task that had finished is free to run to its end.
        self.is_bounded = bool(self._unfinished) and not (line and line.outer and line.outer.result)
        self._earlier = Counter(node for step in steps[:-1] for node in step.nodes)
        self._done = self._earlier + Counter(task.node for task in last if task.result)
        if line and not case.is_whole:
            self._done |= Counter(name.removeprefix(line.prefix) for name in case.verdict.ran)
        self._seen: Counter[str] = Counter()
        self._seen_before_step: Counter[str] = Counter()
        self._last_nodes: Sequence[str] = ()
        # Whether this step holds a task at which the thread had stopped.
        self._has_arrived = False
        self._stops: dict[Point, list[Breakpoints | None]] = defaultdict(list)
        self._passed: Counter[Point] = Counter()
        self.edits: deque[tuple[Edit, Counter[str]]] = deque()
        if line:
            self._survey(line)

    def _survey(self, line: RecordedRun) -> None:
        edits = list(edits_in(self._case, line))
        seen: Counter[str] = Counter()
        last: list[str] = []
        for step in line.steps:
            place = Counter({node: seen[node] for node in last})
            self.edits += ((edit, place) for edit in edits if edit.step is step)
            if not step.is_dropped:
                stopped = step.record.breakpoints if step.record else None
                for side, node in _points(step.nodes, last):
                    held = stopped and node in stopped[side]
                    self._stops[side, node].append(stopped if held else None)
                last = step.nodes
                seen.update(last)

    def edit_due(self, moment: LiveStep) -> tuple[Edit, bool] | None:
        """The edit that was made at this point, and whether the state under it is the same."""
        if not self.edits:
            return None
        edit, place = self.edits[0]
        if place - self._seen:
            return None
        self.edits.popleft()
        return edit, moment.equals(edit.under)

    def breakpoints_at(self, nodes: Sequence[str]) -> Breakpoints | None:
        """Those that stop a run before these nodes: the graph's, or a caller's at this point."""
        found = None
        for point in _points(nodes, self._last_nodes):
            side, node = point
            stops = self._stops.get(point) or [None]
            found = stops[min(self._passed[point], len(stops) - 1)] or found
            found = found or (self._armed if node in self._armed[side] else None)
        return found

    def begin_step(self, nodes: Sequence[str]) -> None:
        self._passed.update(_points(nodes, self._last_nodes))
        self._last_nodes, self._seen_before_step = nodes, self._seen.copy()
        self._has_arrived = False

    def count(self, live: LiveTask) -> None:
        self._seen[live.task.name] += 1

    def unfinished_like(self, live: LiveTask, alike: bool) -> RecordedTask | None:
        """The task at which the thread had stopped, if `live` takes its place."""
        node = live.task.name
        if not self.is_bounded or self._seen_before_step[node] < self._earlier[node]:
            return None
        for past in self._unfinished:
            if past.node == node and (
                live.inputs().equals(live.inputs(past))
                if alike
                else past.path == live.path or self._seen[node] >= self._done[node]
            ):
                self._unfinished.remove(past)
                self._has_arrived = True
                return past
        return None

    def is_beyond(self, live: LiveTask) -> bool:
        """Whether to run the task would take the thread further than it had got."""
        node, verdict = live.task.name, self._case.verdict
        if not (self.is_bounded and self.line) or self._seen[node] < self._done[node]:
            return False
        head = self.line.steps[-1]
        waiting = {task.node for task in head.tasks if not task.result}
        if node in waiting and node not in self._done:  # One more `Send` may put its question.
            asked = any(task.asks for task in head.tasks if task.node == node)
            return not asked or self._may_act_unasked(live)
        to_come = {*(self._done - self._seen), *(task.node for task in self._unfinished)}
        if self._replaces_an_asker(live, waiting):
            return False
        # A side branch runs until another has got past the point at which the thread waited.
        leads_on = any(to_come & self.flow.after(other) for other in self._last_nodes)
        if not (leads_on or self._has_arrived):
            return True
        was_ahead = live.name not in verdict.added and live.name not in verdict.ran
        is_late = self._seen_before_step.total() >= self._earlier.total()
        return was_ahead and is_late and any(node in self.flow.after(w) for w in waiting)

    def _replaces_an_asker(self, live: LiveTask, waiting: set[str]) -> bool:
        """A new node that asks, where the one that had asked is gone, may put its question."""
        is_new = live.name in self._case.verdict.added
        asks = self._case.askers.now(live.name).may_ask and not self._may_act_unasked(live)
        return is_new and asks and not waiting <= live.scope.watcher.loop.nodes.keys()

    def _may_act_unasked(self, live: LiveTask) -> bool:
        return self._case.askers.may_act_unasked(live.name, live.is_call, live.tools)
