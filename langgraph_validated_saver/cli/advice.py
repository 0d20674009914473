"""What `check` says under each group of threads: the commands that settle it, ready to copy."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..validation.survey import Cause, Undecided
from .workspace import Workspace


@dataclass(frozen=True)
class Advisor:
    """Gives the advice for a group, with the options that `check` itself was given.

    Attributes:
        spaces: Those of the graphs that were checked, in order.
        formerly, context, context_from, configurable: The options of those names.
    """

    spaces: Sequence[Workspace]
    formerly: Sequence[str]
    context: str | None
    context_from: str | None
    configurable: str | None

    def __call__(self, group: Cause | Undecided) -> list[str]:
        if isinstance(group, Undecided):
            return list(self._on_doubt(group))
        return list(self._on_cause(group))

    def _on_cause(self, cause: Cause) -> Iterator[str]:
        changes = cause.report.changes
        kinds = {change.kind for change in changes}
        gone = [change.node for change in changes if change.kind == "waiting"]
        if gone:
            renames = ", ".join(f'"{node}": "NEW"' for node in dict.fromkeys(gone))
            yield f'If it was renamed, add Migration("NAME", renames={{{renames}}}) to migrations=.'
        elif cause.needs_migration:
            yield "To carry them over, add a Migration to the saver's migrations=."
        if "env" in kinds:
            yield "If production's environment is not this one, check with its variables."
        if cause.nodes:
            command = self._command("accept-change", cause, "--reason", "WHY", nodes=cause.nodes)
            yield f"If the results still hold: {command}"
        if not cause.thread_ids:
            return
        if cause.report.for_new_input or "migration" in kinds:
            return
        chosen = ["--changed", changes.nodes[0]] if changes.nodes else ["--all"]
        if cause.report.other_context:
            if not self.context_from:
                yield "If they have contexts of their own, pass --context-from MODULE:NAME."
                return
            command = self._command("accept", cause, *chosen, *self._of_runs(), "--reason", "WHY")
            yield f"If they hold under the new context: {command}"
        yield f"To redo them: {self._command('rerun', cause, *chosen, *self._of_runs())}"

    def _on_doubt(self, group: Undecided) -> Iterator[str]:
        if group.graph_in_doubt:
            options = "--formerly", group.graph_in_doubt, *self._of_runs()
            yield f"If it was renamed or moved: {self._command('check', group, *options)}"
            yield "If not, name that graph too."
        elif group.missing_context:
            yield "Pass what the app does, with --context, --context-from or --configurable."
        else:
            yield "Name a function that does the app's start-up, and then returns the graph."

    def _command(
        self, name: str, group: Cause | Undecided, *options: str, nodes: Sequence[str] = ()
    ) -> str:
        space = self.spaces[group.graph_index]
        former = [word for label in self.formerly for word in ("--formerly", label)]
        if any(node.startswith("-") for node in nodes):  # Else it would be taken for an option.
            command = space.command(name, str(space.spec), *former, *options)
            return f"{command} -- {shlex.join(nodes)}"
        return space.command(name, str(space.spec), *nodes, *former, *options)

    def _of_runs(self) -> list[str]:
        """The options that describe a run. A caller's values are not repeated in a report."""
        options = []
        if self.context_from:
            options += ["--context-from", self.context_from]
        if self.context:
            options += ["--context", "JSON"]
        if self.configurable:
            options += ["--configurable", "JSON"]
        return options
