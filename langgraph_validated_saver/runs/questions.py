"""The questions and breakpoints at which a thread waits.

They are read from the thread's checkpoints and writes, and not from a list of their own. So they
are right for any thread, whoever wrote it: a run, an edit, a repair, an import or release 0.1.

A question is an `Interrupt` among a task's writes. It rises through the tasks around it, so each
of those holds it too. The deepest holder is the one that asked.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import Enum, auto
from typing import Any

import xxhash
from cachetools import LRUCache
from pydantic_core import to_jsonable_python

from .._langgraph import names
from ..errors import ThreadNotFoundError
from ..storage import answers, reading, threads
from ..storage.answers import RepairedId, StoredAnswer
from ..storage.backend import Query, Row, Transaction
from ..storage.blobs import Slot
from ..storage.events import to_datetime
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.rows import CheckpointRow, Kind, WriteRow
from ..storage.store import Store
from ..storage.threads import ThreadRow
from ..validation.labels import LabelReader, Labels
from ..validation.record import record_in

_REMEMBERED_QUESTIONS = 100_000


@dataclass(frozen=True)
class Question:
    """A question or a breakpoint at which a thread waits.

    Answer it with `graph.invoke(Command(resume={question.id: value}), config)`.

    Attributes:
        thread_id: The thread that waits.
        id: Names this question alone. If a repair changes the question, it gets another id.
        node: The path of the node that asked. At a breakpoint, that of the node that runs next.
        value: What the node passed to `interrupt()`. None at a breakpoint.
        asked_at: When it was first asked.
        graph: The name of the thread's graph, if that is known.
        metadata: The `metadata` of the thread's config.
        is_breakpoint: Whether it is a breakpoint, which any answer passes.
        response_schema: The JSON schema that an answer must fit, if the node gave one.
    """

    thread_id: str
    id: str
    node: str
    value: Any
    asked_at: datetime
    graph: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    is_breakpoint: bool = False
    response_schema: dict[str, Any] | None = None
    # Its place in a listing, for `after=`.
    cursor: str = field(default="", repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the question as plain JSON data."""
        return as_json(self)


def as_json(result: Any) -> dict[str, Any]:
    """Return the fields of a dataclass as plain JSON data, whatever values it holds."""
    values = {one.name: getattr(result, one.name) for one in fields(result)}
    plain: dict[str, Any] = to_jsonable_python(
        values, bytes_mode="base64", inf_nan_mode="strings", fallback=repr
    )
    return plain


class Stage(Enum):
    """How far a question has got."""

    OPEN = auto()
    # It has an answer, which its task may not have stored. It is handed over again on a resume.
    ANSWER_GIVEN = auto()
    # Its task has the answer, or has moved on without one.
    CLOSED = auto()


@dataclass(frozen=True)
class Asked:
    """A question or a breakpoint of the step that is under way, open or not."""

    id: str
    node: str
    value: Any
    response_schema: dict[str, Any] | None
    asked_at: int
    # The checkpoint at which it waits, and the task that asked. A breakpoint has no task.
    checkpoint: Stored
    task_id: str | None
    stage: Stage
    answer: StoredAnswer | None
    # All that its task has been answered in this step, oldest first.
    answers_to_its_task: Sequence[StoredAnswer]
    # Whether a task of the root graph holds it. Otherwise no run has returned it.
    has_risen: bool
    # Whether that task, or the whole step, is done, so that an answer has nothing to retry.
    is_finished: bool
    # Whether a repair made it, and no run has returned it since.
    is_new_from_repair: bool
    # Whether it was asked by a run that took a bare answer and then did not end well.
    follows_a_lost_reply: bool

    @property
    def is_breakpoint(self) -> bool:
        return self.task_id is None

    @property
    def is_open(self) -> bool:
        return self.stage is Stage.OPEN

    def as_question(self, thread: ThreadRow, labels: Labels) -> Question:
        return Question(
            thread_id=thread.thread_id,
            id=self.id,
            node=self.node,
            value=self.value,
            asked_at=to_datetime(self.asked_at),
            graph=labels.graph,
            metadata=labels.metadata,
            is_breakpoint=self.is_breakpoint,
            response_schema=self.response_schema,
            cursor=f"{thread.updated_at}-{thread.tk.hex()}/{self.id}",
        )


class GivenQuestions:
    """The new questions that one saver object has handed to its app, from `rerun`."""

    def __init__(self) -> None:
        self._ids: LRUCache[str, None] = LRUCache(_REMEMBERED_QUESTIONS)
        self._lock = threading.Lock()

    def add(self, ids: Iterable[str]) -> None:
        with self._lock:
            self._ids.update(dict.fromkeys(ids))

    def __contains__(self, question_id: str) -> bool:
        return question_id in self._ids


def open_questions(
    tx: Transaction, store: Store, thread: ThreadRow, asked: Iterable[Asked]
) -> list[Question]:
    """Return those of `asked` that are open, as users see them."""
    labels = LabelReader(tx, store).of(thread)
    return [one.as_question(thread, labels) for one in asked if one.is_open]


def derived_id(*parts: object) -> str:
    """Make an id in the form that LangGraph takes for a question's."""
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def breakpoint_id(checkpoint: CheckpointRow) -> str:
    """Return the id of the breakpoint at a checkpoint, unless a repair has kept an older one."""
    return derived_id("breakpoint", checkpoint.ns, checkpoint.id)


def load(tx: Transaction, store: Store, thread: ThreadRow, root: Stored) -> list[Asked]:
    """Return what is asked at one checkpoint of the root graph and in its subgraphs."""
    return _load_many(tx, store, [(thread, root)])[0]


def load_thread(tx: Transaction, store: Store, thread_id: str) -> tuple[ThreadRow, list[Asked]]:
    """Return a thread's row, and what is asked at its latest checkpoint."""
    thread = threads.find(tx, thread_key(thread_id))
    if thread is None:
        raise ThreadNotFoundError(thread_id)
    return thread, load_latest(tx, store, [thread])[0]


def load_latest(tx: Transaction, store: Store, rows: Sequence[ThreadRow]) -> list[list[Asked]]:
    """Return what is asked at the latest checkpoint of each of these threads."""
    query = f"{reading.CHECKPOINTS} WHERE tk = ? AND ns = 0 AND id = ?"
    results = tx.together([(query, (thread.tk, thread.head or "")) for thread in rows])
    found = [(thread, result[0]) for thread, result in zip(rows, results, strict=True) if result]
    heads = [(thread.thread_id, CheckpointRow.read(store.codec, row)) for thread, row in found]
    with_head = [thread for thread, _ in found]
    pairs = list(zip(with_head, reading.with_writes(tx, store, heads), strict=True))
    asked = dict(zip((one.tk for one in with_head), _load_many(tx, store, pairs), strict=True))
    return [asked.get(thread.tk, []) for thread in rows]


def _load_many(
    tx: Transaction, store: Store, roots: Sequence[tuple[ThreadRow, Stored]]
) -> list[list[Asked]]:
    """Do `load` for many threads, in a few round trips. Their state is not read."""
    queries: list[Query] = []
    for thread, root in roots:
        queries.append(_subgraphs_query(thread.tk, root.row.id))
        queries.append(answers.recent_query(thread.tk, root.row.seq))
        queries.append(answers.repaired_ids_query(thread.tk))
    results = tx.together(queries)

    subgraphs = _subgraphs(tx, store, roots, results[0::3])

    steps = []
    for (thread, root), given, ids in zip(roots, results[1::3], results[2::3], strict=True):
        checkpoints = [root, *subgraphs[thread.thread_id]]
        stored_answers = [answers.read(store.codec, row) for row in given]
        steps.append(_Step(thread, checkpoints, stored_answers, [RepairedId(*row) for row in ids]))
    every_checkpoint = [checkpoint for step in steps for checkpoint in step.checkpoints]
    reading.fetch_blobs(tx, every_checkpoint, _slots_needed)
    return [list(step.asked()) for step in steps]


def with_subgraphs(tx: Transaction, store: Store, thread: ThreadRow, root: Stored) -> list[Stored]:
    """Return a root checkpoint, and the latest of each subgraph under it, with their questions."""
    rows = tx.rows(*_subgraphs_query(thread.tk, root.row.id))
    inner = _subgraphs(tx, store, [(thread, root)], [rows])[thread.thread_id]
    reading.fetch_blobs(tx, inner, _slots_needed)
    return [root, *inner]


def _subgraphs(
    tx: Transaction,
    store: Store,
    roots: Sequence[tuple[ThreadRow, Stored]],
    results: Sequence[list[Row]],
) -> dict[str, list[Stored]]:
    """Return by thread id those checkpoints of `_subgraphs_query` that are under its root."""
    found = []
    for (thread, root), rows in zip(roots, results, strict=True):
        for row in (CheckpointRow.read(store.codec, columns) for columns in rows):
            metadata = store.codec.loads(*row.skeleton)[1]
            if metadata.get("parents", {}).get("") == root.row.id:
                found.append((thread.thread_id, row))
    subgraphs: dict[str, list[Stored]] = defaultdict(list)
    for stored in reading.with_writes(tx, store, found):
        subgraphs[stored.thread_id].append(stored)
    return subgraphs


def _subgraphs_query(tk: bytes, root_id: str) -> Query:
    """The latest checkpoint of each subgraph that has run since a root checkpoint."""
    latest = "SELECT max(id) FROM vs_checkpoints o WHERE o.tk = ? AND o.ns = vs_checkpoints.ns"
    condition = f"tk = ? AND ns <> 0 AND id > ? AND id = ({latest})"
    return f"{reading.CHECKPOINTS} WHERE {condition}", (tk, root_id, tk)


def _slots_needed(checkpoint: Stored) -> Iterator[Slot]:
    for row in checkpoint.writes:
        yield from (slot for key, slot in row.slots if key in (names.INTERRUPT, names.RESUME))
    if not _tasks_of(checkpoint):  # It may stand at a breakpoint.
        yield from _trigger_slots(checkpoint).values()


def _trigger_slots(checkpoint: Stored) -> dict[str, Slot]:
    slots = checkpoint.row.slots
    return {key: slot for key, slot in slots.items() if names.is_trigger(key) or key == names.SENDS}


@dataclass(frozen=True)
class _TaskWrites:
    """All that one task has written at one checkpoint, oldest first."""

    checkpoint: Stored
    rows: list[WriteRow]

    @property
    def id(self) -> str:
        return self.rows[0].task_id

    @property
    def depth(self) -> tuple[int, int]:
        """Sorts a subgraph's task after the task around it, and a call after its caller."""
        return len(self.checkpoint.row.ns), len(self.rows[-1].task_path)

    @property
    def node(self) -> str:
        row = self.rows[-1]
        if row.node:
            return row.node
        # A row from another saver has no name.
        prefix = names.namespace_prefix(self.checkpoint.row.ns)
        return prefix + (names.node_of_task_path(row.task_path) or "")

    @property
    def is_finished(self) -> bool:
        return names.has_finished(key for row in self.rows for key, _ in row.slots)

    def written(self, channel: str) -> list[tuple[WriteRow, Any]]:
        """Return the task's writes to a channel, oldest first."""
        value = self.checkpoint.blobs.value
        return [
            (row, value(slot)) for row in self.rows for key, slot in row.slots if key == channel
        ]

    def has_answer_since(self, asked: WriteRow) -> bool:
        """Whether the task has stored one more answer than it had when it wrote `asked`."""
        counts = [(row.seq, len(given)) for row, given in self.written(names.RESUME)]
        then = max((count for seq, count in counts if seq <= asked.seq), default=0)
        # Another saver keeps no order of a task's writes, so a failure may follow any answer.
        if any(key == names.ERROR for key, _ in asked.slots):
            then = 0
        return any(count > then for _, count in counts)


def _tasks_of(checkpoint: Stored) -> list[_TaskWrites]:
    by_task: dict[str, list[WriteRow]] = defaultdict(list)
    for row in sorted(checkpoint.writes, key=lambda row: row.seq):
        if row.kind <= Kind.OUTPUT and row.task_id != names.INPUT_TASK:
            by_task[row.task_id].append(row)
    return [_TaskWrites(checkpoint, rows) for rows in by_task.values()]


def _questions_in(written: Any) -> list[Any]:
    return [one for one in names.questions([(names.INTERRUPT, written)]) if hasattr(one, "id")]


class _Step:
    """One checkpoint of the root graph, with the latest of each subgraph that runs under it."""

    def __init__(
        self,
        thread: ThreadRow,
        checkpoints: list[Stored],
        stored_answers: list[StoredAnswer],
        repaired: list[RepairedId],
    ) -> None:
        self.checkpoints = checkpoints
        self._thread = thread
        self._root = checkpoints[0]
        self._is_past = self._root.row.id != thread.head
        self._tasks = [task for checkpoint in checkpoints for task in _tasks_of(checkpoint)]
        self._finished = {task.id for task in self._tasks if task.is_finished}
        self._last_answer = stored_answers[-1] if stored_answers else None
        here = [one for one in stored_answers if one.seq > self._root.row.seq]
        self._answers = {answer.question_id: answer for answer in here}
        self._answers_by_task: dict[str | None, list[StoredAnswer]] = defaultdict(list)
        for answer in here:
            self._answers_by_task[answer.task_id].append(answer)
        self._kept_ids = {one.id: one.kept_id for one in repaired if one.kept_id}
        self._new_ids = {one.id for one in repaired if not one.kept_id}

    def asked(self) -> Iterator[Asked]:
        holders: dict[str, list[_TaskWrites]] = defaultdict(list)
        for task in self._tasks:
            for _, written in task.written(names.INTERRUPT)[-1:]:
                for question in _questions_in(written):
                    holders[question.id].append(task)
        for question_id, tasks in holders.items():
            yield self._question(question_id, tasks)
        for checkpoint in self.checkpoints:
            if self._is_at_breakpoint(checkpoint):
                yield self._breakpoint(checkpoint)

    def _question(self, question_id: str, holders: list[_TaskWrites]) -> Asked:
        asker = max(holders, key=lambda task: task.depth)
        askings = [
            (row, question)
            for row, written in asker.written(names.INTERRUPT)
            for question in _questions_in(written)
            if question.id == question_id
        ]
        first_row = askings[0][0]
        last_row, question = askings[-1]
        answer = self._answers.get(question_id)
        outermost = min(holders, key=lambda task: task.depth)
        # An older LangGraph asks a task's next question under the id of the one it has answered.
        if asker.has_answer_since(first_row) and answer and answer.seq < last_row.seq:
            answer = None

        if self._is_under_finished(asker) or asker.has_answer_since(last_row):
            stage = Stage.CLOSED
        elif answer:
            stage = Stage.ANSWER_GIVEN if answer.task_id == asker.id else Stage.CLOSED
        elif self._subgraph_moved_on(asker, last_row):
            stage = Stage.CLOSED
        else:
            stage = Stage.OPEN

        return Asked(
            id=question_id,
            node=asker.node,
            value=question.value,
            response_schema=getattr(question, "response_schema", None),
            asked_at=first_row.created_at,
            checkpoint=asker.checkpoint,
            task_id=asker.id,
            stage=stage,
            answer=answer,
            answers_to_its_task=self._answers_by_task[asker.id],
            has_risen=outermost.checkpoint is self._root,
            is_finished=self._is_under_finished(outermost) or (self._is_past and bool(answer)),
            is_new_from_repair=question_id in self._new_ids,
            follows_a_lost_reply=self._follows_a_lost_reply(first_row.seq),
        )

    def _follows_a_lost_reply(self, seq: int) -> bool:
        last = self._last_answer
        if last is None or last.is_by_id or last.task_id is None:
            return False
        return last.seq < seq and self._thread.status in ("failed", "abandoned")

    def _is_under_finished(self, task: _TaskWrites) -> bool:
        return task.id in self._finished or self._has_ended(task.checkpoint)

    def _has_ended(self, checkpoint: Stored) -> bool:
        """Whether the task that a subgraph ran in has finished."""
        return not self._finished.isdisjoint(_tasks_around(checkpoint))

    def _subgraph_moved_on(self, task: _TaskWrites, asked: WriteRow) -> bool:
        """Whether a subgraph of the task has made a step since the task showed its question.

        The subgraph's own task then no longer holds it, and the one around has not been told.
        """
        for checkpoint in self.checkpoints:
            row = checkpoint.row
            is_later_step = row.seq > asked.seq and row.origin in ("step", "leap")
            if is_later_step and row.record and task.id in _tasks_around(checkpoint):
                return True
        return False

    def _is_at_breakpoint(self, checkpoint: Stored) -> bool:
        if self._has_begun(checkpoint) or self._has_ended(checkpoint):
            return False
        is_root = checkpoint is self._root
        if is_root and self._thread.status == "done" and not self._is_past:
            return False
        record = record_in(checkpoint.row.record)
        if record and record.breakpoints is not None:
            return any(record.breakpoints)
        # Another saver does not record why a run stopped. With no question, it was a breakpoint.
        is_paused = self._thread.status == "paused" and not self._is_past
        return is_root and is_paused and checkpoint.row.origin == "step"

    def _has_begun(self, checkpoint: Stored) -> bool:
        """Whether a task of the checkpoint has written something or started a subgraph."""
        if any(task.checkpoint is checkpoint for task in self._tasks):
            return True
        ns = checkpoint.row.ns
        inner = (other for other in self.checkpoints if other is not checkpoint)
        return any(one.skeleton[1]["parents"].get(ns) == checkpoint.row.id for one in inner)

    def _breakpoint(self, checkpoint: Stored) -> Asked:
        own_id = breakpoint_id(checkpoint.row)
        shown_id = self._kept_ids.get(own_id, own_id)
        answer = self._answers.get(shown_id)
        return Asked(
            id=shown_id,
            node=_next_node(checkpoint),
            value=None,
            response_schema=None,
            asked_at=self._thread.updated_at,
            checkpoint=checkpoint,
            task_id=None,
            stage=Stage.ANSWER_GIVEN if answer else Stage.OPEN,
            answer=answer,
            answers_to_its_task=(),
            has_risen=True,
            is_finished=self._is_past and bool(answer),
            is_new_from_repair=shown_id in self._new_ids,
            follows_a_lost_reply=False,
        )


def _tasks_around(checkpoint: Stored) -> set[str]:
    return {task_id for _, task_id in names.namespace_steps(checkpoint.row.ns)}


def _next_node(checkpoint: Stored) -> str:
    """Return the path of the node that a breakpoint stands before."""
    triggers = {key: checkpoint.blobs.value(s) for key, s in _trigger_slots(checkpoint).items()}
    waiting = list(names.waiting_nodes(triggers))
    record = record_in(checkpoint.row.record)
    before = record.breakpoints[0] if record and record.breakpoints else []
    candidates = [*(node for node in waiting if node in before), *waiting, ""]
    return (names.namespace_prefix(checkpoint.row.ns) + candidates[0]).rstrip("/")
