"""Listing threads, and describing one."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, cast

from ..errors import ThreadNotFoundError, UsageError
from ..runs.importing import takeover
from ..runs.lease import is_held
from ..runs.session import settle
from ..storage import json_view, progress, threads
from ..storage.backend import Transaction
from ..storage.events import to_datetime
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.store import Store
from ..storage.threads import STATUSES, Selection, Status, ThreadRow
from ..validation.labels import LabelFilter, LabelReader
from .failures import error_of

# Called with the number of threads that have been dealt with since its last call.
OnProgress = Callable[[int], object] | None

_PAGE = 500
# Longer durations would overflow a 64-bit count of microseconds.
_MAX_SECONDS = 10**11


@dataclass(frozen=True)
class TaskProgress:
    """What an unfinished task last saved with `progress()`.

    Attributes:
        node: The path of its node.
        done, total: As they were passed to `save`.
        saved_at: When that was.
        input: For a `Send`'s task, the argument as JSON data, with what is long cut short.
    """

    node: str
    done: float | None
    total: float | None
    saved_at: datetime
    input: Any = None


@dataclass(frozen=True)
class ThreadInfo:
    """Where a thread stands.

    Attributes:
        thread_id: Its id.
        status: "running", "paused", "failed", "abandoned" or "done".
        waiting_at: The nodes that run next. In a subgraph they go by path.
        updated_at: When it was last written to.
        progress: What its unfinished tasks have saved.
        cursor: Pass it as `after=` to get the next page.
        graph: Its graph's name, or where an unnamed graph was built. None if that is not known.
        version: The `version=` of the saver that last ran, repaired or accepted it.
        metadata: The `metadata` of its calls' configs.
        error: For a failed thread, the node, its `Send`'s argument and the exception.
    """

    thread_id: str
    status: Status
    waiting_at: tuple[str, ...]
    updated_at: datetime
    progress: tuple[TaskProgress, ...]
    cursor: str
    graph: str | None = None
    version: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return it as plain JSON data."""
        return json_view.plain_fields(self)


# Checking arguments


def microseconds(name: str, duration: timedelta | float) -> int:
    """Check the argument `name`, which is a timedelta or seconds."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    is_number = isinstance(duration, int | float) and not isinstance(duration, bool)
    if not (is_number and duration >= 0):
        raise UsageError(f"{name} must be a timedelta or a number of seconds, and not negative.")
    return int(min(duration, _MAX_SECONDS) * 1e6)


def statuses(status: str | Iterable[str] | None) -> tuple[Status, ...]:
    """Check a `status=`, which is one status, several, or None for all."""
    if status is None:
        return STATUSES
    if isinstance(status, str) or not isinstance(status, Iterable):
        status = [status]
    wanted = list(status)
    for one in wanted:
        if one not in STATUSES:
            raise UsageError(f"{one!r} is not a status. Use one of {', '.join(STATUSES)}.")
    return cast(tuple[Status, ...], tuple(dict.fromkeys(wanted)))


def check_limit(limit: Any) -> None:
    """Check a listing's `limit=`."""
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError("limit must be a whole number that is not negative, or None for all.")


def check_waiting_at(waiting_at: Any) -> None:
    """Check a listing's `waiting_at=`."""
    if not isinstance(waiting_at, str | None):
        raise UsageError('waiting_at takes the name of one node, such as waiting_at="review".')


def selection(
    status: str | Iterable[str] | None,
    waiting_at: str | None,
    idle_for: timedelta | float | None,
    after: ThreadInfo | str | None,
) -> Selection:
    """Check the arguments of `threads`."""
    check_waiting_at(waiting_at)
    idle = None if idle_for is None else microseconds("idle_for", idle_for)
    return Selection(statuses(status), waiting_at, idle, _position(after))


def _position(after: ThreadInfo | str | None) -> tuple[int, bytes] | None:
    if after is None:
        return None
    try:
        cursor = after if isinstance(after, str) else after.cursor
        updated_at, tk = cursor.split("-")
        return min(int(updated_at), 2**62), bytes.fromhex(tk)
    except (ValueError, AttributeError):
        raise UsageError(
            "after= takes the last row of the previous page, or its .cursor."
        ) from None


# Reading


class ThreadListing:
    """The threads that match, the most recently updated first. Each page is a transaction."""

    def __init__(
        self, store: Store, wanted: Selection, labels: LabelFilter, limit: int | None
    ) -> None:
        check_limit(limit)
        self._store = store
        self._wanted = wanted._replace(graph=labels.graph)
        self._labels = labels
        self._limit = limit
        self._found: list[ThreadInfo] = []
        self._is_complete = limit == 0

    def read(self) -> list[ThreadInfo]:
        """Return the threads."""
        with reporting_damage(self._store, ""):
            while not self._is_complete:
                self._take(*self._store.read(self._next_page))
        return self._found

    async def aread(self) -> list[ThreadInfo]:
        """The async form of `read`. It waits for none of the saver's other work."""
        with reporting_damage(self._store, ""):
            while not self._is_complete:
                self._take(*await self._store.browse(self._next_page))
        return self._found

    def _next_page(self, tx: Transaction) -> tuple[list[ThreadInfo], ThreadRow | None]:
        """Return the matches among the next rows, and the last row unless none follows."""
        room = _PAGE if self._limit is None else min(_PAGE, self._limit - len(self._found))
        is_filtered = self._labels.graph is not None or bool(self._labels.metadata)
        size = _PAGE if is_filtered else room
        rows = threads.page(tx, self._wanted, size, is_held)
        last = rows[-1] if len(rows) == size else None
        if is_filtered:
            reader = LabelReader(tx, self._store)
            rows = [row for row in rows if self._labels.matches(reader.of(row))]
        return describe(tx, self._store, rows[:room]), last

    def _take(self, found: list[ThreadInfo], last: ThreadRow | None) -> None:
        self._found += found
        if last is None or len(self._found) == self._limit:
            self._is_complete = True
        else:
            self._wanted = self._wanted._replace(after=(last.updated_at, last.tk))


def count_threads(store: Store, wanted: Sequence[Status]) -> int:
    """Return how many threads have one of these statuses."""

    def count(tx: Transaction) -> int:
        # Whether a thread that is stored as running is abandoned depends on its lease.
        by_lease = [status for status in wanted if status in ("running", "abandoned")]
        if len(by_lease) != 1:
            return threads.count(tx, wanted)
        at_most = threads.count(tx, ("running", "abandoned"))
        others = threads.count(tx, [status for status in wanted if status not in by_lease])
        return others + len(threads.page(tx, Selection(by_lease), at_most + 1, is_held))

    return store.read(count)


def one_thread(store: Store, thread_id: str) -> ThreadInfo:
    """Return where one thread stands. Raises `ThreadNotFoundError`."""
    settle(store, thread_id)
    with reporting_damage(store, thread_id):
        return takeover.read(store, thread_id, partial(read_info, store=store, thread_id=thread_id))


def read_info(tx: Transaction, store: Store, thread_id: str) -> ThreadInfo:
    """`one_thread` within a transaction."""
    thread = threads.find(tx, thread_key(thread_id))
    if thread is None:
        raise ThreadNotFoundError(thread_id)
    if thread.status == "running" and not is_held(thread, tx.now()):
        thread.status = "abandoned"
    return describe(tx, store, [thread])[0]


def describe(tx: Transaction, store: Store, rows: Sequence[ThreadRow]) -> list[ThreadInfo]:
    """Add to each thread's row its labels, its progress and its error."""
    saved = progress.labels(tx, store.codec, [row.tk for row in rows if row.status != "done"])
    reader = LabelReader(tx, store)
    described = []
    for row in rows:
        labels = reader.of(row)
        info = ThreadInfo(
            thread_id=row.thread_id,
            status=row.status,
            waiting_at=row.waiting,
            updated_at=to_datetime(row.updated_at),
            progress=_progress_of(row, saved.get(row.tk, ())),
            cursor=f"{row.updated_at}-{row.tk.hex()}",
            graph=labels.graph,
            version=labels.version,
            metadata=labels.metadata,
            error=error_of(tx, store, row) if row.status == "failed" else None,
        )
        described.append(info)
    return described


def _progress_of(row: ThreadRow, labels: Iterable[progress.Label]) -> tuple[TaskProgress, ...]:
    current = [label for label in labels if label.root_id == row.head]
    current.sort(key=lambda label: (label.node, label.saved_at))
    return tuple(
        TaskProgress(
            node=label.node,
            done=label.done,
            total=label.total,
            saved_at=to_datetime(label.saved_at),
            input=json.loads(label.input or "null"),
        )
        for label in current
    )
