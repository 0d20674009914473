"""What a repair does to the ids of a thread's questions and breakpoints.

A repair builds a new branch, so each question on it has a new id. Where nothing that matters to
the approver has changed, the old id is put back, and an answer that is on its way still applies.
Every other question is marked as new: nobody has seen it, so no bare answer can be meant for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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
from .approvals import is_same_value
from .questions import Asked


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
    unmatched = [one for one in before if one.is_open]
    shown: dict[str, str] = {}
    stored = []
    for new in questions.load_latest(tx, store, [thread])[0]:
        if not new.is_open:
            continue
        alike = (old for old in unmatched if _is_alike(batch, old, new) and may_keep(old, new))
        old = next(alike, None)
        shown[new.id] = old.id if old else new.id
        if old:
            unmatched.remove(old)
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


def _is_alike(batch: Batch, old: Asked, new: Asked) -> bool:
    if (old.node, old.is_breakpoint) != (new.node, new.is_breakpoint):
        return False
    if old.response_schema != new.response_schema:
        return False
    return is_same_value(batch.store.codec, old.value, new.value)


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
