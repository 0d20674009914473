"""The answers that a thread's questions were given, and the ids that a repair gave to them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ormsgpack

from .backend import Query, Row, Transaction, marks
from .codec import Codec
from .frames import Damaged, frame, unframe, unpack
from .keys import from_column, to_column
from .packing import pack
from .schema import target
from .threads import ThreadRow

_ANSWERS = "SELECT seq, body FROM vs_answers WHERE tk = ?"


@dataclass(frozen=True)
class StoredAnswer:
    """An answer to a question, or the passing of a breakpoint."""

    question_id: str
    node: str
    # The task that asked. None at a breakpoint.
    task_id: str | None
    question: Any
    answer: Any
    # Whether its sender named the question.
    is_by_id: bool
    asked_at: int
    at: int
    version: str | None
    metadata: Mapping[str, Any]
    seq: int = 0


def add(
    tx: Transaction, codec: Codec, thread: ThreadRow, checkpoint_id: str, answer: StoredAnswer
) -> int:
    """Store an answer that was given at this checkpoint of the root graph. Returns its `seq`."""
    values = [
        pack(codec, "the question", answer.question),
        pack(codec, "the answer", answer.answer),
        codec.dumps(dict(answer.metadata), big_ints=True),
    ]
    fields = [
        to_column(answer.question_id),
        to_column(answer.node),
        answer.task_id,
        answer.is_by_id,
        answer.asked_at,
        answer.at,
        answer.version,
        [(value.tag, value.data) for value in values],
    ]
    seq = thread.next_seq()
    body = frame(codec, ormsgpack.packb(fields), b"")
    tx.insert(target("vs_answers"), [(thread.tk, seq, checkpoint_id, body)])
    return seq


def withdraw(tx: Transaction, tk: bytes, seqs: Collection[int]) -> None:
    """Delete answers that their questions did not take."""
    for seq in seqs:
        tx.run("DELETE FROM vs_answers WHERE tk = ? AND seq = ?", (tk, seq))


def all_query(tk: bytes) -> Query:
    """The query for all of a thread's answers, oldest first."""
    return f"{_ANSWERS} ORDER BY seq", (tk,)


def recent_query(tk: bytes, after_seq: int) -> Query:
    """The query for a thread's last answer, and for all that came after `after_seq`."""
    last = "SELECT max(seq) FROM vs_answers WHERE tk = ? AND seq <= ?"
    return f"{_ANSWERS} AND seq >= coalesce(({last}), 0) ORDER BY seq", (tk, tk, after_seq)


def read(codec: Codec, row: Row) -> StoredAnswer:
    """Decode a row of one of the queries above."""
    seq, body = row
    fields = unpack(unframe(codec, body, b""))
    try:
        question_id, node, task_id, is_by_id, asked_at, at, version, values = fields
    except (TypeError, ValueError) as error:
        raise Damaged("an answer has the wrong shape") from error
    question, answer, metadata = (codec.loads(tag, data) for tag, data in values)
    return StoredAnswer(
        question_id=from_column(question_id),
        node=from_column(node),
        task_id=task_id,
        question=question,
        answer=answer,
        is_by_id=is_by_id,
        asked_at=asked_at,
        at=at,
        version=version,
        metadata=metadata,
        seq=seq,
    )


class RepairedId(NamedTuple):
    """What a repair made of the id of a question or a breakpoint."""

    id: str
    # The id from before the repair, where that stays. None if the question is new, and so
    # nobody has seen it yet.
    kept_id: str | None


def repaired_ids_query(tk: bytes) -> Query:
    """The query for a thread's `RepairedId`s."""
    return "SELECT id, kept_id FROM vs_repaired_ids WHERE tk = ?", (tk,)


def replace_repaired_ids(tx: Transaction, thread: ThreadRow, ids: Iterable[RepairedId]) -> None:
    """Store the ids of the latest repair, in place of those of earlier ones."""
    tx.run("DELETE FROM vs_repaired_ids WHERE tk = ?", (thread.tk,))
    rows = [(thread.tk, thread.next_seq(), one.id, one.kept_id) for one in ids]
    tx.insert(target("vs_repaired_ids"), rows)


def mark_seen(tx: Transaction, tk: bytes, ids: list[str]) -> None:
    """Note that the app has been given these new questions."""
    sql = f"DELETE FROM vs_repaired_ids WHERE tk = ? AND kept_id IS NULL AND id IN {marks(ids)}"
    if ids:
        tx.run(sql, (tk, *ids))
