"""Holding a repair's writes to LangGraph's Store back until the repair is published.

Until then the approver, and the old release after a rollback, must find the Store as it was. The
repair's own tasks read what it has written.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from ..._langgraph import steering
from ..._langgraph.loop import Task
from ...runs.trace.model import Reply, Request, StoreKey
from ..history import RecordedTask

_EVERYTHING = 2**31 - 1


class HeldWrite(NamedTuple):
    """A put or a delete that is held back, and whether it would change what the Store holds."""

    op: PutOp
    is_a_change: bool

    @property
    def key(self) -> StoreKey:
        """The item that it writes."""
        return StoreKey(tuple(self.op.namespace), self.op.key)

    def fields(self) -> list[Any]:
        """The write as data that a serializer takes."""
        return [*self.op, self.is_a_change]

    @classmethod
    def from_fields(cls, fields: list[Any]) -> HeldWrite:
        """The inverse of `fields`."""
        namespace, *rest, is_a_change = fields
        return cls(PutOp(tuple(namespace), *rest), is_a_change)


class HeldWrites:
    """All that the repair has written to one Store.

    Attributes:
        store: The real Store.
        items: The values that were put. It ranks a search as the real Store would.
        changed: The items that would hold something else than they do.
    """

    def __init__(self, store: BaseStore) -> None:
        self.store = store
        self.items = InMemoryStore(index=getattr(store, "index_config", None))
        self._ops: dict[StoreKey, PutOp] = {}
        self.changed: set[StoreKey] = set()
        self._unindexed: list[PutOp] = []
        self._lock = threading.Lock()

    def add(self, write: HeldWrite) -> None:
        """Hold one more write."""
        with self._lock:
            self._ops[write.key] = write.op
            if write.is_a_change:
                self.changed.add(write.key)
            else:
                self.changed.discard(write.key)
            self._unindexed.append(write.op)

    @property
    def ops(self) -> dict[StoreKey, PutOp]:
        """The last write to each item."""
        with self._lock:
            return dict(self._ops)

    def take_unindexed(self) -> list[PutOp]:
        """The writes that `items` lacks. They are added only for a read, as that may embed them."""
        with self._lock:
            ops, self._unindexed = self._unindexed, []
        return deepcopy(ops)


class HeldStore(BaseStore):
    """What one task of the repair is given in place of a Store.

    Attributes:
        held: All that the repair has written to that Store.
        writes: The last write of this task to each item.
    """

    def __init__(self, held: HeldWrites) -> None:
        self.held = held
        self.supports_ttl = held.store.supports_ttl
        self.ttl_config = held.store.ttl_config
        self.writes: dict[StoreKey, HeldWrite] = {}

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Hold the writes, and answer the reads from the real Store and what is held."""
        results = []
        for op in ops:
            (real,) = self.held.store.batch([self._for_the_real_store(op)])
            own = None
            if not isinstance(op, PutOp):
                self.held.items.batch(self.held.take_unindexed())
                (own,) = self.held.items.batch([self._widened(op)])
            results.append(self._merged(op, real, own))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The same as `batch`."""
        results = []
        for op in ops:
            (real,) = await self.held.store.abatch([self._for_the_real_store(op)])
            own = None
            if not isinstance(op, PutOp):
                await self.held.items.abatch(self.held.take_unindexed())
                (own,) = await self.held.items.abatch([self._widened(op)])
            results.append(self._merged(op, real, own))
        return results

    def _for_the_real_store(self, op: Op) -> Op:
        if isinstance(op, PutOp):
            return GetOp(op.namespace, op.key, refresh_ttl=False)
        return self._widened(op)

    def _widened(self, op: Op) -> Op:
        """The read from its first page on, with room for the items that held writes replace."""
        if not isinstance(op, SearchOp | ListNamespacesOp):
            return op
        limit = op.offset + op.limit + len(self.held.ops)
        return op._replace(offset=0, limit=min(limit, _EVERYTHING))

    def _merged(self, op: Op, real: Any, own: Any) -> Any:
        if isinstance(op, PutOp):
            stored_value = None if real is None else real.value
            write = HeldWrite(deepcopy(op), is_a_change=stored_value != op.value)
            self.writes[write.key] = write
            self.held.add(write)
            return None
        held = self.held.ops
        if isinstance(op, GetOp):
            return own if StoreKey(tuple(op.namespace), op.key) in held else real
        if isinstance(op, ListNamespacesOp):
            found = sorted({*real, *own})
        else:
            found = _merged_items(real, own, held)
        return found[op.offset : op.offset + op.limit]


def _merged_items(real: list[Any], own: list[Any], held: dict[StoreKey, PutOp]) -> list[Any]:
    """A held item takes the place of the one that it replaces. New ones come last, or by score."""
    new = {StoreKey(item.namespace, item.key): item for item in own}
    found = []
    for item in real:
        key = StoreKey(item.namespace, item.key)
        if key not in held:
            found.append(item)
        elif key in new:
            found.append(new.pop(key))
    found += new.values()
    return sorted(found, key=lambda item: (item.score is None, -(item.score or 0)))


class HeldStores:
    """The held writes of one repair, to every Store that its tasks use.

    Attributes:
        writers: Each node that has changed an item, with the recorded task that it replaces.
    """

    def __init__(self) -> None:
        self._by_store: dict[int, HeldWrites] = {}
        self.writers: list[tuple[str, RecordedTask | None]] = []

    def of(self, store: BaseStore) -> HeldWrites:
        """What is held for a Store. A subgraph is given the stand-in of the task around it."""
        if isinstance(store, HeldStore):
            return store.held
        if id(store) not in self._by_store:
            self._by_store.setdefault(id(store), HeldWrites(store))
        return self._by_store[id(store)]

    def give_to(self, task: Task) -> TaskStores:
        """Give a task a stand-in for its graph's Store. A reused task's routers read it too."""
        store = steering.store_of(task)
        if store is None:
            return TaskStores(self, None)
        stand_in = HeldStore(self.of(store))
        steering.give_store(task, stand_in)
        return TaskStores(self, stand_in)

    def pending(self) -> list[tuple[BaseStore, list[PutOp]]]:
        """Each Store that has been written to, with the writes that are still to be made."""
        held = self._by_store.values()
        return [(one.store, list(one.ops.values())) for one in held if one.ops]

    def written_keys(self) -> dict[StoreKey, bool]:
        """The items that have been put or deleted, and whether that changes each."""
        return {key: key in held.changed for held in self._by_store.values() for key in held.ops}


class TaskStores:
    """The stand-ins through which one task uses Stores.

    Args:
        given: That for its graph's Store, if the graph has one.
    """

    def __init__(self, stores: HeldStores, given: HeldStore | None) -> None:
        self._stores = stores
        self._given = given
        self._stand_ins: dict[HeldWrites, HeldStore] = {given.held: given} if given else {}

    @property
    def writes(self) -> list[HeldWrite]:
        """The task's last write to each item."""
        return [write for one in self._stand_ins.values() for write in one.writes.values()]

    @property
    def has_written_elsewhere(self) -> bool:
        """Whether it wrote to a Store that is not its graph's."""
        return any(one.writes for one in self._stand_ins.values() if one is not self._given)

    def hold_again(self, writes: Iterable[HeldWrite]) -> None:
        """Hold the writes to the graph's Store that the task made in an earlier repair."""
        if self._given:
            for write in writes:
                self._given.held.add(write)

    def serve(self, request: Request, is_async: bool) -> Reply | None:
        """Answer a call of a real Store, which the task's code names as a global, say."""
        store = request.callee
        if isinstance(store, HeldStore):
            return None
        held = self._stores.of(store)
        # Such a Store cannot be read from here. The trace will show that it was written to.
        if is_async and isinstance(store, AsyncBatchedBaseStore) and not held.ops:
            return None
        stand_in = self._stand_ins.setdefault(held, HeldStore(held))
        arguments = dict(request.arguments)
        positional = [arguments.pop("namespace")] if request.name == "search" else []
        return Reply(getattr(stand_in, request.name)(*positional, **arguments))
