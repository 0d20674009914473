"""The subclass that a running loop is given, so that its watcher hears of all that it does."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from langgraph._internal import _constants as keys

if TYPE_CHECKING:
    from .loop import Watcher


@cache
def hooked(base: Any) -> type:
    class Hooked(base):  # type: ignore[misc]
        watcher: Watcher

        def _first(self, **arguments: Any) -> Any:
            watcher = self.watcher
            watcher.starting()
            self._addressed_checkpoint_superseded |= watcher.always_forks
            _mark_removed_channels_seen(self.checkpoint, self.channels)
            updated = super()._first(**arguments)
            watcher.started()
            return updated

        def tick(self) -> bool:
            return self.watcher.scheduled(super().tick())

        def after_tick(self) -> None:
            self.watcher.listener.step_ran()
            super().after_tick()

        def put_writes(self, task_id: str, writes: Any, *, cached: bool = False) -> None:
            watcher = self.watcher
            if watcher.loop is None:  # A task that outlived its run.
                return
            task = watcher.task(task_id)
            if not (task and writes) or watcher.listener.task_wrote(task, writes, cached):
                super().put_writes(task_id, writes, cached=cached)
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
            if (
                live is None
                or self.watcher.loop is None
                or not (task := self.watcher.task(live.id))
            ):
                return live
            self.watcher.listener.called(task)
            return self.tasks[live.id]

        def _put_checkpoint(self, metadata: Mapping[str, Any]) -> None:
            if metadata is not self.checkpoint_metadata:
                self.watcher.listener.checkpointed(metadata["source"])
            super()._put_checkpoint(metadata)

        def _suppress_interrupt(self, kind: Any, error: Any, traceback: Any) -> Any:
            self.watcher.error = error
            return super()._suppress_interrupt(kind, error, traceback)

    return Hooked


def _mark_removed_channels_seen(checkpoint: Any, channels: Mapping[str, Any]) -> None:
    """LangGraph marks only channels that it knows, and so never leaves a breakpoint otherwise."""
    for channel, version in checkpoint["channel_versions"].items():
        if channel not in channels:
            checkpoint["versions_seen"].setdefault(keys.INTERRUPT, {})[channel] = version
