"""Listing the questions at which threads wait, and the answers that a thread was given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from ..errors import ThreadNotFoundError, UsageError
from ..runs import questions
from ..runs.importing import takeover
from ..runs.lease import is_held
from ..runs.questions import Asked, Question, as_json
from ..runs.session import settle
from ..storage import answers, threads
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.frames import Damaged
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.store import Store
from ..storage.threads import Selection, Status, ThreadRow
from ..validation.labels import LabelFilter, LabelReader
from .listing import check_limit, check_waiting_at

_THREADS_PER_PAGE = 200
# One task can fail or run on while another asks.
_UNFINISHED: tuple[Status, ...] = ("paused", "failed", "abandoned", "running")


@dataclass(frozen=True)
class Answer:
    """An answer that a thread took, or the passing of a breakpoint.

    Attributes:
        id: The id of the question.
        node: The path of the node that asked, or that the breakpoint stood before.
        question: What the node passed to `interrupt()`. None at a breakpoint.
        answer: The value that was sent.
        at: When it was sent.
        version: The `version=` of the saver that took it.
        metadata: The metadata of the call that sent it, which is the place to say who answered.
        is_breakpoint: Whether it passed a breakpoint.
    """

    id: str
    node: str
    question: Any
    answer: Any
    at: datetime
    version: str | None
    metadata: dict[str, Any]
    is_breakpoint: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the answer as plain JSON data."""
        return as_json(self)


def list_answers(store: Store, thread_id: str) -> list[Answer]:
    """Return a thread's answers, oldest first."""

    def read(tx: Transaction) -> list[answers.StoredAnswer]:
        rows = tx.rows(*answers.all_query(thread_key(thread_id)))
        return [answers.read(store.codec, row) for row in rows]

    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        stored = store.read(read)
    return [
        Answer(
            id=one.question_id,
            node=one.node,
            question=one.question,
            answer=one.answer,
            at=to_datetime(one.at),
            version=one.version,
            metadata=dict(one.metadata),
            is_breakpoint=one.task_id is None,
        )
        for one in stored
    ]


class _Position(NamedTuple):
    """A question's place in a listing."""

    updated_at: int
    tk: bytes
    question_id: str


def _position(after: Question | str | None) -> _Position | None:
    if after is None:
        return None
    try:
        thread, question_id = (after if isinstance(after, str) else after.cursor).split("/", 1)
        updated_at, tk = thread.split("-")
        return _Position(min(int(updated_at), 2**62), bytes.fromhex(tk), question_id)
    except (ValueError, AttributeError):
        raise UsageError(
            "after= takes the last question of the previous page, or its .cursor."
        ) from None


class QuestionListing:
    """Open questions: those of the most recently updated thread first, and then by id."""

    def __init__(
        self, store: Store, wanted: LabelFilter, waiting_at: Any, after: Question | str | None
    ) -> None:
        check_waiting_at(waiting_at)
        self._store = store
        self._wanted = wanted
        self._waiting_at = waiting_at
        self._after = _position(after)

    def first(self, thread_id: str | None, limit: Any) -> list[Question]:
        """Return up to `limit` questions of one thread, or with None of all."""
        check_limit(limit)
        with reporting_damage(self._store, thread_id or ""):
            if thread_id is None:
                return list(islice(self._of_all_threads(limit), limit))
            settle(self._store, thread_id)
            read = partial(self._of_one_thread, thread_id=thread_id)
            return takeover.read(self._store, thread_id, read)[:limit]

    def _of_one_thread(self, tx: Transaction, thread_id: str) -> list[Question]:
        try:
            thread, asked = questions.load_thread(tx, self._store, thread_id)
        except ThreadNotFoundError:
            return []
        return self._shown(LabelReader(tx, self._store), thread, asked)

    def _of_all_threads(self, limit: int | None) -> Iterator[Question]:
        after = None
        if self._after:  # That thread may have more questions, so begin just before it.
            after = self._after.updated_at, self._after.tk + b"\0"
        size = min((limit or _THREADS_PER_PAGE) + 1, _THREADS_PER_PAGE)
        while True:
            # A @task's question has a deeper path than the node at which its thread waits.
            node = self._waiting_at.partition("/")[0] if self._waiting_at else None
            selection = Selection(_UNFINISHED, node, after=after, graph=self._wanted.graph)
            rows, found = self._store.read(partial(self._page, selection=selection, size=size))
            yield from found
            if len(rows) < size:
                return
            after = rows[-1].updated_at, rows[-1].tk
            size = _THREADS_PER_PAGE

    def _page(
        self, tx: Transaction, selection: Selection, size: int
    ) -> tuple[list[ThreadRow], list[Question]]:
        rows = threads.page(tx, selection, size, is_held)
        labels = LabelReader(tx, self._store)
        wanted = [row for row in rows if self._wanted.matches(labels.of(row))]
        found = []
        for thread, asked in zip(wanted, self._load(tx, wanted), strict=True):
            found += self._shown(labels, thread, asked)
        return rows, found

    def _load(self, tx: Transaction, rows: list[ThreadRow]) -> list[list[Asked]]:
        """One damaged thread must not empty the inbox. `verify` and its own resume report it."""
        try:
            return questions.load_latest(tx, self._store, rows)
        except Damaged:
            if len(rows) == 1:
                return [[]]
        return [self._load(tx, [row])[0] for row in rows]

    def _shown(self, reader: LabelReader, thread: ThreadRow, asked: list[Asked]) -> list[Question]:
        labels = reader.of(thread)
        if not self._wanted.matches(labels):
            return []
        listed = sorted(filter(self._is_listed, asked), key=lambda one: one.id)
        if self._after and self._after.tk == thread.tk:
            listed = [one for one in listed if one.id > self._after.question_id]
        return [one.as_question(thread, labels) for one in listed]

    def _is_listed(self, question: Asked) -> bool:
        if self._waiting_at is None:
            return question.is_open
        return question.is_open and f"{question.node}/".startswith(f"{self._waiting_at}/")
