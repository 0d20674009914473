"""The traces of one graph's tasks, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from langgraph.constants import START

from ..._langgraph import names, traced
from ..._langgraph.interrupts import InterruptCall
from ..._langgraph.loop import Task
from ..._langgraph.node_cache import CacheEntryNote
from ...capture import Capture, NodeCapture
from ...compare import mentions
from ...storage.reading import Stored
from ...storage.writing import Change
from ...validation.snapshots import is_under
from ..questions import Asked
from .digests import digest_of
from .model import Interceptor, PromptFile, Trace
from .recorder import Recorder
from .stored import StoredTask, erase_data, stored_tasks
from .tracer import TaskTracer, Traced, present_files

if TYPE_CHECKING:
    from ..graph_run import GraphRun

_UNTRACED = Traced()


class Traces:
    """Observes the tasks of one `GraphRun`, and says what each did.

    Args:
        run: The graph's run.
        resumed: The checkpoint that it goes on from, whose tasks may have traces already.
        keeps_all: The saver's `record=`.
    """

    def __init__(self, run: GraphRun, resumed: Stored | None, keeps_all: bool) -> None:
        self._run = run
        self._keeps_all = keeps_all
        self._earlier: dict[str, StoredTask] = stored_tasks(resumed) if resumed else {}
        self._folders = tuple(sorted(run.ledger.current.captures.folders))
        # Whether a task has acted since the run last made sure that all was committed.
        self._has_acted = False
        self._must_commit = False
        # The tracers of the tasks under way, by task id. A graph shares it with its subgraphs.
        self._tracers: dict[str, TaskTracer] = run.parent.traces._tracers if run.parent else {}
        self._own_tasks: set[str] = set()
        self._interceptors: dict[str, list[Interceptor]] = {}
        self._ended: dict[str, Traced] = {}
        # By task id: the files that counted for it, or for a task inside it.
        self._files: dict[str, set[PromptFile]] = {}

    # For a director, before the task starts

    def intercept(self, task: Task, interceptor: Interceptor) -> None:
        """Have `interceptor` asked before each call and act of a task."""
        self._interceptors.setdefault(task.id, []).append(interceptor)

    def carry(self, task: Task, trace: Trace | None) -> None:
        """Give a task that only repeats an earlier one's writes the trace of that one."""
        if trace is None:
            self._ended[task.id] = _UNTRACED
            return
        tools = None if trace.is_partial else frozenset(trace.tools)
        files = present_files(trace.prompt_files, self._folders)
        self._ended[task.id] = Traced(trace, self._counted_tools(task, tools), files)

    def of(self, task_id: str) -> Trace | None:
        """The trace of a task of this step that has ended."""
        return self._ended.get(task_id, _UNTRACED).trace

    # What the run reports

    def step_began(self) -> None:
        """Forget the last step's tasks."""
        for task_id in self._own_tasks:
            tracer = self._tracers.pop(task_id, None)
            if tracer:
                traced.stop_observing(tracer.task)
        self._own_tasks, self._interceptors, self._ended, self._files = set(), {}, {}, {}
        self._must_commit, self._has_acted = self._has_acted, False

    def observe(self, task: Task) -> None:
        """Trace a task that is about to run."""
        run, node = self._run, self._node(task)
        if task.live.writes or task.id in self._ended or traced.is_stand_in(task):
            return
        if task.name == START and node and node.routes.is_empty:
            return
        recorder = Recorder(run.store.codec, self._keeps_all, run.watcher.is_async)
        recorder.interceptors += self._interceptors.get(task.id, ())
        tracer = TaskTracer(task, node, recorder, self._earlier.get(task.id))
        # Where the task's own trace is not stored with the caller's, the caller answers for it.
        tracer.reports_to_caller = run.parent is None or not run.watcher.saves_each_step
        tracer.is_stored_call = task.caller_id is not None and run.watcher.saves_each_step
        if self._must_commit or self._has_acted:
            tracer.gate = run
        self._tracers[task.id] = tracer
        self._own_tasks.add(task.id)
        traced.observe(task, tracer)

    def ended(self, task: Task, writes: Sequence[names.Write]) -> Traced:
        """What a task did that has finished, failed or asked."""
        tracer = self._tracers.get(task.id)
        if tracer and tracer.recorder.started:
            trace, tools, files = tracer.finish(writes, self._folders)
            self._ended[task.id] = Traced(trace, self._counted_tools(task, tools), files)
        found = self._ended.get(task.id, _UNTRACED)
        if found.files:
            listed = {PromptFile(file.name, file.text is not None) for file in found.files}
            for run, caller in self._run.callers(task):
                run.traces._files.setdefault(caller.id, set()).update(listed)
        return found

    def acted(self) -> None:
        """A task has had side effects. No later task starts before its result is committed."""
        for run in self._run.lineage():
            run.traces._has_acted = True

    def handed_over(self, task: Task) -> None:
        """A task's `Command` ends its subgraph, so the task around it answers for its acts."""
        caller = self._run.caller
        inner, outer = self._tracers.get(task.id), self._tracers.get(caller.id if caller else "")
        if inner and outer and not inner.recorder.outer:
            for act in inner.recorder.acts:
                outer.recorder.add_act(act._replace(call=None))

    def superseded_replies(self, task: Task) -> Change | None:
        """The change that erases what a task kept while it waited, now that it has a result."""
        earlier = self._earlier.pop(task.id, None)
        if earlier is None or earlier.trace is None or not earlier.trace.holds_data:
            return None
        return lambda batch: erase_data(batch, earlier.rows)

    # What a task has done

    def tools_so_far(self, task: Task) -> frozenset[str] | None:
        """The tools that a task has called, whether it has ended or not. None if unknown."""
        if task.id in self._ended:
            return self._ended[task.id].tools
        tracer = self._tracers.get(task.id)
        return self._counted_tools(task, tracer.recorder.tools if tracer else None)

    def has_side_effects(self, task: Task) -> bool | None:
        """Whether a task's trace shows an act that counts. None if it has no trace."""
        tracer, trace = self._tracers.get(task.id), self.of(task.id)
        if trace is None and tracer:
            trace = Trace(tracer.recorder.span, acts=tuple(tracer.recorder.acts))
        if trace is None:
            return None
        if not trace.acts:
            return False
        node = self._node(task)

        def declared(tool: str) -> bool | None:
            if node is None or tool not in node.tools:
                return None
            return node.tools[tool].declaration.side_effects

        return bool(trace.side_effects(declared))

    def is_same_question(self, shown: Asked, call: InterruptCall) -> bool:
        """Whether a call asks what was shown, but for the times and UUIDs made on the way."""
        tracer = self._tracers.get(call.task_id) or self._tracers.get(shown.task_id or "")
        if tracer is None:
            return False
        return tracer.asks_the_same(shown.value, shown.asked_at / 1e6, call.value)

    # LangGraph's node cache

    def cache_salt(self, task: Task) -> str:
        """A digest of the code that a task would run, so that other code's entries are missed."""
        path, nodes = self._run.prefix + task.name, self._run.ledger.current.captures.nodes
        inside = [node for name, node in sorted(nodes.items()) if is_under(name, path)]
        captures = [one for node in inside for one in (node.body, node.routes, node.ambient)]
        return digest_of([capture.digest for capture in captures]).hex()

    def cache_note(self, task: Task) -> CacheEntryNote:
        """What to keep with a task's entry: the versions of the files that it read."""
        own = {file.name: file for file in self._ended.get(task.id, _UNTRACED).files}
        listed = sorted(self._files.get(task.id, ()))
        now = present_files(listed, self._folders)
        return [
            [*file, own.get(file.name, present).content]
            for file, present in zip(listed, now, strict=True)
        ]

    def takes_cached(self, task: Task, note: CacheEntryNote) -> bool:
        """Whether an entry's files are unchanged. If so, they go on record with its result."""
        files = present_files([PromptFile(name, shown) for name, shown, _ in note], self._folders)
        if [file.content for file in files] != [content for *_, content in note]:
            return False
        self._ended[task.id] = Traced(files=files)
        return True

    def _node(self, task: Task) -> NodeCapture | None:
        return self._run.ledger.current.captures.nodes.get(self._run.prefix + task.name)

    def _counted_tools(self, task: Task, called: frozenset[str] | None) -> frozenset[str] | None:
        """None, so that all count, where the node has none or may run one that is not heard."""
        node = self._node(task)
        if node is None or not node.tools or _may_bypass_run(node.body):
            return None
        return called


@lru_cache(maxsize=1_024)
def _may_bypass_run(body: Capture) -> bool:
    """Nothing hears a call of a tool's own function, as in `tools[name].func(...)`."""
    return any(mentions(body, name) for name in ("func", "coroutine", "_run", "_arun"))
