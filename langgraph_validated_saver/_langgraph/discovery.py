"""Finding the run or the edit on whose behalf the saver is called. No frame is kept."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph.constants import END
from langgraph.pregel import Pregel
from langgraph.pregel._checkpoint import (
    acheckpoint_superseded,
    checkpoint_superseded,
    create_checkpoint,
)
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop
from langgraph.types import Command

from ..errors import GraphNotFoundError
from .names import Write

# The prefix keeps it out of metadata, traces and the debug stream.
RUN_KEY = "__pregel_validated_run"
_SEARCH_DEPTH = 40


def _inner_code(outer: Any, name: str) -> CodeType:
    consts = outer.__code__.co_consts
    return next(code for code in consts if isinstance(code, CodeType) and code.co_name == name)


# By id, because hashing a code object reads all of it.
_START_UP = {id(SyncPregelLoop.__enter__.__code__), id(AsyncPregelLoop.__aenter__.__code__)}
_STREAM = {id(Pregel.stream.__code__), id(Pregel.astream.__code__)}
_INVOKE = {id(Pregel.invoke.__code__), id(Pregel.ainvoke.__code__)}
_EDIT = {
    id(_inner_code(Pregel.bulk_update_state, "perform_superstep")),
    id(_inner_code(Pregel.abulk_update_state, "aperform_superstep")),
}
_SUPERSEDED = {id(checkpoint_superseded.__code__), id(acheckpoint_superseded.__code__)}
_READ = {
    id(getattr(Pregel, prefix + name).__code__)
    for name in ("get_state", "get_state_history", "bulk_update_state")
    for prefix in ("", "a")
}


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_SEARCH_DEPTH):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


@dataclass
class Start:
    """A graph's loop that is starting up, and has yet to run or write anything."""

    graph: Any
    loop: Any
    run_manager: Any
    # What the caller takes chunks from, unless `invoke` does: then it never rests at a yield.
    queue: Any

    @property
    def configurable(self) -> Mapping[str, Any]:
        return dict(self.loop.config[keys.CONF])

    @property
    def context(self) -> Any:
        return self.loop.config[keys.CONF][keys.CONFIG_KEY_RUNTIME].context

    @property
    def nested(self) -> bool:
        return bool(self.loop.is_nested)

    @property
    def addressed(self) -> bool:
        """Whether the caller named the checkpoint to start from."""
        return bool(self.loop.checkpoint_config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_ID))

    @property
    def breakpoints(self) -> tuple[list[str], list[str]]:
        return list(self.loop.interrupt_before), list(self.loop.interrupt_after)

    @property
    def is_command(self) -> bool:
        return isinstance(self.loop.input, Command) and not self.nested

    @property
    def answers(self) -> bool:
        return isinstance(self.loop.input, Command) and self.loop.input.resume is not None

    @property
    def plain_retry(self) -> bool:
        return self.loop.input is None and not self.addressed and not self.nested

    @property
    def time_travels(self) -> bool:
        """Whether the checkpoint's tasks run afresh, without their stored results and answers."""
        return self.addressed and not self.answers

    def resumes(self, checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
        loop = self.loop
        run_id = loop.config.get("metadata", {}).get("run_id")
        repeated = not loop.is_nested and "run_id" in metadata and metadata["run_id"] == run_id
        default = loop.input is None or isinstance(loop.input, Command) or repeated
        asked = loop.config[keys.CONF].get(keys.CONFIG_KEY_RESUMING, default)
        return bool(checkpoint["channel_versions"] and asked)

    @property
    def has_new_input(self) -> bool:
        return self.loop.input is not None and not isinstance(self.loop.input, Command)

    def addressed_subgraph(self) -> tuple[str, str] | None:
        """The namespace and id of the deepest checkpoint that the caller's config names."""
        named = self.loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_MAP) or {}
        deepest = max(named, key=len, default="")
        return (deepest, named[deepest]) if deepest and not self.nested else None

    def write_methods(self) -> tuple[Any, Any]:
        """The put and the put_writes that this loop would call."""
        name = "aput" if isinstance(self.loop, AsyncPregelLoop) else "put"
        return getattr(self.loop.checkpointer, name), self.loop.checkpointer_put_writes

    def caller_config(self) -> dict[str, Any]:
        """The caller's config, without what LangGraph has added to it."""
        config = self.loop.config
        own = {k: v for k, v in config[keys.CONF].items() if not k.startswith("__pregel_")}
        return {**config, "run_id": None, keys.CONF: own}


def find_start(config: Mapping[str, Any], required: bool) -> Start | None:
    """The loop whose start-up made this call, unless it is already being watched."""
    conf = config.get(keys.CONF, {})
    for frame in _callers():
        code = id(frame.f_code)
        if code in _READ:
            return None
        if code in _START_UP:
            loop, stream = frame.f_locals["self"], frame.f_back
            if hasattr(loop, "watcher"):
                return None
            if stream is None or id(stream.f_code) not in _STREAM:
                break
            found = stream.f_locals
            invoked = stream.f_back is not None and id(stream.f_back.f_code) in _INVOKE
            queue = None if invoked or loop.is_nested else found["stream"]
            return Start(found["self"], loop, found["run_manager"], queue)
    of_a_run = keys.CONFIG_KEY_RUNTIME in conf and keys.CONFIG_KEY_TASK_ID not in conf
    if required and of_a_run and RUN_KEY not in conf:
        raise GraphNotFoundError(
            "A run is starting, but its graph is not on the call stack, so it cannot be validated. "
            "Either a wrapper calls the saver from another thread or task, or this LangGraph "
            "version is not supported. Pass the ValidatedSaver itself as checkpointer=, or use "
            'on_stale="ignore" to run without validation.'
        )
    return None


def wants_only_the_id() -> bool:
    """Whether LangGraph reads the latest checkpoint just to see that a run starts from another."""
    return any(id(frame.f_code) in _SUPERSEDED for frame in _callers())


def joins_text_versions() -> bool:
    """Whether a channel's first version will stand among a stock saver's, which are text."""
    for frame in _callers():
        if frame.f_code is create_checkpoint.__code__:
            return any(isinstance(v, str) for v in frame.f_locals["channel_versions"].values())
    return False


@dataclass
class Edit:
    """One superstep of `update_state`."""

    graph: Any
    # The checkpoint that is edited. For a copy, that is not the new checkpoint's parent.
    edited_id: str | None
    is_copy: bool
    is_input: bool
    # Whether the finished tasks' writes are applied, as with as_node=END.
    applies_tasks: bool
    # Each node that is stood in for, with its writes, edges included.
    updates: list[tuple[str, list[Write]]]


def find_edit() -> Edit | None:
    for frame in _callers():
        if id(frame.f_code) in _EDIT:
            found = frame.f_locals
            saved, as_node = found["saved"], found["updates"][0][1]
            return Edit(
                found["self"],
                saved.checkpoint["id"] if saved else None,
                as_node == "__copy__",
                as_node == keys.INPUT,
                as_node == END,
                [(task.name, list(task.writes)) for task in found.get("run_tasks", ())],
            )
    return None


def calling_task() -> Mapping[str, Any]:
    """The `configurable` of the node that this code runs in, or nothing."""
    configurable: Mapping[str, Any] = (var_child_runnable_config.get() or {}).get(keys.CONF, {})
    return configurable


def task_of(configurable: Mapping[str, Any]) -> tuple[str | None, str]:
    """The name of the run and the id of the task that a node's `configurable` belongs to."""
    return configurable.get(RUN_KEY), configurable.get(keys.CONFIG_KEY_TASK_ID, "")


def emit_custom(configurable: Mapping[str, Any], chunk: Any) -> None:
    configurable[keys.CONFIG_KEY_RUNTIME].stream_writer(chunk)
