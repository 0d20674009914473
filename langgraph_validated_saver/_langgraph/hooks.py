"""The subclass that a running loop is given, so that its watcher hears of all that it does."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from langgraph._internal import _constants as keys

from .compat import (
    STORES_CACHE_HITS,
    fork_at_start,
    prepare_tasks_after_breakpoint,
    with_end_marker,
)

if TYPE_CHECKING:
    from .loop import Watcher


class _OrderedCheckpoint:
    """Gives each new checkpoint of a loop an id in order. With no `__get__`, reads stay plain."""

    def __set__(self, loop: Any, checkpoint: Any) -> None:
        previous = vars(loop).get("checkpoint")
        if previous is not None and previous["id"] != checkpoint["id"]:
            checkpoint["id"] = loop.watcher.ids.in_order(checkpoint["id"])
        vars(loop)["checkpoint"] = checkpoint


@cache
def hooked(base: Any) -> type:
    """Return the subclass of LangGraph's sync or async loop class that reports to a watcher."""

    class Hooked(base):  # type: ignore[misc]
        """A loop that tells `self.watcher` of its start, its steps, its tasks and its end."""

        watcher: Watcher
        checkpoint: Any = _OrderedCheckpoint()

        def _first(self, **arguments: Any) -> Any:
            watcher = self.watcher
            watcher.starting()
            if watcher.always_forks:
                fork_at_start(self)
            _mark_removed_channels_seen(self.checkpoint, self.channels)
            updated = super()._first(**arguments)
            watcher.started()
            return updated

        def tick(self) -> bool:
            return self.watcher.scheduled(super().tick())

        def after_tick(self) -> None:
            self.watcher.listener.step_ran()
            try:
                super().after_tick()
            finally:
                if self.status == "interrupt_after":
                    prepare_tasks_after_breakpoint(self)

        def put_writes(self, task_id: str, writes: Any, **options: Any) -> None:
            watcher = self.watcher
            if watcher.loop is None:  # A task that outlived its run.
                return
            task = watcher.task(task_id)
            is_kept = True
            if task and writes:
                writes = watcher.listener.to_store(task, with_end_marker(writes))
                is_kept = watcher.listener.task_wrote(task, writes, options.get("cached", False))
            if is_kept:
                super().put_writes(task_id, writes, **options)
            watcher.reported(task_id)

        def accept_push(self, *arguments: Any) -> Any:
            return self._called(super().accept_push(*arguments))

        async def aaccept_push(self, *arguments: Any) -> Any:
            return self._called(await super().aaccept_push(*arguments))

        def schedule_error_handler(self, *arguments: Any) -> Any:
            return self._called(super().schedule_error_handler(*arguments))

        async def aschedule_error_handler(self, *arguments: Any) -> Any:
            return self._called(await super().aschedule_error_handler(*arguments))

        def _called(self, live: Any) -> Any:
            """Report a task that joins a step under way. The listener may replace it."""
            task = None if live is None else self.watcher.task(live.id)
            if task is None:
                return live
            self.watcher.listener.called(task)
            return self.tasks[live.id]

        def _put_checkpoint(self, metadata: Mapping[str, Any]) -> None:
            # At its exit, a loop passes the metadata that it has, to store its last checkpoint.
            if metadata is not self.checkpoint_metadata:
                self.watcher.listener.checkpointed(metadata["source"])
            super()._put_checkpoint(metadata)

        def _suppress_interrupt(self, kind: Any, error: Any, traceback: Any) -> Any:
            self.watcher.error = error
            return super()._suppress_interrupt(kind, error, traceback)

    return Hooked if STORES_CACHE_HITS else _storing_cache_hits(Hooked, base)


def _storing_cache_hits(hooked_loop: Any, base: Any) -> type:
    """Return a subclass that stores each hit of the node cache, for a LangGraph that does not."""

    class StoringCacheHits(hooked_loop):  # type: ignore[misc]
        """A loop whose cached results are results like any other."""

        def match_cached_writes(self) -> Any:
            return self._stored(super().match_cached_writes())

        async def amatch_cached_writes(self) -> Any:
            return self._stored(await super().amatch_cached_writes())

        def _stored(self, hits: Any) -> Any:
            self.output_writes = lambda *_: None  # The caller streams each hit itself.
            try:
                for live in hits:
                    task = self.watcher.task(live.id)
                    if self.watcher.listener.task_wrote(task, live.writes, True):
                        base.put_writes(self, live.id, live.writes)
                    self.watcher.reported(live.id)
            finally:
                del self.output_writes
            return hits

    return StoringCacheHits


def _mark_removed_channels_seen(checkpoint: Any, channels: Mapping[str, Any]) -> None:
    """LangGraph marks only channels that it knows, and so never leaves a breakpoint otherwise."""
    for channel, version in checkpoint["channel_versions"].items():
        if channel not in channels:
            checkpoint["versions_seen"].setdefault(keys.INTERRUPT, {})[channel] = version
