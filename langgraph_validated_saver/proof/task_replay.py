"""Running the code of one recorded task again, and judging all that it does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .._langgraph import names, replaying, traced
from .._langgraph.loop import Task
from ..capture import GraphCapture
from ..runs.trace.model import Span, Trace
from ..runs.trace.moments import TwoRuns
from ..runs.trace.recorder import Recorder, at
from ..runs.trace.tracer import TaskTracer
from ..validation.files import FileText
from ..validation.snapshots import shown
from .jobs import PastRun, PastTask
from .matching import Matcher
from .reasons import brief
from .serving import TraceServer

if TYPE_CHECKING:
    from .replay import Replay


class TaskReplay(TaskTracer):
    """One task whose code runs again, with its calls served from its trace.

    Args:
        replay: The job's replay, which this stops at the first difference.
        task: The live task.
        past: What it did when the thread ran.
        outer: The replayed task that called it or started its graph, if there is one.
    """

    def __init__(
        self, replay: Replay, task: Task, past: PastTask, outer: TaskReplay | None
    ) -> None:
        super().__init__(task, None, Recorder(replay.codec, keeps_all=False))
        self.past = past
        self._replay = replay
        self._outer = outer
        self._stop = partial(replay.stop, past.name)
        # A task that only stands around a waiting subgraph may have stored nothing.
        started_at = outer.then.start if outer else replay.job.started_at
        self._trace = past.trace or Trace(Span(started_at, started_at))
        self.then: Span = self._trace.span
        self._server = TraceServer(replay.codec, past, self._trace, self._stop)
        self.recorder.interceptors.append(self._server)
        self._subgraphs = {run.position: run for run in past.subgraphs}
        self._error: BaseException | None = None
        self._writes: list[names.Write] | None = None
        self._given = task.live.input

    def __enter__(self) -> None:
        if self.recorder.started:  # This is a retry, so the first attempt has failed.
            self._stop("unknown", f"it raised {brief(self._error)}")
        self._replay.set_clock(self.then.start)
        super().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._error = error
        self._replay.set_clock(self.then.start)
        super().__exit__(kind, error, traceback)
        if self._outer:
            self._replay.set_clock(self._outer.then.start)

    def asking(self, value: Any) -> None:
        """Stop at a question that is not the one that was shown."""
        index = len(self.recorder.questions)
        super().asking(value)
        with at(None):
            if index >= len(self._trace.questions):
                self._stop("differs", f"it asks a question that it did not ask: {brief(value)}")
            was, now = self._trace.questions[index], self.recorder.questions[-1]
            if was.digest == now.digest:
                return
            if was.digest not in self.past.shown:
                self._stop("differs", f"it now asks {brief(value)}")
            # The trace lists the UUIDs of the last attempt, and an earlier one may have asked.
            is_latest = was.span.start >= self.then.start
            matcher = self.matcher(was.span, checks_uuids=is_latest)
            self._require(matcher.difference("its question", self.past.shown[was.digest], value))

    def subgraph(self, ns: str) -> PastRun:
        """The recorded run of a subgraph that the task is starting."""
        past = self._subgraphs.pop(replaying.subgraph_position(ns), None)
        if past is None:
            self._stop("differs", "it runs a subgraph that it did not run")
        return past

    def check_input(self, past: PastRun, given: Any) -> None:
        """Stop unless the task gives a subgraph the input that it gave it."""
        self._require(self.matcher().difference("its subgraph's input", past.given, given))

    def wrote(self, writes: Sequence[names.Write]) -> None:
        """Judge the task's result, and put the recorded one in its place.

        Later tasks then see the very ids and times that they saw when the thread ran.
        """
        channels = {channel for channel, _ in writes}
        if names.ERROR in channels:
            if brief(self._error) != brief(_Repr(self.past.error)):
                self._stop("unknown", f"it raised {brief(self._error)}")
        elif names.has_finished(channels):
            if self.past.writes is None:
                self._stop("differs", "it now finishes, where it had not")
            self._check_calls()
            self._require(self.matcher().difference_in_writes(self.past.writes, writes))
            self._writes = list(writes)
            replaying.replace_writes(self.task, self.past.writes)

    def check_ended(self) -> None:
        """Stop unless the task has ended as it had."""
        if not self.recorder.started or self.recorder.is_running:
            self._stop("unknown", "it did not run to its end")
        if self.past.writes is not None and self._writes is None:
            self._stop("differs", "it no longer finishes")
        if self.past.error is not None and traced.is_question(self._error):
            self._stop("differs", "it now waits, where it had failed")
        was_waiting = self.past.writes is None and self.past.error is None
        if was_waiting and not traced.is_question(self._error):
            self._stop("differs", "it no longer waits")
        self._check_calls()

    def _check_calls(self) -> None:
        """Stop if a subgraph, a question or a call of the record has been left out."""
        if self._subgraphs:
            self._stop("differs", "it no longer runs one of its subgraphs")
        new = self.recorder.finished(())
        if len(new.questions) != len(self._trace.questions):
            self._stop("differs", "it no longer asks its question")
        self._server.check_complete(new)

    def files_read(self, captures: GraphCapture) -> Iterator[tuple[str, FileText]]:
        """The files that count, each with its node. One that is built inside a node has that."""
        owner: TaskReplay | None = self
        while owner:
            nodes = [one for path, one in captures.nodes.items() if shown(path) == owner.past.name]
            for node in nodes:
                for file in self.prompt_files(node, captures.folders, self.past.writes is None):
                    yield owner.past.name, file
            owner = None if nodes else owner._outer

    def matcher(self, then: Span | None = None, checks_uuids: bool = True) -> Matcher:
        """Compares what the task made then with what it makes now."""
        old_uuids = self._trace.uuids if checks_uuids else None
        now = Span(self.then.start, self.then.start)
        runs = TwoRuns(then or self.then, now, self.recorder.uuids, old_uuids, is_ordered=True)
        return Matcher(self._replay.codec, runs, self._given)

    def _require(self, difference: str | None) -> None:
        if difference:
            self._stop("differs", difference)


class _Repr(str):
    """Text that is already a `repr`."""

    __repr__ = str.__str__
