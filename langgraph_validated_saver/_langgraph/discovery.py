"""Finding the run or the edit on whose behalf LangGraph calls the saver.

LangGraph never hands a saver the graph, and a run asks for its checkpoint with the same call as
`get_state`. So the saver looks at the call stack. No frame is kept.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from types import FrameType
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph.constants import END
from langgraph.pregel import _checkpoint, _loop, main
from langgraph.types import Command

from ..errors import GraphNotFoundError
from .names import Write
from .stream_reader import Caller

# The prefix keeps it out of metadata, traces and the debug stream.
RUN_KEY = "__pregel_validated_run"
_SEARCH_DEPTH = 40


class _Role(Enum):
    """What one of LangGraph's functions is doing when it is found on the stack."""

    START_UP = auto()
    STREAM = auto()
    INVOKE = auto()
    READ = auto()
    EDIT = auto()
    COMPARE_IDS = auto()
    NEW_CHECKPOINT = auto()


def _roles(module: Any, role: _Role, *functions: str) -> dict[tuple[str, str], _Role]:
    return {(module.__name__, function): role for function in functions}


# By module and name, not by code object: a tracer may have replaced the methods with wrappers.
_ROLES = {
    **_roles(_loop, _Role.START_UP, "__enter__", "__aenter__"),
    **_roles(main, _Role.STREAM, "stream", "astream"),
    **_roles(main, _Role.INVOKE, "invoke", "ainvoke"),
    **_roles(main, _Role.READ, "get_state", "aget_state"),
    **_roles(main, _Role.READ, "get_state_history", "aget_state_history"),
    **_roles(main, _Role.READ, "bulk_update_state", "abulk_update_state"),
    **_roles(main, _Role.EDIT, "perform_superstep", "aperform_superstep"),
    **_roles(_checkpoint, _Role.COMPARE_IDS, "checkpoint_superseded", "acheckpoint_superseded"),
    **_roles(_checkpoint, _Role.NEW_CHECKPOINT, "create_checkpoint"),
}


def _callers(frame: FrameType | None) -> Iterator[tuple[_Role, FrameType]]:
    """Yield the frames of LangGraph's known functions, from `frame` outwards."""
    for _ in range(_SEARCH_DEPTH):
        if frame is None:
            return
        role = _ROLES.get((frame.f_globals.get("__name__", ""), frame.f_code.co_name))
        if role:
            yield role, frame
        frame = frame.f_back


@dataclass(frozen=True)
class _StreamCall:
    """The call of `stream` or `astream` that made a loop."""

    graph: Any
    run_manager: Any
    # What the caller takes chunks from. None under `invoke`, which never rests at a yield.
    queue: Any
    caller: Caller


# Loops that have been made and may be starting up, by the id of their `Runtime`.
_new_loops: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _note_new_loops() -> None:
    """Have each loop with a checkpointer note who made it.

    A wrapper may call the saver from another thread or task, whose stack has no loop on it.
    """
    make_loop = _loop.PregelLoop.__init__

    @functools.wraps(make_loop)
    def make_and_note(loop: Any, *args: Any, **kwargs: Any) -> None:
        make_loop(loop, *args, **kwargs)
        if loop.checkpointer:
            loop.stream_call = _find_stream_call(loop)
            _new_loops[id(loop.config[keys.CONF].get(keys.CONFIG_KEY_RUNTIME))] = loop

    _loop.PregelLoop.__init__ = make_and_note  # type: ignore[assignment, method-assign]


def _find_stream_call(loop: Any) -> _StreamCall | None:
    callers = _callers(sys._getframe(2))
    role, stream = next(callers, (None, None))
    if stream is None or role is not _Role.STREAM:
        return None
    variables = stream.f_locals
    if not {"self", "run_manager", "stream"}.issubset(variables):
        return None  # A LangGraph that is not supported must still run with other savers.
    graph = variables["self"]
    role, outer = next(callers, (None, None))
    is_invoked = outer is not None and role is _Role.INVOKE and outer.f_locals["self"] is graph
    queue = None if is_invoked or loop.is_nested else variables["stream"]
    return _StreamCall(graph, variables["run_manager"], queue, Caller.here())


_note_new_loops()


@dataclass(frozen=True)
class Start:
    """A graph's loop that is starting up, and has yet to run or write anything."""

    graph: Any
    loop: Any
    run_manager: Any
    # What the caller takes chunks from. None under `invoke`, which never rests at a yield.
    queue: Any
    caller: Caller

    @property
    def config(self) -> Any:
        return self.loop.config

    @property
    def configurable(self) -> Mapping[str, Any]:
        return dict(self.loop.config[keys.CONF])

    @property
    def context(self) -> Any:
        return self.loop.config[keys.CONF][keys.CONFIG_KEY_RUNTIME].context

    @property
    def nested(self) -> bool:
        """Whether the graph runs as a subgraph."""
        return bool(self.loop.is_nested)

    @property
    def addressed(self) -> bool:
        """Whether the caller named the checkpoint to start from."""
        return bool(self.loop.checkpoint_config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_ID))

    @property
    def breakpoints(self) -> tuple[list[str], list[str]]:
        """The nodes before which, and after which, this call pauses."""
        return list(self.loop.interrupt_before), list(self.loop.interrupt_after)

    @property
    def steers(self) -> bool:
        """Whether the caller's `Command` updates the state or names where to go."""
        command = self.loop.input
        if self.nested or not isinstance(command, Command):
            return False
        return command.update is not None or bool(command.goto)

    @property
    def resume_value(self) -> Any:
        """What the caller passed as `Command(resume=...)`, or None."""
        if isinstance(self.loop.input, Command):
            return self.loop.input.resume
        return None

    @property
    def answers(self) -> bool:
        return self.resume_value is not None

    @property
    def checks_ids_itself(self) -> bool:
        """Whether the caller has told LangGraph what to do about an id that is not open."""
        return "__pregel_strict_resume" in self.loop.config[keys.CONF]

    @property
    def time_travels(self) -> bool:
        """Whether the checkpoint's tasks run afresh, without their stored results and answers."""
        return self.addressed and not self.answers

    @property
    def has_new_input(self) -> bool:
        return self.loop.input is not None and not isinstance(self.loop.input, Command)

    def resumes(self, checkpoint: Mapping[str, Any], metadata: Mapping[str, Any]) -> bool:
        """Whether the loop will go on from this checkpoint's tasks, by LangGraph's own rule."""
        if not checkpoint["channel_versions"]:
            return False
        configurable = self.loop.config[keys.CONF]
        if keys.CONFIG_KEY_RESUMING in configurable:
            return bool(configurable[keys.CONFIG_KEY_RESUMING])
        if not self.has_new_input:
            return True
        if self.nested or "run_id" not in metadata:
            return False
        return bool(metadata["run_id"] == self.loop.config.get("metadata", {}).get("run_id"))

    def addressed_subgraph(self) -> tuple[str, str] | None:
        """Return the namespace and id of the deepest checkpoint that the caller's config names."""
        named = self.loop.config[keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_MAP) or {}
        deepest = max(named, key=len, default="")
        if self.nested or not deepest:
            return None
        return deepest, named[deepest]

    def write_methods(self) -> tuple[Any, Any]:
        """Return the `put` and the `put_writes` that this loop would call."""
        name = "aput" if isinstance(self.loop, _loop.AsyncPregelLoop) else "put"
        return getattr(self.loop.checkpointer, name), self.loop.checkpointer_put_writes

    def caller_config(self) -> dict[str, Any]:
        """Return the caller's config, without what LangGraph has added to it."""
        config = self.loop.config
        own = {k: v for k, v in config[keys.CONF].items() if not k.startswith("__pregel_")}
        return {**config, "run_id": None, keys.CONF: own}


def find_start(config: Mapping[str, Any], required: bool) -> Start | None:
    """Return the loop whose start-up made this call, unless it is already being watched.

    Raises:
        GraphNotFoundError: If `required`, and a run is starting whose graph cannot be found.
    """
    configurable = config.get(keys.CONF, {})
    runtime = configurable.get(keys.CONFIG_KEY_RUNTIME)
    for role, frame in _callers(sys._getframe(1)):
        if role in (_Role.READ, _Role.EDIT):
            return None
        if role is _Role.START_UP:
            loop = frame.f_locals["self"]
            break
    else:
        loop = _new_loops.get(id(runtime)) if runtime else None
    if hasattr(loop, "watcher") or hasattr(loop, "status"):
        return None
    call = getattr(loop, "stream_call", None)
    if call:
        return Start(call.graph, loop, call.run_manager, call.queue, call.caller)
    is_of_a_task = keys.CONFIG_KEY_TASK_ID in configurable or RUN_KEY in configurable
    if required and runtime and not is_of_a_task:
        raise GraphNotFoundError(
            "A run is starting, but its graph cannot be found, so it cannot be validated. Either "
            "a wrapper hands the saver a config of its own making, or this LangGraph version is "
            "not supported. Pass the ValidatedSaver itself as checkpointer=, or use "
            'on_stale="ignore" to run without validation.'
        )
    return None


def _find_caller(wanted: _Role) -> FrameType | None:
    for role, frame in _callers(sys._getframe(2)):
        if role is wanted:
            return frame
    return None


def wants_only_the_id() -> bool:
    """Whether LangGraph reads the latest checkpoint just to see that a run starts from another."""
    return _find_caller(_Role.COMPARE_IDS) is not None


def joins_text_versions() -> bool:
    """Whether a channel's first version will stand among a stock saver's, which are text."""
    frame = _find_caller(_Role.NEW_CHECKPOINT)
    if frame is None:
        return False
    return any(isinstance(one, str) for one in frame.f_locals["channel_versions"].values())


def editing_graph() -> Any:
    """Return the root graph whose `update_state` made this call, if one did."""
    callers = list(_callers(sys._getframe(1)))
    if not callers or callers[0][0] is not _Role.EDIT:
        return None
    return [frame for role, frame in callers if role is _Role.EDIT][-1].f_locals["self"]


@dataclass(frozen=True)
class Edit:
    """One superstep of `update_state`."""

    graph: Any
    # The checkpoint that is edited. For a copy, that is not the new checkpoint's parent.
    edited_id: str | None
    # Whether the caller named that checkpoint, and so may mean to fork the thread.
    is_addressed: bool
    is_copy: bool
    is_input: bool
    # Whether the finished tasks' writes are applied, as with as_node=END.
    applies_tasks: bool
    # Each node that is stood in for, with its writes, edges included.
    updates: list[tuple[str, list[Write]]]


def find_edit() -> Edit | None:
    """Return the superstep of `update_state` that is storing its result, if one made this call."""
    frame = _find_caller(_Role.EDIT)
    if frame is None:
        return None
    variables = frame.f_locals
    saved = variables["saved"]
    as_node = variables["updates"][0][1]
    return Edit(
        graph=variables["self"],
        edited_id=saved.checkpoint["id"] if saved else None,
        is_addressed=bool(variables["config"][keys.CONF].get(keys.CONFIG_KEY_CHECKPOINT_ID)),
        is_copy=as_node == "__copy__",
        is_input=as_node == keys.INPUT,
        applies_tasks=as_node == END,
        updates=[(task.name, list(task.writes)) for task in variables.get("run_tasks", ())],
    )


def calling_task() -> Mapping[str, Any]:
    """Return the `configurable` of the node that this code runs in, or nothing."""
    configurable: Mapping[str, Any] = (var_child_runnable_config.get() or {}).get(keys.CONF, {})
    return configurable


def task_of(configurable: Mapping[str, Any]) -> tuple[str | None, str]:
    """Return the name of the run and the id of the task that a node's `configurable` is of."""
    return configurable.get(RUN_KEY), configurable.get(keys.CONFIG_KEY_TASK_ID, "")


def emit_custom(configurable: Mapping[str, Any], chunk: Any) -> None:
    """Send a chunk to those who stream the node's run with `stream_mode="custom"`."""
    configurable[keys.CONFIG_KEY_RUNTIME].stream_writer(chunk)
