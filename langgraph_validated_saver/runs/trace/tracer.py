"""Following one task through its attempts and questions, up to its trace."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..._langgraph import names, traced
from ..._langgraph.loop import Task, configurable_of
from ...capture import NodeCapture
from ...validation import file_names
from ...validation.files import FileText
from .digests import as_stored, digest_of
from .files import PromptFiles
from .hooks import store
from .model import PromptFile, Span, Trace, TracedQuestion
from .moments import TwoRuns
from .new_files import acts_of_new_files
from .recorder import Recorder, at, current
from .stored import StoredTask
from .unseen import has_only_computed, reaches_unseen_client, unseen_acts

# For a question with no trace: how long before it was stored its task may have begun.
_UNTRACED_TASK_SECONDS = 600
_NOWHERE = at(None)


class Traced(NamedTuple):
    """What a task leaves for its run's record."""

    trace: Trace | None = None
    # The tools that it called. None if that is not known.
    tools: frozenset[str] | None = None
    files: tuple[FileText, ...] = ()


class TaskTracer:
    """Observes one task. It is entered once for each attempt, in the task's own context.

    Attributes:
        gate: Commits what must be durable before the task starts, if there is any such thing.
        reports_to_caller: Whether its acts also count for the task that started its graph.
        is_stored_call: Whether it is a `@task` with a trace of its own. Its acts are then not
            those of the task that called it.
    """

    def __init__(
        self,
        task: Task,
        node: NodeCapture | None,
        recorder: Recorder,
        earlier: StoredTask | None = None,
    ) -> None:
        self.task = task
        self.recorder = recorder
        recorder.configurable = configurable_of(task)
        self.earlier = earlier
        self.gate: traced.Gate | None = None
        self.reports_to_caller = False
        self.is_stored_call = False
        self._node = node
        self._earlier_questions: Sequence[TracedQuestion] = ()
        # The tools, and None for the node, that had only computed when the last question came.
        self._quiet: set[str | None] = set()
        self._inside = _NOWHERE
        if earlier and earlier.trace:
            recorder.continue_from(earlier.trace)
            self._earlier_questions = earlier.trace.questions

    def __enter__(self) -> None:
        if self.reports_to_caller:
            self.recorder.outer = current()
            if self.recorder.outer and self.is_stored_call:
                self.recorder.outer = self.recorder.outer.recorder.outer
        task_store = traced.runtime_of(self.task).store
        if task_store is not None:
            store.watch(task_store)
        self._inside = at(self.recorder.begin())
        self._inside.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._inside.__exit__()
        recorder = self.recorder
        recorder.end()
        if recorder.files.created:
            for act in acts_of_new_files(recorder):
                recorder.add_act(act)
        if self._node:
            quiet = self._quiet if error and traced.is_question(error) else ()
            for act in unseen_acts(self._node.body, recorder, quiet):
                recorder.add_act(act)
        if recorder.refusal is not None and recorder.refusal is not error:
            raise recorder.refusal

    # Questions

    def asking(self, value: Any) -> None:
        """Note a call of `interrupt()`. A question that is asked again keeps its first form."""
        recorder = self.recorder
        question = TracedQuestion(digest_of(value), recorder.span)
        again = (one for one in self._earlier_questions if self._is_again(one, question, value))
        recorder.questions.append(next(again, question))
        recorder.answers = len(recorder.questions)
        self._note_quiet()

    def _is_again(self, earlier: TracedQuestion, question: TracedQuestion, value: Any) -> bool:
        if earlier.digest == question.digest:
            return True
        if self.earlier is None or earlier.digest not in self.earlier.shown:
            return False
        return self._is_same(self.earlier.shown[earlier.digest], earlier.span, value)

    def asks_the_same(self, shown: Any, stored_at: float, value: Any) -> bool:
        """Whether a question differs from one that was shown only in times and fresh UUIDs."""
        spans = {question.span for question in self._earlier_questions}
        if not spans:
            spans = {Span(stored_at - _UNTRACED_TASK_SECONDS, stored_at)}
        return any(self._is_same(shown, then, value) for then in spans)

    def _is_same(self, shown: Any, then: Span, value: Any) -> bool:
        recorder = self.recorder
        with at(None):
            forms = [as_stored(recorder.codec, one) for one in (shown, value)]
        if None in forms:
            return False
        return TwoRuns(then, recorder.span, recorder.uuids).difference(*forms) is None

    def _note_quiet(self) -> None:
        position = current()
        self._quiet = set()
        if position is None or self._node is None:
            return
        if reaches_unseen_client(self._node.body, position.tools) and has_only_computed():
            self._quiet = {None, *position.tools}

    # The end

    def finish(self, writes: Sequence[names.Write], folders: Sequence[str]) -> Traced:
        """The trace of a task that has ended with these writes.

        Args:
            folders: The app's code folders, by which its files are named.
        """
        recorder = self.recorder
        if recorder.has_only_computed and not PromptFiles.may_have_any(recorder.files):
            return Traced(recorder.finished(writes), frozenset())
        channels = {channel for channel, _ in writes}
        is_waiting = names.INTERRUPT in channels
        with at(None):
            if is_waiting:
                trace = recorder.waiting()
            elif names.ERROR in channels:
                trace = recorder.failed()
            else:
                trace = recorder.finished(writes)
            files = self.prompt_files(self._node, folders, is_waiting)
        if files:
            listed = tuple(PromptFile(file.name, file.text is not None) for file in files)
            trace = replace(trace, prompt_files=listed)
        return Traced(trace, recorder.tools, files)

    def prompt_files(
        self, node: NodeCapture | None, folders: Sequence[str], is_waiting: bool
    ) -> tuple[FileText, ...]:
        """Those of the files that the task has used which count as this node's code does."""
        log, task = self.recorder.files, self.task
        if node is None or not PromptFiles.may_have_any(log):
            return ()
        picker = PromptFiles(node, folders, task.live.input, lambda: traced.settings_of(task))
        return tuple(FileText.of(*found) for found in picker.of(log, is_waiting).items())


def present_files(files: Sequence[PromptFile], folders: Sequence[str]) -> tuple[FileText, ...]:
    """These files as they are now."""
    found = []
    with at(None):
        for name, is_shown in files:
            content = file_names.read(file_names.path_of(name, folders))
            if not is_shown:
                content = content._replace(text=None)
            found.append(FileText.of(name, content))
    return tuple(found)
