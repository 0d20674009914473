"""No side effect is repeated or orphaned unasked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..errors import RepairError, SideEffectError
from ..validation.report import printable, quoted
from .case import Case
from .pool import Pool
from .verdict import is_entry, listing
from .views import Live


def refusal(
    case: Case, nodes: Iterable[str], what: str, acted: Sequence[str] = ()
) -> SideEffectError:
    names = list(dict.fromkeys(nodes))
    allow = ", ".join(f'"{name}"' for name in names)
    lines = [
        f"A repair of thread {quoted(case.verdict.report.thread_id)} would repeat or orphan the "
        f"side effects of {', '.join(names)}: {what}.",
        f"The thread is as it was. Permit that with allow=[{allow}], keep the results with "
        'saver.accept(graph, config, reason="…"), or say that a node is safe to repeat with '
        "declare(side_effects=False). Unless declared, a node has side effects if it runs tools, "
        "or ran after a person's answer. saver.plan lists all that may be in the way.",
    ]
    if acted:
        lines.append(f"Before it stopped, the repair ran {', '.join(dict.fromkeys(acted))}.")
    return SideEffectError("\n".join(map(printable, lines)), names)


class Guard:
    def __init__(self, case: Case, pool: Pool) -> None:
        self._case, self._verdict, self._pool = case, case.verdict, pool
        self._finished = self._verdict.acted | {
            task.name for task in pool.finished if self._verdict.acted_in(task)
        }
        # The nodes with side effects that the repair itself has run.
        self.acted: list[str] = []

    def before_running(self, live: Live, why: str, step: Sequence[Live]) -> None:
        """`step` holds the tasks that are scheduled with it."""
        if live.name in self._finished and not self._verdict.allows(live.name):
            raise refusal(self._case, [live.name], f"it would run again, as {why}", self.acted)
        if missing := self._verdict.left_out.get(live.name):
            raise RepairError(
                printable(f"{live.name} must run again, and last ran with {listing(missing)}, ")
                + "which this call leaves out. The thread is as it was. Pass the run's context= "
                "and the keys of its configurable."
            )
        scope, path = live.scope, live.scope.prefix + live.task.name
        if not is_entry(path) and scope.ledger.has_side_effects(path, scope.follows_approval):
            if step and not live.outer:
                self._check_still_on_path(live, step)
            self.acted.append(live.name)

    def _check_still_on_path(self, live: Live, step: Sequence[Live]) -> None:
        """Stop before a new side effect, if the repair is bound to be refused after it."""
        nodes = {other.task.name for other in step}
        ahead = nodes.union(*map(live.flow.after, nodes))
        outstanding = self._pool.outstanding_side_effects()
        if lost := [task.name for task in outstanding if task.name.partition("/")[0] not in ahead]:
            raise refusal(self._case, lost, "the thread would take another path", self.acted)

    def at_the_end(self, is_done: bool) -> None:
        if lost := [task.name for task in self._pool.outstanding_side_effects()]:
            what = "take another path" if is_done else "stop at an earlier point"
            raise refusal(self._case, lost, f"the thread would {what}", self.acted)
