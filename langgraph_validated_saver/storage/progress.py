"""What an unfinished task has saved. Each save replaces the last, so the space stays the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import ormsgpack

from ..errors import StorageError
from .backend import Transaction, marks
from .codec import Codec, Packed
from .frames import frame, unframe, unpack
from .keys import text_key
from .schema import target


class Label(NamedTuple):
    """Whose progress it is and how far it has got. A listing reads this and not the value."""

    node: str
    done: float | None
    total: float | None
    saved_at: int
    # The root graph's checkpoint under which the task runs.
    root_id: str
    # For a `Send`'s task, its argument in brief, as JSON text.
    input: str | None = None


def save(
    tx: Transaction, codec: Codec, tk: bytes, task_ns: str, label: Label, value: Packed
) -> None:
    """Store the progress of the task with this namespace, in place of its last."""
    framed = [frame(codec, ormsgpack.packb(tuple(part)), b"") for part in (label, value[:2])]
    replace = "ON CONFLICT (tk, task) DO UPDATE SET label = excluded.label, body = excluded.body"
    tx.insert(target("vs_progress"), [(tk, text_key(task_ns), *framed)], replace)


def load(tx: Transaction, codec: Codec, tk: bytes, task_ns: str) -> tuple[Label, Packed] | None:
    """What the task with this namespace last saved, if anything."""
    sql = "SELECT label, body FROM vs_progress WHERE tk = ? AND task = ?"
    if not (rows := tx.rows(sql, (tk, text_key(task_ns)))):
        return None
    label, (tag, data) = (unpack(unframe(codec, column, b"")) for column in rows[0])
    return Label(*label), Packed(tag, data, ())


def labels(tx: Transaction, codec: Codec, keys: Sequence[bytes]) -> dict[bytes, list[Label]]:
    """The labels of these threads' progress, by thread key."""
    found: dict[bytes, list[Label]] = defaultdict(list)
    if keys:
        for tk, label in tx.rows(
            f"SELECT tk, label FROM vs_progress WHERE tk IN {marks(keys)}", keys
        ):
            with suppress(StorageError):  # Threads can be listed without the encryption key.
                found[tk].append(Label(*unpack(unframe(codec, label, b""))))
    return found


def clear(tx: Transaction, tk: bytes, task_ns: str | None = None) -> None:
    """Drop one task's progress, or all of the thread's."""
    if task_ns is None:
        tx.run("DELETE FROM vs_progress WHERE tk = ?", (tk,))
    else:
        tx.run("DELETE FROM vs_progress WHERE tk = ? AND task = ?", (tk, text_key(task_ns)))


def keep_only(tx: Transaction, codec: Codec, tk: bytes, root_id: str) -> None:
    """Drop the progress of every task that does not run under this checkpoint."""
    for task, label in tx.rows("SELECT task, label FROM vs_progress WHERE tk = ?", (tk,)):
        if Label(*unpack(unframe(codec, label, b""))).root_id != root_id:
            tx.run("DELETE FROM vs_progress WHERE tk = ? AND task = ?", (tk, task))


def move(
    tx: Transaction, codec: Codec, tk: bytes, old_ns: str, new_ns: str, node: str, root_id: str
) -> bool:
    """Hand a task's progress to the task that takes its place. Returns whether it had any."""
    if saved := load(tx, codec, tk, old_ns):
        clear(tx, tk, old_ns)
        save(tx, codec, tk, new_ns, saved[0]._replace(node=node, root_id=root_id), saved[1])
    return saved is not None
