"""Reads and writes of LangGraph's Store."""

from __future__ import annotations

import threading
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, PutOp, SearchItem, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from ....capture.ownership import is_library
from ..model import CallKind, StoreKey
from ..recorder import OpenCall, Outgoing, Position, Recorder
from .wrapping import CallHook, replace_method

# The parameters that each method takes by position.
_PARAMETERS = {
    "get": ("namespace", "key"),
    "search": ("namespace",),
    "put": ("namespace", "key", "value", "index"),
    "delete": ("namespace", "key"),
    "list_namespaces": (),
    "batch": ("ops",),
}
_watched: set[type] = set()
_lock = threading.Lock()


def install() -> None:
    """Wrap the methods that every Store inherits."""
    for owner in (BaseStore, AsyncBatchedBaseStore):
        for operation in _PARAMETERS.keys() - {"batch"}:
            _Operation(operation).wrap(owner, operation)
            _Operation(operation).wrap(owner, f"a{operation}")


def watch(store: BaseStore) -> None:
    """Wrap `batch` too, which each kind of Store defines for itself."""
    cls = type(store)
    if cls in _watched or not isinstance(store, BaseStore):
        return
    with _lock:
        if cls not in _watched and is_library(cls.__module__):
            for name in ("batch", "abatch"):
                _Operation("batch").wrap(cls, name)
            _list_operations(cls)
        _watched.add(cls)


def _list_operations(cls: Any) -> None:
    """`batch` takes any iterable, and the hook must not use a generator up."""
    batch, abatch = cls.batch, cls.abatch

    async def listed(store: BaseStore, ops: Any) -> Any:
        return await abatch(store, list(ops))

    replace_method(cls, "batch", lambda store, ops: batch(store, list(ops)))
    replace_method(cls, "abatch", listed)


class _Operation(CallHook):
    """One method of the Store. The calls that it makes of the others are part of it."""

    def __init__(self, operation: str) -> None:
        self._operation = operation

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        if position.kind == CallKind.STORE:
            return None
        store, *rest = args
        arguments = dict(zip(_PARAMETERS[self._operation], rest, strict=False))
        arguments |= sorted(kwargs.items())
        recorder = position.recorder
        if self._operation == "batch":
            for op in arguments["ops"]:
                _note_op(recorder, op)
        else:
            writes = self._operation in ("put", "delete")
            _note(recorder, writes, arguments.get("namespace", ()), arguments.get("key"))
        return Outgoing(CallKind.STORE, self._operation, store, arguments)

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if isinstance(result, Item):
            return result.dict()
        if isinstance(result, list):
            return [self.to_record(call, one) for one in result]
        if isinstance(result, tuple):
            return {"labels": list(result)}
        return result

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(value, list):
            return [self.from_record(one) for one in value]
        if not isinstance(value, dict):
            return value
        if "labels" in value:
            return tuple(value["labels"])
        return SearchItem(**value) if "score" in value else Item(**value)


def _note_op(recorder: Recorder, op: Any) -> None:
    if isinstance(op, GetOp | PutOp):
        _note(recorder, isinstance(op, PutOp), op.namespace, op.key)
    elif isinstance(op, SearchOp):
        _note(recorder, False, op.namespace_prefix, None)
    else:
        _note(recorder, False, (), None)


def _note(recorder: Recorder, writes: bool, namespace: Any, key: Any) -> None:
    if not isinstance(namespace, tuple | list):
        return  # The Store will refuse it.
    entry = StoreKey(tuple(map(str, namespace)), None if key is None else str(key))
    recorder.note(recorder.store_writes if writes else recorder.store_reads, entry)
