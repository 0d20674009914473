"""Deciding what becomes of each edit that a person made. None is dropped unasked."""

from __future__ import annotations

from collections.abc import Collection, Container

from ...errors import RepairError
from ...validation.report import printable, quoted
from ..edits import Edit
from ..history import RecordedTask
from ..node_names import allow_argument, listing
from ..side_effects.outside import OutsideChanges
from ..stale_run import StaleRun
from .states import LiveStep


class RedoneEdits:
    """The edits of the recorded run, as the repair meets them.

    Attributes:
        discarded: What `allow=` has let the repair drop, in words.
    """

    def __init__(self, stale: StaleRun, outside: OutsideChanges) -> None:
        self._stale = stale
        self._outside = outside
        self._made: set[Edit] = set()
        self._refused: set[Edit] = set()
        self.discarded: list[str] = []

    def meet(self, edit: Edit, step: LiveStep) -> Edit | None:
        """What is to be made again of an edit, now that the repair has got to its place.

        A correction is kept key by key, where the value that it replaced is the same. A decision
        holds only for the whole state that the person saw.

        Returns:
            None if the edit is discarded as a whole.

        Raises:
            RepairError: Something of it would be lost, and `allow=` does not permit that.
        """
        obstacle = self._obstacle(edit, step)
        if obstacle is None and edit.is_a_decision and not self._is_as_seen(edit, step):
            obstacle = "it decided how the run goes on, in view of a state that has changed"
        if obstacle:
            self._discard(edit, edit.keys, obstacle)
            self._refused.add(edit)
            return None
        self._made.add(edit)
        outdated = step.differing(edit.before, edit.key_set)
        if not outdated:
            return edit
        self._discard(edit, outdated, f"the {listing(outdated)} that it replaced has changed")
        return edit.without(outdated)

    def _is_as_seen(self, edit: Edit, step: LiveStep) -> bool:
        return not self._outside.has_changed and step.equals(edit.before)

    def _obstacle(self, edit: Edit, step: LiveStep) -> str | None:
        """Why the edit cannot be made again, even on the same state."""
        run = step.run
        if not edit.updates and not edit.command:
            return "what it wrote is not on record"
        for node, _ in edit.updates:
            if node not in run.watcher.loop.nodes:
                return f"it stood in for {node}, which is gone"
            if run.parent and self._stale.changes.routes_changed(step.layout.prefix + node):
                return f"it stood in for {node}, which now leads elsewhere"
        lost = [key for key in edit.keys if key not in run.watcher.loop.channels]
        if lost:
            return f"this graph has no key {listing(lost)}"
        return None

    def not_made(self, reused: Container[RecordedTask]) -> list[Edit]:
        """The edits that were neither made again nor lie inside a result that was reused."""
        return [
            edit
            for edit in self._stale.edits
            if edit not in self._made and edit.step.run.outer not in reused
        ]

    def at_the_end(self, reused: Container[RecordedTask]) -> None:
        """Raise `RepairError` for an edit whose place the repair has not got to."""
        for edit in self.not_made(reused):
            is_empty = bool(edit.updates) and not edit.keys and not edit.is_a_decision
            if edit not in self._refused and not is_empty:
                self._discard(edit, edit.keys, "the thread no longer gets to where it was made")

    def _discard(self, edit: Edit, keys: Collection[str], reason: str) -> None:
        # An edit that only steers has no keys, and still takes someone's word.
        for some_keys in [[key] for key in keys] or [[]]:
            owners = edit.owners(some_keys)
            if not any(map(self._stale.side_effects.is_allowed, owners)):
                raise self._error(edit, reason, owners)
        self.discarded.append(f"{edit} was discarded: {reason}.")

    def _error(self, edit: Edit, reason: str, owners: list[str]) -> RepairError:
        return RepairError(
            f"A repair of thread {quoted(self._stale.thread_id)} would lose what a person changed. "
            + printable(f"{edit} cannot be kept: {reason}.")
            + '\nThe thread is as it was. Keep it with saver.accept(graph, config, reason="…"), or '
            f"discard the edit with {allow_argument(owners[:1])} and edit the new state."
        )
