"""What a repair does to the ids of a thread's questions and breakpoints.

A repair builds a new branch, so each question on it has a new id. Where nothing that matters to
the approver has changed, the old id is put back, and an answer that is on its way still applies.
Every other question is marked as new: nobody has seen it, so no bare answer can be meant for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from typing import Any

from .._langgraph import names
from ..storage import answers, reading, threads
from ..storage.answers import RepairedId
from ..storage.packing import NewWrites, pack_writes
from ..storage.reading import Stored
from ..storage.rows import pending
from ..storage.writing import Batch
from . import questions
from .questions import Asked
from .value_digest import value_digest


def settle_ids(
    batch: Batch, before: Sequence[Asked], may_keep: Callable[[Asked, Asked], bool]
) -> dict[str, str]:
    """Give their ids to the questions of a repair's branch, in the commit that publishes it.

    Args:
        batch: Holds the thread, with the new branch as its head.
        before: What the thread asked before the repair.
        may_keep: Given an old and a new question of one node with one value, says whether all
            else that the approver saw, and all that later nodes read, is the same too.

    Returns:
        The id that users will see for each open question, by the id that the repair's run gave.
    """
    tx, store, thread = batch.tx, batch.store, batch.thread
    batch.flush()
    threads.save(tx, thread)
    answers.replace_repaired_ids(tx, thread, [])
    unmatched: dict[Hashable, list[Asked]] = defaultdict(list)
    for one in before:
        if one.is_open:
            unmatched[_what_is_asked(batch, one)].append(one)
    shown: dict[str, str] = {}
    stored = []
    for new in questions.load_latest(tx, store, [thread])[0]:
        if not new.is_open:
            continue
        alike = unmatched[_what_is_asked(batch, new)]
        same_form = (old for old in alike if old.response_schema == new.response_schema)
        old = next((old for old in same_form if may_keep(old, new)), None)
        shown[new.id] = old.id if old else new.id
        if old:
            alike.remove(old)
        if old is None or old.is_new_from_repair:
            stored.append(RepairedId(shown[new.id], None))
        if old and new.is_breakpoint:
            stored.append(RepairedId(new.id, old.id))
    answers.replace_repaired_ids(tx, thread, stored)
    kept = {new_id: old_id for new_id, old_id in shown.items() if new_id != old_id}
    if kept:
        root = reading.fetch(tx, store, thread.thread_id)
        for checkpoint in questions.with_subgraphs(tx, store, thread, root) if root else ():
            _rewrite_ids(batch, checkpoint, kept)
    return shown


def _what_is_asked(batch: Batch, question: Asked) -> Hashable:
    """Equal for two questions of one node with one value."""
    digest = value_digest(batch.store.codec, question.value).digest
    return question.node, question.is_breakpoint, digest or object()


def _rewrite_ids(batch: Batch, checkpoint: Stored, ids: dict[str, str]) -> None:
    """Write each task's questions again under these ids, so that `get_state` shows them too."""
    for row, channel, slot in pending(checkpoint.writes):
        if channel != names.INTERRUPT:
            continue
        asked = names.questions([(channel, checkpoint.blobs.value(slot))])
        if any(question.id in ids for question in asked):
            new = NewWrites(
                ns=checkpoint.row.ns,
                checkpoint_id=checkpoint.row.id,
                task_id=row.task_id,
                task_path=row.task_path,
                values=pack_writes(batch.store.codec, [(channel, with_ids(asked, ids))]),
                node=row.node,
                root_id=row.root_id,
                note=row.note,
            )
            batch.put_writes(new)


def with_ids(asked: Iterable[Any], ids: dict[str, str]) -> list[Any]:
    """Return copies of these `Interrupt`s, each under the id that `ids` gives it."""
    copies = [copy(question) for question in asked]
    for question in copies:
        question.id = ids.get(question.id, question.id)
    return copies
