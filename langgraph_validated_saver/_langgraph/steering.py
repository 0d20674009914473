"""Steering a running loop: standing in for its tasks, and taking over its breakpoints."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph._internal._config import ensure_config
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.channels import AnyValue, EphemeralValue, LastValue, UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphInterrupt
from langgraph.managed.base import is_managed_value
from langgraph.pregel._algo import PregelTaskWrites, apply_writes, task_path_str
from langgraph.pregel._checkpoint import channels_from_checkpoint
from langgraph.pregel._io import read_channels
from langgraph.types import Interrupt

from . import names
from .compat import TranscriptChannel, snapshot_deltas
from .loop import Breakpoints, Task, Watcher, configurable_of

Pause = GraphInterrupt


def path_of(task: Task) -> str:
    """The task's place in its step, as it is stored with its writes."""
    return task_path_str(task.live.path)


def direct_caller(watcher: Watcher, task: Task) -> str | None:
    """The id of the task, itself perhaps a call, that made this call."""
    if not task.caller_id:
        return None
    tasks = list(watcher.loop.tasks.values())
    return next((other.id for other in tasks if other.path == task.live.path[1]), None)


def take_over(loop: Any) -> Breakpoints:
    """Switch off the loop's node cache, which knows no edits, and its breakpoints."""
    own = list(loop.interrupt_before), list(loop.interrupt_after)
    loop.cache, loop.interrupt_before, loop.interrupt_after = None, (), ()
    return own


def channels_read(loop: Any, node: str, named: frozenset[str] | None) -> frozenset[str] | None:
    """The channels that a node's input comes from, if its code reads the keys `named`."""
    offered = loop.nodes[node].channels
    if isinstance(offered, str):
        return frozenset((offered, keys.PREVIOUS))
    if named is not None:
        return named.intersection(offered)
    is_whole = all(key in offered for key in loop.channels if names.is_state_key(key))
    return None if is_whole else frozenset(offered)


def untracked_keys(graph: Any) -> list[str]:
    """The state keys of a graph or a loop whose values are never stored."""
    return [key for key, channel in graph.channels.items() if isinstance(channel, UntrackedValue)]


def managed_keys(graph: Any) -> list[str]:
    """The state keys that LangGraph fills in itself, such as one for `RemainingSteps`."""
    return [key for key, spec in graph.channels.items() if is_managed_value(spec)]


def value_channels(loop: Any) -> list[str]:
    """The stored channels that tasks read values from: the state's keys, and the `Send`s."""
    never_stored = untracked_keys(loop)
    holding = (name for name in loop.channels if names.is_content(name) or name == names.SENDS)
    return [name for name in holding if name not in never_stored]


def set_steps_used(loop: Any, used: int) -> None:
    """Count this many steps against the loop's `recursion_limit`, whatever it has really made."""
    loop.stop = loop.step + loop.config["recursion_limit"] + 1 - used


def as_if_resumed(loop: Any) -> None:
    """Do what a pause before this step would: count steps anew, and forget untracked values."""
    set_steps_used(loop, 0)
    for key in untracked_keys(loop):
        loop.channels[key] = UntrackedValue(loop.channels[key].typ, loop.channels[key].guard)


def values_in(channels: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each of these channels that has one."""
    values: dict[str, Any] = read_channels(channels, list(channels))
    return values


def values_at(specs: Mapping[str, Any], saver: Any, saved: CheckpointTuple) -> dict[str, Any]:
    """What the tasks of a stored checkpoint read, with the keys that `specs` no longer has."""
    checkpoint = saved.checkpoint
    channels, _ = channels_from_checkpoint(specs, checkpoint, saver=saver, config=saved.config)
    given = [
        (channel, value)
        for task, channel, value in saved.pending_writes or ()
        if task == names.INPUT_TASK and channel in channels
    ]
    if given:
        apply_writes(checkpoint, channels, [PregelTaskWrites((), keys.INPUT, given, [])], None, {})
    gone = {key: value for key, value in checkpoint["channel_values"].items() if key not in specs}
    return gone | values_in(channels)


def stored_state(specs: Mapping[str, Any], saver: Any, saved: CheckpointTuple) -> dict[str, Any]:
    """The state keys that hold a value, whatever `specs` would make of the plain ones."""
    held = saved.checkpoint["channel_values"]
    logs = {
        key: spec
        for key, spec in specs.items()
        if isinstance(spec, DeltaChannel | TranscriptChannel)
        and key in saved.checkpoint["channel_versions"]
    }
    rebuilt, _ = channels_from_checkpoint(logs, saved.checkpoint, saver=saver, config=saved.config)

    def plain(value: Any) -> Any:
        if isinstance(value, names.TranscriptRef):
            return [e.value for e in saver.get_transcript(config=saved.config, ref=value).entries]
        if isinstance(value, names.DeltaSnapshot):
            return value.value
        return value

    own = {key: plain(v) for key, v in held.items() if names.is_state_key(key) and key not in logs}
    return own | values_in(rebuilt)


def accumulates(graph: Any, key: str) -> bool:
    """Whether what is written to the key is combined with what it holds."""
    return not isinstance(graph.channels[key], LastValue | EphemeralValue | AnyValue)


def takes_as_input(graph: Any, key: str) -> bool:
    """Whether the graph's input may set this state key."""
    builder = getattr(graph, "builder", None)
    return builder is None or key in builder.schemas[builder.input_schema]


def _instead(act: Callable[[Callable[[Sequence[names.Write]], None]], Any]) -> RunnableCallable:
    """A runnable that calls `act` with the function through which a task writes."""

    def run(_: Any, config: RunnableConfig) -> Any:
        return act(config[keys.CONF][keys.CONFIG_KEY_SEND])

    async def arun(_: Any, config: RunnableConfig) -> Any:
        return run(_, config)

    return RunnableCallable(run, arun, name="recorded", trace=False, recurse=False)


def answer_with(loop: Any, task: Task, writes: Sequence[names.Write], reroute: bool) -> None:
    """Make the task write this and run nothing, or with `reroute` only its edges and routers."""

    def write(send: Any) -> Any:
        send(writes)
        return names.output_of(writes)

    stand_in: Any = _instead(write)
    if reroute:
        routes = loop.nodes[task.live.name].writers[1:]
        if routes:
            stand_in = RunnableSeq(stand_in, *routes)
    loop.tasks[task.id] = replace(task.live, proc=stand_in, timeout=None)


def keep_waiting(
    loop: Any, task: Task, questions: Sequence[Interrupt] = (), answers: Sequence[Any] = ()
) -> None:
    """Make the task stay unfinished and run nothing. It shows `questions` under its own ids."""

    def wait(send: Any) -> None:
        if answers:
            send([(names.RESUME, list(answers))])
        raise GraphInterrupt(names.readdressed(questions, task.ns, len(answers)))

    loop.tasks[task.id] = replace(task.live, proc=_instead(wait), timeout=None)


def store_of(task: Task) -> Any:
    """The Store that the task is given, or None."""
    return configurable_of(task)[keys.CONFIG_KEY_RUNTIME].store


def give_store(task: Task, store: Any) -> None:
    """Give a task that has not begun, and the subgraphs that it runs, another Store."""
    configurable = task.live.config[keys.CONF]
    runtime = configurable[keys.CONFIG_KEY_RUNTIME]
    configurable[keys.CONFIG_KEY_RUNTIME] = runtime.override(store=store)


def has_no_context(task: Task) -> bool:
    """Whether the task's run was called without `context=`."""
    return configurable_of(task)[keys.CONFIG_KEY_RUNTIME].context is None


def give_answers(task: Task, answers: Sequence[Any]) -> None:
    """Have the task's calls of `interrupt()` return these answers, in order."""
    configurable_of(task)[keys.CONFIG_KEY_SCRATCHPAD].resume.extend(answers)


def apply_edit(loop: Any, updates: Sequence[tuple[str, Sequence[names.Write]]]) -> None:
    """Do in a running loop what update_state does between runs."""
    edits = [
        PregelTaskWrites((keys.INTERRUPT, index), node, writes, [keys.INTERRUPT])
        for index, (node, writes) in enumerate(updates)
    ]
    versions = loop.checkpointer_get_next_version, loop.trigger_to_nodes
    loop.updated_channels = apply_writes(loop.checkpoint, loop.channels, edits, *versions)
    snapshot_deltas(loop)
    loop._put_checkpoint({"source": "update"})


def config_on(
    graph: Any, config: Mapping[str, Any], saver: BaseCheckpointSaver[Any], more_steps: int
) -> Any:
    """A config under which `graph` uses `saver`, from the thread's head."""
    placing = keys.CONFIG_KEY_CHECKPOINT_ID, keys.CONFIG_KEY_CHECKPOINT_NS, "checkpoint_map"
    own = {
        key: value
        for key, value in config[keys.CONF].items()
        if key not in placing and not key.startswith("__pregel_")
    }
    with outside_any_node():
        limit = ensure_config(graph.config, config)["recursion_limit"]  # type: ignore[arg-type]
    configurable = {**own, keys.CONFIG_KEY_CHECKPOINTER: saver}
    return {**config, "recursion_limit": limit + more_steps, keys.CONF: configurable}


def with_classes_of(graph: Any, saver: Any) -> Any:
    """The saver as a run of `graph` would use it: allowed to load the classes of its state."""
    return graph._apply_checkpointer_allowlist(saver)


@contextlib.contextmanager
def outside_any_node() -> Iterator[None]:
    """A graph that is invoked from within a node would otherwise run as its subgraph."""
    token = var_child_runnable_config.set(None)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
