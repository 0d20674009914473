"""Redoing what changed. The new branch grows in memory, and is published in one transaction."""

from __future__ import annotations

import asyncio
import logging
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from .._langgraph import names, steering
from .._langgraph.loop import Breakpoints
from .._langgraph.routing import has_routers
from ..errors import RepairError, StaleCheckpointError, StaleCheckpointWarning
from ..runs import questions
from ..runs.checkpointer import Checkpointer
from ..runs.repaired_questions import settle_ids, with_ids
from ..storage import copying, events, outputs, threads
from ..storage.backend import Transaction
from ..storage.connect import open_backend
from ..storage.store import Store
from ..storage.writing import Batch
from ..validation.record import RunFlag
from ..validation.report import describe, quoted
from .changes import listing
from .forecast import Forecast, unaffected
from .plan import Entry, Plan, tally
from .release_migrations import migrate_thread
from .replay.director import RepairDirector
from .replay.live import RecordedStates
from .side_effects import guard
from .stale_run import SAME_INPUT, StaleRun
from .starting_point import load_stale_run
from .target import Target, commit, session_for, take, whoever

log = logging.getLogger("langgraph_validated_saver")


@dataclass(frozen=True)
class Request:
    input: Any = SAME_INPUT
    allow: Collection[str] = ()
    force: bool = False
    # Those of the call on whose behalf on_stale="rerun" repairs.
    breakpoints: Breakpoints | None = None
    # Whether the app is handed the result, and so has the questions in it.
    returns_questions: bool = True


def forecast(tx: Transaction, target: Target, request: Request) -> Plan:
    return Forecast(load_stale_run(tx, target, request.input, request.allow)).plan()


@dataclass(frozen=True)
class Call:
    """A method of the graph. The driver picks its sync or its async form."""

    method: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Rerun:
    """One repair. `begin`, `publish` and `close` block on the database."""

    replay: RepairDirector

    def __init__(self, target: Target, request: Request) -> None:
        self._target, self._request = target, request
        self._session = session_for(target.store, target.settings, target.at.thread_id)
        store = target.store
        self._scratch = Store(open_backend(":memory:"), store.codec, store.queryable)
        self.result: Any = None
        self._warnings: list[str] = []
        # What the thread asked before, and the id that users see for each question of the result.
        self._asked: list[questions.Asked] = []
        self._shown_ids: dict[str, str] = {}

    def run(self) -> Any:
        try:
            self.begin()
            for call in self._calls():
                with self._calling():
                    method = getattr(self._target.current.graph, call.method)
                    self.result = method(*call.arguments, **call.options)
            self.publish()
        finally:
            self.close()
        return self._finish()

    async def arun(self) -> Any:
        lane = self._target.store.reading
        try:
            await lane.call(self.begin)
            for call in self._calls():
                with self._calling():
                    method = getattr(self._target.current.graph, f"a{call.method}")
                    self.result = await method(*call.arguments, **call.options)
            await lane.call(self.publish)
        finally:
            # Shielded, or a second cancellation would leave the thread held.
            await asyncio.shield(asyncio.wrap_future(lane.submit(self.close)))
        return self._finish()

    def begin(self) -> None:
        migrate_thread(self._target)

        def read(tx: Transaction) -> tuple[StaleRun, copying.Dump | None]:
            case = load_stale_run(tx, self._target, self._request.input, self._request.allow)
            self._refuse_early(case)
            _, self._asked = questions.load_thread(tx, self._target.store, self._session.thread_id)
            return case, copying.dump(tx, self._session.tk)

        case, rows = take(self._session, read)

        def restore(tx: Transaction) -> None:
            if rows:
                copying.replace_thread(tx, threads.lock(tx, self._session.thread_id), rows)

        self._scratch.write(restore)
        location = self._target.store.backend.location
        self.replay = RepairDirector(case, location, self._request.breakpoints or ([], []))
        settings = replace(self._target.settings, on_busy="raise", director=self.replay)
        self._saver = Checkpointer(self._scratch, settings, self._target.serde)
        self.replay.old = RecordedStates(self._saver)
        if base := case.salvage:
            place: Any = {"configurable": {"thread_id": self._session.thread_id}}
            self._saver.put(
                place, base.checkpoint, base.metadata, base.checkpoint["channel_versions"]
            )

    def _refuse_early(self, case: StaleRun) -> None:
        report = case.verdict.report
        if report.worker_out_of_date and not self._request.force:
            raise StaleCheckpointError(report.refusal(), report)
        if blocked := Forecast(case).surely_blocked:
            raise guard.refusal(case, blocked, next(iter(blocked.values())))

    def _calls(self) -> Iterator[Call]:
        """One run, and another after each edit that is made again."""
        case, target = self.replay.case, self._target
        graph = target.current.graph
        config = steering.config_on(graph, target.config, self._saver, len(case.past.steps))
        base = {"checkpoint_id": case.base_id, "checkpoint_ns": ""} if case.base_id else {}
        options = {"context": target.context, "durability": "async"}
        start = {**config, "configurable": {**config["configurable"], **base}}
        yield Call("invoke", (None if case.input is SAME_INPUT else case.input, start), options)
        while self.replay.edit and not self.replay.failure:
            (edit, ids), self.replay.edit = self.replay.edit, None
            if edit.updates:
                routed = {name for name, node in graph.nodes.items() if has_routers(node)}
                routed |= set(filter(case.routes_changed, graph.nodes))
                yield Call("bulk_update_state", (config, [edit.as_updates(ids, routed)]), {})
            yield Call("invoke", (edit.as_input(ids) if edit.given else None, config), options)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with steering.outside_any_node():
                yield
        except Exception as error:
            if self.replay.failure:  # The error came of stopping the run.
                raise self.replay.failure from None
            error.add_note("The repair was given up, and the thread is as it was.")
            raise

    def publish(self) -> None:
        replay, session = self.replay, self._session
        case, found = replay.case, session.found
        if replay.failure:
            raise replay.failure
        if not case.has_work or found is None:
            return
        rows = self._scratch.read(partial(self._new_rows, after_seq=found.counter))
        unmet = (edit.step for edit in replay.unmet_edits())
        replay.decider.guard.at_the_end(rows.thread.status == "done", unmet)
        self._warnings = list(self._losses())
        steps = tally([*unaffected(case), *replay.decider.log, *self._dropped()])
        details = {
            "changes": [change.to_dict() for change in case.verdict.report.changes],
            "steps": [asdict(step) for step in steps],
            "replaced": case.head.stored.row.id,
            "allow": list(self._request.allow),
            "new_input": case.input is not SAME_INPUT,
            "warnings": self._warnings,
        }
        # A crashed run is no more waiting for a human than it was.
        asks = replay.at_breakpoint or bool(names.questions_of(self.result))
        keeps_status = found.status in ("failed", "abandoned") and not asks

        def change(batch: Batch) -> None:
            thread, now = batch.thread, batch.thread.updated_at
            copying.restore(batch.tx, thread, rows)
            thread.updated_at = now
            if keeps_status and thread.status == "paused":
                thread.status = found.status
            reason = "new input" if case.input is not SAME_INPUT else "stale results"
            events.add(batch.tx, batch.store.codec, thread, "rerun", whoever(), reason, details)
            outputs.refresh_json(batch.tx, batch.store, thread.thread_id)
            self._shown_ids = settle_ids(batch, self._asked, replay.shows_the_same)

        commit(session, change)
        for step in steps:
            log.info("Repair of thread %s: %s", quoted(session.thread_id), step)

    def _new_rows(self, tx: Transaction, after_seq: int) -> copying.Dump:
        at_head = replace(self._target, at=replace(self._target.at, checkpoint_id=None))
        report = at_head.check(tx, self._scratch).report()
        rows = copying.dump(tx, self._session.tk, after_seq)
        if report.stale or rows is None:
            lines = "\n".join(describe(report.changes))
            raise RepairError(
                f"Thread {quoted(report.thread_id)} would still be stale after a repair:\n{lines}\n"
                "It is as it was. Mend it with saver.accept(graph, config, reason=…, migrate=…)."
            )
        return rows

    def _dropped(self) -> Iterator[Entry]:
        met = {name for name, _, _ in self.replay.decider.log}
        for task in self.replay.decider.pool.finished:
            if task.name not in met:
                yield task.name, "drop", "it is no longer on the thread's path"

    def _losses(self) -> Iterator[str]:
        for edit, why in self.replay.unmet_edits().items():
            yield f"{edit} was not made again: {why}."
        if (base := self.replay.case.salvage) and base.emptied:
            yield base.warning()
        if dropped := self.replay.case.dropped_input:
            yield f"Its input had {listing(dropped)}, which this graph has no key for."
        for step in self.replay.case.past.steps[1:]:
            if step.record and step.record.marks & RunFlag.MIGRATED:
                yield f"The migration after step {step.stored.step} was not made again."

    def close(self) -> None:
        try:
            self._session.end()
        finally:
            self._scratch.backend.close()

    def _finish(self) -> Any:
        case = self.replay.case
        if self._warnings:
            name = quoted(self._session.thread_id)
            advice = (
                "Check its state, and edit it again if need be. Its history has the old branch."
            )
            message = " ".join([f"Thread {name} was repaired.", *self._warnings, advice])
            warnings.warn(StaleCheckpointWarning(message, case.verdict.report), stacklevel=4)
        if case.has_work:
            asked = with_ids(names.questions_of(self.result), self._shown_ids)
            given = list(self._shown_ids.values())
        else:
            asking = (task for task in case.head.tasks if task.asks)
            asked = [question for task in asking for question in task.standing(names.INTERRUPT)]
            given = [one.id for one in self._asked if one.is_open]
        if self._request.returns_questions:
            self._target.settings.given_questions.add(given)
        return names.with_questions(self.result, asked)
