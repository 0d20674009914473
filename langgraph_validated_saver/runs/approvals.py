"""Approvals: an answer goes only to the question that was shown.

`match_answers` runs as a resume opens, and pairs what the caller sent with what the thread asks.
`Approvals` then follows the run. It hands each answer to the one task that asked, keeps closed
the breakpoints that nobody passed, and gives ids to the questions that are asked.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.types import Interrupt

from .._langgraph import interrupts, names
from .._langgraph.discovery import Start
from .._langgraph.interrupts import NO_ANSWER, InterruptCall
from .._langgraph.loop import Task
from ..errors import StaleAnswerError
from ..storage import answers
from ..storage.answers import StoredAnswer
from ..storage.backend import Transaction
from ..storage.codec import Codec
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..storage.writing import Batch, Change
from ..validation.report import Report, printable, quoted
from .corrections import Correction, corrected
from .questions import (
    Asked,
    GivenQuestions,
    Question,
    Stage,
    derived_id,
    load_thread,
    open_questions,
)
from .value_digest import value_digest

_ID = re.compile("[0-9a-f]{32}")
# What a form, a file or a copy and paste leaves around an id.
_PADDING = " \t\r\n\"'\u00a0\u200b\ufeff"
# So many digits of an id are not matched by chance.
_TELLING_DIGITS = 8

# Given the question that was shown and a call of `interrupt()`, says whether they are the same.
IsSameQuestion = Callable[[Asked, InterruptCall], bool]


def is_by_id(resume: Any) -> bool:
    """Whether a `Command`'s `resume` maps question ids to answers, by LangGraph's own rule."""
    if not isinstance(resume, dict) or not resume:
        return False
    return all(isinstance(key, str) and _ID.fullmatch(key) for key in resume)


def is_same_value(codec: Codec, first: Any, second: Any) -> bool:
    """Whether two questions, or two answers, are the same but for message ids."""
    return value_digest(codec, first).equals(value_digest(codec, second))


def is_stored_as(codec: Codec, shown: Any, asked: Any) -> bool:
    """Whether a node's question is the stored one, which a serializer may have simplified."""
    if is_same_value(codec, shown, asked):
        return True
    try:
        packed = codec.dumps(Interrupt(asked))
    except TypeError:  # It cannot be stored, so it is not the one that was.
        return False
    return is_same_value(codec, shown, codec.loads(packed.tag, packed.data).value)


@dataclass(frozen=True)
class Resume:
    """A call that goes on with a thread, and what the thread asks at that moment."""

    tx: Transaction
    store: Store
    start: Start
    thread: ThreadRow
    asked: list[Asked]
    report: Report
    given: GivenQuestions
    # Whether the call starts from a checkpoint that the thread has moved past.
    is_past: bool
    # Whether a repair has taken the thread's question away, and no other has been asked.
    is_unasked: bool

    @property
    def open(self) -> list[Asked]:
        return [one for one in self.asked if one.is_open]

    def refusal(self, cause: str) -> StaleAnswerError:
        """Return the error for an answer that is not applied."""
        questions = open_questions(self.tx, self.store, self.thread, self.asked)
        return stale_answer(self.report, questions, f"{cause}. Nothing was run or saved")


def stale_answer(report: Report, questions: list[Question], cause: str) -> StaleAnswerError:
    """Return the error for an answer that was not applied, with the questions that are open."""
    if questions:
        listed = ", ".join(f"{one.id} at {printable(one.node)}" for one in questions[:5])
        remedy = (
            f"It now waits for: {listed}. Show error.questions to the reviewer, and answer by id: "
            "Command(resume={id: value})."
        )
    else:
        remedy = (
            "It has no open question. Look at its state; if it is unfinished, "
            "graph.invoke(None, config) goes on."
        )
    message = f"The answer to thread {quoted(report.thread_id)} was not applied: {cause}. {remedy}"
    return StaleAnswerError(message, report, questions)


def not_asked_again(store: Store, thread_id: str, unapplied: Sequence[Asked]) -> StaleAnswerError:
    """Return the error that a run ends with when a node did not ask its question again."""

    def read(tx: Transaction) -> StaleAnswerError:
        thread, asked = load_thread(tx, store, thread_id)
        nodes = printable(", ".join(dict.fromkeys(one.node for one in unapplied)))
        cause = f"{nodes} ran again, and did not ask the question that was shown"
        return stale_answer(Report(thread_id), open_questions(tx, store, thread, asked), cause)

    return store.read(read)


def match_answers(resume: Resume) -> dict[str, Any]:
    """Return the new answers that a call brings, by the id of their question or breakpoint.

    Raises:
        StaleAnswerError: If an answer may have been meant for another question.
    """
    value = resume.start.resume_value
    known = {one.id for one in resume.asked}
    # An empty mapping names no question, so it goes on with the run and approves nothing.
    names_known_ids = isinstance(value, dict) and known.issuperset(value)
    if is_by_id(value) or names_known_ids:
        return _match_by_id(resume, value)
    if value is None:
        return _pass_breakpoints(resume, None)
    if isinstance(value, dict) and _is_meant_by_id(value, known):
        raise resume.refusal("it seems to go by id, but not every key is an id exactly as given")
    return _match_bare(resume, value)


def _is_meant_by_id(value: Mapping[Any, Any], known: Collection[str]) -> bool:
    """Whether a mapping names questions by ids that were padded, cut short or mixed with others.

    LangGraph would hand the node the whole mapping, and `{"<id> ": False}` reads as a yes.
    """
    keys = [str(key).strip(_PADDING).lower() for key in value]
    if all(_ID.fullmatch(key) for key in keys):
        return True
    starts = {question_id[:_TELLING_DIGITS] for question_id in known}
    return any(key[:_TELLING_DIGITS] in starts for key in keys)


def _match_by_id(resume: Resume, sent: Mapping[str, Any]) -> dict[str, Any]:
    asked = {one.id: one for one in resume.asked}
    new = {}
    for question_id, value in sent.items():
        question = asked.get(question_id)
        if question and question.is_open:
            new[question_id] = value
        elif resume.start.checks_ids_itself:
            continue
        elif question is None or question.is_finished:
            raise resume.refusal(f"question {printable(question_id)} is not open")
        elif not _is_retry(resume, question, value):
            raise resume.refusal(
                f"question {printable(question_id)} has another answer already, on which "
                f"{printable(question.node)} may have acted (to run its whole step again and be "
                "asked anew, call graph.invoke(None, graph.get_state(config).config))"
            )
    return new


def _is_retry(resume: Resume, question: Asked, value: Any) -> bool:
    if question.answer is None or question.is_breakpoint:
        return True
    return is_same_value(resume.store.codec, question.answer.answer, value)


def _match_bare(resume: Resume, value: Any) -> dict[str, Any]:
    waiting = [one for one in resume.open if not one.is_breakpoint]
    if not waiting:
        if resume.is_unasked:
            raise resume.refusal("a repair has withdrawn the question")
        if resume.is_past:
            return _match_in_the_past(resume, value)
        return _pass_breakpoints(resume, value)
    # A question that no run has returned cannot be the one that the sender means.
    shown = [one for one in waiting if one.has_risen and not one.follows_a_lost_reply]
    if len(shown) != 1:
        return {}  # LangGraph refuses a bare answer to several questions.
    _refuse_if_unseen(resume, shown)
    return {shown[0].id: value}


def _match_in_the_past(resume: Resume, value: Any) -> dict[str, Any]:
    """Match a bare answer to an earlier checkpoint, whose questions are all closed."""
    closed = [one for one in resume.asked if not one.is_breakpoint]
    if any(one.answer for one in closed):  # A second click from a page that kept the config.
        raise resume.refusal("the question at that checkpoint has been answered")
    return {closed[0].id: value} if len(closed) == 1 else {}


def _pass_breakpoints(resume: Resume, value: Any) -> dict[str, Any]:
    """Pass the breakpoints at which the thread was seen to pause."""
    if resume.is_past or resume.thread.status != "paused":
        return {}
    breakpoints = [one for one in resume.open if one.is_breakpoint]
    if len(breakpoints) == len(resume.open):
        _refuse_if_unseen(resume, breakpoints)
    return {one.id: value for one in breakpoints if not _is_unseen(resume, one)}


def _is_unseen(resume: Resume, question: Asked) -> bool:
    return question.is_new_from_repair and question.id not in resume.given


def _refuse_if_unseen(resume: Resume, questions: Sequence[Asked]) -> None:
    if any(_is_unseen(resume, one) for one in questions):
        raise resume.refusal("it names no question, and a repair has changed what is asked")


@dataclass
class Delivery:
    """An answer on its way to its question."""

    question: Asked
    answer: StoredAnswer
    # Whether this run's caller sent it. Otherwise it is left from a run that did not end.
    is_new: bool
    # Whether the task that asked is gone, and another of the same node is to take its place.
    has_moved: bool = False
    # The `interrupt()` that it was handed to.
    call: InterruptCall | None = None
    # For a breakpoint, which is no call.
    was_applied: bool = False
    # Whether its task, run again, asked something else or nothing.
    has_lost_its_question: bool = False

    @property
    def was_taken(self) -> bool:
        if self.call:
            return self.call.took_an_answer
        return self.was_applied


@dataclass
class Approvals:
    """The answers and breakpoints of one run and its subgraphs. Tasks call it from any thread.

    A run that is no resume, or whose answers are left to LangGraph, has an empty one.
    """

    # What the thread asked when the run began.
    asked: list[Asked] = field(default_factory=list)
    # By question id.
    deliveries: dict[str, Delivery] = field(default_factory=dict)
    # Whether this object delivers the answers, and not LangGraph.
    is_in_charge: bool = False
    # Whether breakpoints that were not passed stay closed. Time travel passes them all.
    guards_breakpoints: bool = False
    # Whether a node must ask the same question again to be given its answer.
    compares_questions: bool = False
    # Whether the last run failed or died.
    is_recovery: bool = False
    # The questions whose answers were withdrawn, because they were not asked again.
    unapplied: list[Asked] = field(default_factory=list)
    # What the caller's update has replaced in the state.
    corrections: list[Correction] = field(default_factory=list)
    # The id that each question of this run has been given, by the id that LangGraph made.
    _ids: dict[str, str] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self._asked_by = {one.task_id: one for one in self.asked if one.task_id}
        self._was_answered = bool(self.deliveries)
        self._due = {one.question.task_id: one for one in self.deliveries.values()}

    @property
    def answers_a_question(self) -> bool:
        """Whether the caller's answer goes to a question, and not to a breakpoint or nowhere."""
        return any(not one.question.is_breakpoint for one in self.deliveries.values())

    def still_waits(self) -> bool:
        """Whether the thread was paused, and every answer to it has been withdrawn again."""
        return self._was_answered and not self.deliveries and not self.is_recovery

    # Answers

    def follow_moved_tasks(self, ns: str, tasks: Mapping[str, str]) -> None:
        """Look for each answer's task under another id, as in a checkpoint of an old format.

        `tasks` are the paths of the tasks that are due in namespace `ns`, by id.
        """
        unasked = [path for task_id, path in tasks.items() if task_id not in self._asked_by]
        for delivery in self._due.values():
            question = delivery.question
            if question.checkpoint.row.ns != ns or question.task_id in (None, *tasks):
                continue
            if question.node == names.namespace_prefix(ns) and len(unasked) == 1:
                delivery.question = replace(question, node=unasked[0])  # It was stored unnamed.
            delivery.has_moved |= unasked.count(delivery.question.node) == 1

    def take_over_question(self, task_id: str, path: str) -> None:
        """Give a new task the place of the one at `path` whose question has been answered."""
        if task_id in self._asked_by:
            return
        with self._lock:
            moved = (one for one in self._due.values() if one.has_moved)
            delivery = next((one for one in moved if one.question.node == path), None)
            if delivery:
                del self._due[delivery.question.task_id]
                delivery.question = replace(delivery.question, task_id=task_id)
                delivery.has_moved = False
                self._asked_by[task_id] = delivery.question
                self._due[task_id] = delivery

    def offer(self, task: Task, is_same: IsSameQuestion | None) -> None:
        """Give a task that is about to run its stored answers, and the new one if there is one.

        `is_same` decides whether the task asks a question again. With None, any will do.
        """
        asked = self._asked_by.get(task.id)
        if asked is None:
            return
        delivery = self._due.get(task.id)
        earlier = list(asked.answers_to_its_task)
        if delivery and not delivery.is_new:
            earlier = [one for one in earlier if one.seq != delivery.answer.seq]
        # Answers that a repair or an older release stored have no record of their questions.
        unrecorded = len(interrupts.answers_of(task)) - len(earlier)
        answered = {}
        if unrecorded >= 0:
            for index, one in enumerate(earlier, start=unrecorded):
                answered[index] = replace(asked, value=one.question, asked_at=one.asked_at)
        if delivery or answered:
            interrupts.answer_calls(task, _TaskAnswerer(self, delivery, answered, is_same))

    def hand_over(self, delivery: Delivery, call: InterruptCall, is_its_question: bool) -> Any:
        """Return the answer of `delivery` if this call is to have it, and else `NO_ANSWER`."""
        # A subgraph that stored no question may have taken an earlier run's answer, and gone on.
        if not delivery.is_new and call.task_id != delivery.question.task_id:
            return NO_ANSWER
        if not is_its_question:
            delivery.has_lost_its_question = True
            return NO_ANSWER
        with self._lock:
            if delivery.was_taken or (delivery.call and delivery.call.task_id != call.task_id):
                return NO_ANSWER
            delivery.call = call
        return delivery.answer.answer

    def forms_of(self, question: Asked) -> Iterator[Asked]:
        """Yield a question as it was shown, and as the caller has corrected it."""
        yield question
        if self.corrections:
            yield replace(question, value=corrected(question.value, self.corrections))

    def task_stopped(self, task: Task, must_have_asked: bool) -> Change | None:
        """Note that a task has ended, and withdraw its answer if it did not take it.

        With `must_have_asked`, the task has a result that it should not have without its answer.
        """
        delivery = self._due.get(task.id)
        if delivery is None or delivery.was_taken:
            return None
        if delivery.has_lost_its_question or (must_have_asked and delivery.question.is_open):
            self.unapplied.append(delivery.question)
        elif not delivery.is_new and delivery.call is None:
            return None  # An earlier run may have acted on it, so it stands.
        return self._withdraw([delivery])

    def run_ended(self, was_refused: bool) -> Change | None:
        """Withdraw the caller's answers that nothing took, or all if the run was refused."""
        new = [one for one in self.deliveries.values() if one.is_new]
        return self._withdraw([one for one in new if was_refused or not one.was_taken])

    def _withdraw(self, deliveries: list[Delivery]) -> Change | None:
        if not deliveries:
            return None
        with self._lock:
            for delivery in deliveries:
                self.deliveries.pop(delivery.question.id, None)
                self._due.pop(delivery.question.task_id, None)
        seqs = [delivery.answer.seq for delivery in deliveries]
        return lambda batch: answers.withdraw(batch.tx, batch.thread.tk, seqs)

    # Breakpoints

    def breakpoint_at(self, ns: str, checkpoint_id: str) -> Asked | None:
        """Return the breakpoint at which a graph was paused at this checkpoint, if it was."""
        for one in self.asked:
            row = one.checkpoint.row
            if one.is_breakpoint and (row.ns, row.id) == (ns, checkpoint_id):
                return one
        return None

    def passes(self, breakpoint_: Asked) -> bool:
        """Whether the run may go past the breakpoint. If so, its answer counts as taken."""
        delivery = self.deliveries.get(breakpoint_.id)
        if delivery:
            delivery.was_applied = True
        return delivery is not None or not self.guards_breakpoints

    # Questions

    def give_ids(self, task: Task, questions: Sequence[Any], is_same: IsSameQuestion) -> None:
        """Set the id of each `Interrupt` that a task has raised, before anyone sees it."""
        for question in questions:
            made = getattr(question, "id", None)
            if made is None:
                continue
            if made not in self._ids and self._is_own(task, made):
                self._ids[made] = self._id_for(task, question, is_same)
            question.id = self._ids.get(made, made)

    def _is_own(self, task: Task, question_id: str) -> bool:
        counts = range(len(interrupts.answers_of(task)) + 1)
        return any(question_id == names.question_id(task.ns, count) for count in counts)

    def _id_for(self, task: Task, question: Any, is_same: IsSameQuestion) -> str:
        """A question that is asked again keeps its id. Any other gets one that is new."""
        earlier = self._asked_by.get(task.id)
        delivery = self._due.get(task.id)
        was_answered = delivery is not None and delivery.was_taken
        given = interrupts.answers_of(task)
        count = len(given)
        if earlier and earlier.stage is not Stage.CLOSED and not was_answered:
            if is_same(earlier, InterruptCall(question.value, task.id, count, given)):
                return earlier.id
            return derived_id("changed", earlier.id)
        if any(question.id == names.question_id(task.ns, before) for before in range(count)):
            # A parallel call may ask before its sibling is answered. Before LangGraph 1.2.20, all
            # the questions of one task have the same id.
            return derived_id("later", question.id, count)
        return str(question.id)

    def all_were_shown(self) -> Change | None:
        """Return the change which notes that the app has been given a repair's new questions."""
        ids = [one.id for one in self.asked if one.is_new_from_repair and not one.is_breakpoint]
        if not ids:
            return None

        def change(batch: Batch) -> None:
            answers.mark_seen(batch.tx, batch.thread.tk, ids)

        return change


@dataclass(frozen=True)
class _TaskAnswerer:
    """Pairs the calls of `interrupt()` in one task with the answers that were meant for them."""

    approvals: Approvals
    delivery: Delivery | None
    # The questions that the task's stored answers were given to, by the answer's position.
    answered: Mapping[int, Asked]
    is_same: IsSameQuestion | None

    def was_given_to(self, index: int, call: InterruptCall) -> bool:
        if index not in self.answered:
            return True
        return self._asks(self.answered[index], replace(call, index=index))

    def new_answer(self, call: InterruptCall) -> Any:
        if self.delivery is None:
            return NO_ANSWER
        is_its_question = self._asks(self.delivery.question, call)
        return self.approvals.hand_over(self.delivery, call, is_its_question)

    def _asks(self, question: Asked, call: InterruptCall) -> bool:
        if self.is_same is None:
            return True
        return any(self.is_same(form, call) for form in self.approvals.forms_of(question))
