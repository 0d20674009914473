"""No side effect is repeated or orphaned unasked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...errors import RepairError, SideEffectError
from ...validation.report import printable, quoted
from ..changes import listing
from ..history import RecordedRun, RecordedStep, RecordedTask
from ..replay.live import LiveTask
from ..replay.matcher import ResultMatcher
from ..stale_run import StaleRun
from .questions import WITHOUT_ASKING


def refusal(
    case: StaleRun, nodes: Iterable[str], what: str, acted: Sequence[str] = ()
) -> SideEffectError:
    names = list(dict.fromkeys(nodes))
    allow = ", ".join(f'"{name}"' for name in names)
    lines = [
        f"A repair of thread {quoted(case.verdict.report.thread_id)} would repeat or orphan the "
        f"side effects of {', '.join(names)}: {what}.",
        f"The thread is as it was. Permit that with allow=[{allow}], keep the results with "
        'saver.accept(graph, config, reason="…"), or say that a node is safe to repeat with '
        "declare(side_effects=False). Unless declared, a node has side effects if it runs tools, "
        "or ran after a person's answer or acted on it. saver.plan lists what may be in the way.",
    ]
    if acted:
        lines.append(f"Before it stopped, the repair ran {', '.join(dict.fromkeys(acted))}.")
    return SideEffectError("\n".join(map(printable, lines)), names)


class SideEffectGuard:
    def __init__(self, case: StaleRun, pool: ResultMatcher) -> None:
        self._case, self._pool = case, pool
        verdict = self._verdict = case.verdict
        guarded = [task for task in pool.finished if not verdict.allows(task.name)]
        # The results that must be reused. One that acted on an answer may be asked for anew.
        self._owed = [task for task in guarded if verdict.acted_in(task)]
        self._acting = verdict.acted | {task.name for task in self._owed}
        steps = (step for line in case.past.lines() for step in line.steps)
        self._acting.update(self._edited_away(steps))
        answered = [task for task in guarded if case.askers.acted_on_answer(task)]
        self._owed += answered
        self._asked_anew: dict[LiveTask, RecordedTask | None] = {}
        self._off_record = case.askers_off_record()
        self._asking = {*self._off_record, *(task.name for task in answered)}
        # The nodes with side effects that the repair itself has run.
        self._acted: list[str] = []

    def before_running(self, live: LiveTask, why: str, step: Sequence[LiveTask]) -> None:
        """`step` holds the tasks that are scheduled with it."""
        if live.name in self._acting and not self._verdict.allows(live.name):
            raise self._refusal([live.name], f"it would run again, as {why}")
        if live.name in self._asking:
            self._check_asks_again(live)
        if missing := self._verdict.left_out.get(live.name):
            raise RepairError(
                printable(f"{live.name} must run again, and last ran with {listing(missing)}, ")
                + "which this call leaves out. The thread is as it was. Pass the run's context= "
                "and the keys of its configurable."
            )
        scope, path = live.scope, live.scope.prefix + live.task.name
        assumed = scope.ledger.has_side_effects(path, scope.follows_approval)
        if assumed and self._verdict.has_side_effects(live.name, assumed):
            if step and not live.outer:
                self._check_still_on_path(live, step)
            self._acted.append(live.name)

    def _check_asks_again(self, live: LiveTask) -> None:
        past = self._pool.predecessor(live)
        if not self._case.askers.is_sure_to_ask(live.name, past):
            raise self._refusal([live.name], WITHOUT_ASKING)
        self._asked_anew[live] = past

    def subgraph_ended(self, outer: LiveTask, line: RecordedRun | None) -> None:
        """Stop before the code around a subgraph acts, if that has not put its question again."""
        was_answered = line is None or any(task.was_answered for task in line.tasks())
        if outer in self._asked_anew and was_answered:
            raise self._refusal([outer.name], WITHOUT_ASKING)

    def _check_still_on_path(self, live: LiveTask, step: Sequence[LiveTask]) -> None:
        """Stop before a new side effect, if the repair is bound to be refused after it."""
        nodes = {other.task.name for other in step}
        ahead = nodes.union(*map(live.flow.after, nodes))
        if lost := [name for name in self._outstanding() if name.partition("/")[0] not in ahead]:
            raise self._refusal(lost, "the thread would take another path")

    def at_the_end(self, is_done: bool, unmet_edits: Iterable[RecordedStep]) -> None:
        if lost := [*self._outstanding(), *self._edited_away(unmet_edits)]:
            what = "take another path" if is_done else "stop at an earlier point"
            raise self._refusal(lost, f"the thread would {what}")

    def _outstanding(self) -> list[str]:
        met = self._pool.used | {*self._asked_anew.values()}
        asked = {live.name for live in self._asked_anew}
        off_record = (name for name in self._off_record if name not in asked)
        return [*(task.name for task in self._owed if task not in met), *off_record]

    def _edited_away(self, steps: Iterable[RecordedStep]) -> list[str]:
        """An edit drops the results of its step. Without the edit, their nodes are due again."""
        verdict = self._verdict
        rows = (row for step in steps for row in step.edited_away if not verdict.allows(row.node))
        return [r.node for r in rows if verdict.has_side_effects(r.node, r.note.side_effects)]

    def _refusal(self, nodes: Iterable[str], what: str) -> SideEffectError:
        return refusal(self._case, nodes, what, self._acted)
