"""Redoing what changed. The new branch grows in memory, and is published in one transaction."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import telemetry
from .._langgraph import names, steering
from .._langgraph.loop import Breakpoints
from .._langgraph.routing import has_routers
from ..errors import RepairError, SideEffectError, StaleCheckpointError, StaleCheckpointWarning
from ..runs import questions
from ..runs.checkpointer import Checkpointer
from ..runs.questions import Asked
from ..runs.repaired_questions import settle_ids, with_ids
from ..runs.session import Session
from ..storage import copying, events, kept_work, outputs, threads
from ..storage.backend import Transaction
from ..storage.connect import open_backend
from ..storage.store import Store
from ..storage.writing import Batch
from ..validation.labels import LabelReader
from ..validation.report import describe, quoted
from .forecast import Forecast, steps_before_the_base
from .node_names import listing
from .plan import Plan, PlanStep, tally
from .release_migrations import migrate_thread
from .replay.director import RepairDirector
from .replay.kept_work import KeptWork
from .replay.states import RecordedStates
from .side_effects import guard
from .stale_run import SAME_INPUT, StaleRun
from .starting_point import load_stale_run
from .target import Target, commit, session_for, take, whoever


@dataclass(frozen=True)
class Request:
    """What the caller asks of a repair.

    Attributes:
        input, allow, force: The arguments of `ValidatedSaver.rerun`.
        breakpoints: Those of the call on whose behalf on_stale="rerun" repairs.
        returns_questions: Whether the app is handed the result, and so has the questions in it.
    """

    input: Any = SAME_INPUT
    allow: Collection[str] = ()
    force: bool = False
    breakpoints: Breakpoints | None = None
    returns_questions: bool = True


def forecast(tx: Transaction, target: Target, request: Request) -> Plan:
    """What the repair would do."""
    return Forecast(load_stale_run(tx, target, request.input, request.allow)).plan()


class Rerun:
    """One repair, to be made with `run` or `arun`. Both return what `invoke` would."""

    def __init__(self, target: Target, request: Request) -> None:
        self._target = target
        self._request = request
        self._session = session_for(target.store, target.settings, target.at.thread_id)
        store = target.store
        self._scratch = Store(open_backend(":memory:"), store.codec, store.queryable)

    def run(self) -> Any:
        """Repair the thread with the graph's sync methods."""
        with self._reporting() as fields:
            try:
                branch = self._begin()
                for call in branch.graph_calls():
                    with branch.giving_up_on_error():
                        branch.result = call.make()
                branch.finish()
                for call in branch.store_calls():
                    with branch.giving_up_on_error():
                        call.make()
                branch.publish()
            finally:
                self._close()
            fields.update(branch.summary())
        return branch.hand_over()

    async def arun(self) -> Any:
        """Repair it with the async ones. What blocks on the database runs on another thread."""
        lane = self._target.store.reading
        with self._reporting() as fields:
            try:
                branch = await lane.call(self._begin)
                for call in branch.graph_calls():
                    with branch.giving_up_on_error():
                        branch.result = await call.amake()
                await lane.call(branch.finish)
                for call in branch.store_calls():
                    with branch.giving_up_on_error():
                        await call.amake()
                await lane.call(branch.publish)
            finally:
                # Shielded, or a second cancellation would leave the thread held.
                await asyncio.shield(asyncio.wrap_future(lane.submit(self._close)))
            fields.update(branch.summary())
        return branch.hand_over()

    def _reporting(self) -> Any:
        version = self._target.settings.checker.version
        return telemetry.operation("repair", thread_id=self._session.thread_id, version=version)

    def _begin(self) -> _Branch:
        migrate_thread(self._target)
        found = take(self._session, self._read)
        return _Branch(self._target, self._request, self._session, self._scratch, found)

    def _read(self, tx: Transaction) -> _Found:
        store, request, tk = self._target.store, self._request, self._session.tk
        stale = load_stale_run(tx, self._target, request.input, request.allow)
        report = stale.changes.report
        if report.worker_out_of_date and not request.force:
            raise StaleCheckpointError(report.refusal(), report)
        blocked = Forecast(stale).surely_blocked
        if blocked:
            raise guard.refusal(stale.thread_id, blocked, next(iter(blocked.values())))
        rows = copying.dump(tx, tk)
        assert rows is not None
        return _Found(
            stale=stale,
            rows=rows,
            asked=questions.load_thread(tx, store, stale.thread_id)[1],
            kept=kept_work.load(tx, store.codec, tk),
            metadata=LabelReader(tx, store).metadata_of(rows.thread),
        )

    def _close(self) -> None:
        try:
            self._session.end()
        finally:
            self._scratch.backend.close()


class _Found(NamedTuple):
    """The thread as the repair finds it: its run, rows, questions, kept work and metadata."""

    stale: StaleRun
    rows: copying.Dump
    asked: list[Asked]
    kept: list[kept_work.KeptRow]
    metadata: Mapping[str, Any]


class _Call(NamedTuple):
    """A call of a method that has an async twin."""

    receiver: Any
    method: str
    arguments: tuple[Any, ...]
    options: Mapping[str, Any]

    def make(self) -> Any:
        return getattr(self.receiver, self.method)(*self.arguments, **self.options)

    def amake(self) -> Any:
        return getattr(self.receiver, f"a{self.method}")(*self.arguments, **self.options)


class _Branch:
    """The thread's new branch, from a copy in memory to the commit that publishes it.

    Args:
        session: Holds the thread in its own database.
        scratch: An empty database in memory.

    Attributes:
        result: What the graph last returned.
    """

    def __init__(
        self, target: Target, request: Request, session: Session, scratch: Store, found: _Found
    ) -> None:
        self._target = target
        self._request = request
        self._session = session
        self._scratch = scratch
        self._found = found
        self._stale = stale = found.stale
        self.result: Any = None
        self._new_rows: copying.Dump | None = None
        self._steps: tuple[PlanStep, ...] = ()
        self._losses: list[str] = []
        # The id that users see for each question of the result.
        self._shown_ids: dict[str, str] = {}

        scratch.write(
            lambda tx: copying.replace_thread(tx, threads.lock(tx, stale.thread_id), found.rows)
        )
        settings = replace(target.settings, on_busy="raise")
        reader = Checkpointer(scratch, settings, target.serde)
        self._kept = KeptWork(stale, session, found.kept)
        self._director = RepairDirector(
            stale,
            self._kept,
            RecordedStates(reader, scratch.codec),
            target.store.backend.location,
            request.breakpoints or ([], []),
        )
        self._saver = Checkpointer(
            scratch, replace(settings, director=self._director), target.serde
        )
        rebuilt = stale.base.rebuilt
        if rebuilt:
            place: Any = {"configurable": {"thread_id": stale.thread_id}}
            versions = rebuilt.checkpoint["channel_versions"]
            self._saver.put(place, rebuilt.checkpoint, rebuilt.metadata, versions)

    # Growing it

    def graph_calls(self) -> Iterator[_Call]:
        """One run of the graph, and another after each edit that is made again."""
        stale, director, graph = self._stale, self._director, self._target.current.graph
        config = self._config()
        options = {"context": self._target.context, "durability": "async"}
        at_base = dict(config["configurable"])
        if stale.base.checkpoint_id:
            at_base.update(checkpoint_id=stale.base.checkpoint_id, checkpoint_ns="")
        given = stale.input if stale.has_new_input else None
        yield _Call(graph, "invoke", (given, {**config, "configurable": at_base}), options)
        while director.due_edit and not director.failure:
            edit, new_ids = director.due_edit
            director.due_edit = None
            if edit.updates:
                routed = {name for name, node in graph.nodes.items() if has_routers(node)}
                routed.update(filter(stale.changes.routes_changed, graph.nodes))
                updates = [edit.as_updates(new_ids, routed)]
                yield _Call(graph, "bulk_update_state", (config, updates), {})
            yield _Call(graph, "invoke", (edit.as_input(new_ids), config), options)

    def _config(self) -> Any:
        """The caller's config. What it leaves open is as the recorded run had it."""
        graph, given, steps = (
            self._target.current.graph,
            self._target.config,
            self._stale.history.steps,
        )
        records = [step.brief_record for step in steps if step.brief_record]
        config = {**given, "metadata": {**self._found.metadata, **(given.get("metadata") or {})}}
        concurrency = [record.max_concurrency for record in records if record.max_concurrency]
        if concurrency and not config.get("max_concurrency"):
            config["max_concurrency"] = min(concurrency)
        limits = [record.recursion_limit for record in records if record.recursion_limit]
        if limits:
            config.setdefault("recursion_limit", limits[0])
        # The recorded steps may have taken several calls. But a node that reads `RemainingSteps`
        # has to find the limit as it was.
        more_steps = 0 if steering.managed_keys(graph) else len(steps)
        return steering.config_on(graph, config, self._saver, more_steps)

    @contextmanager
    def giving_up_on_error(self) -> Iterator[None]:
        """Make a call on behalf of the repair."""
        try:
            with steering.outside_any_node():
                yield
        except Exception as error:
            if self._director.failure:  # The error came of stopping the run.
                raise self._with_note(self._director.failure) from None
            error.add_note(
                "The repair was given up, and the thread's state is as it was. "
                "The next repair reuses the tasks that this one finished."
            )
            raise self._with_note(error)  # noqa: B904 (It is the same error.)

    def _with_note(self, error: Exception) -> Exception:
        nodes = self._kept.invalidated_nodes
        if nodes:
            error.add_note(
                f"{listing(nodes)} may have written outside the state again, so the old result is "
                "marked invalid. Repair the thread, or check what was written and accept it."
            )
        return error

    # Publishing it

    def finish(self) -> None:
        """Make sure that the branch may be published, and get ready for that."""
        director, accounts = self._director, self._director.accounts
        try:
            if director.failure:
                raise director.failure
            if not self._stale.has_work:
                return
            self._new_rows = self._scratch.read(self._rows_to_publish)
            unedited = [edit.step for edit in director.edits.not_made(accounts.matcher.reused)]
            is_done = self._new_rows.thread.status == "done"
            accounts.guard.at_the_end(is_done, unedited, accounts.stores.written_keys())
            director.edits.at_the_end(accounts.matcher.reused)
        except (RepairError, SideEffectError) as error:
            raise self._with_note(error)  # noqa: B904 (It is the same error.)
        self._steps = tally([*steps_before_the_base(self._stale), *self._task_steps()])
        self._losses = list(director.edits.discarded)
        if self._stale.dropped_input_keys:
            keys = listing(self._stale.dropped_input_keys)
            self._losses.append(f"Its input had {keys}, which this graph has no key for.")
        # The Store is written next, and the process may die before the commit after that.
        for name, replaced in accounts.stores.writers:
            self._kept.invalidate(name, replaced)

    def _rows_to_publish(self, tx: Transaction) -> copying.Dump:
        at_head = replace(self._target, at=replace(self._target.at, checkpoint_id=None))
        report = at_head.check(tx, self._scratch).report()
        rows = copying.dump(tx, self._session.tk, after_seq=self._found.rows.thread.counter)
        if report.stale or rows is None:
            lines = "\n".join(describe(report.changes))
            raise RepairError(
                f"Thread {quoted(report.thread_id)} would still be stale after a repair:\n{lines}\n"
                "It is as it was. Mend it with saver.accept(graph, config, reason=…, migrate=…)."
            )
        return rows

    def _task_steps(self) -> Iterator[PlanStep]:
        log = self._director.decider.log
        yield from log
        met = {step.node for step in log}
        for task in self._stale.finished_tasks:
            if task.name not in met:
                yield PlanStep(task.name, "drop", "it is no longer on the thread's path")

    def store_calls(self) -> Iterator[_Call]:
        """The writes to LangGraph's Store that were held back."""
        for store, ops in self._director.accounts.stores.pending():
            yield _Call(store, "batch", (ops,), {})

    def publish(self) -> None:
        """Make the branch the thread's head, in one transaction."""
        stale, director, rows = self._stale, self._director, self._new_rows
        found = self._session.found
        if rows is None or found is None:
            return
        details = {
            "changes": [change.to_dict() for change in stale.changes.report.changes],
            "steps": [step.to_dict() for step in self._steps],
            "replaced": stale.head.stored.row.id,
            "allow": list(self._request.allow),
            "new_input": stale.has_new_input,
            "warnings": self._losses,
        }
        reason = "new input" if stale.has_new_input else "stale results"
        # A crashed run is no more waiting for a person than it was.
        asks = director.is_at_breakpoint or bool(names.questions_of(self.result))
        keeps_status = found.status in ("failed", "abandoned") and not asks

        def change(batch: Batch) -> None:
            thread, now = batch.thread, batch.thread.updated_at
            copying.restore(batch.tx, thread, rows)
            kept_work.clear(batch.tx, thread.tk)
            thread.updated_at = now
            if keeps_status and thread.status == "paused":
                thread.status = found.status
            self._shown_ids = settle_ids(batch, self._found.asked, director.shows_the_same)
            events.add(batch.tx, batch.store.codec, thread, "rerun", whoever(), reason, details)
            outputs.refresh_json(batch.tx, batch.store, thread.thread_id)

        self._session.queue.finish()
        commit(self._session, change)

    # Telling the caller

    def summary(self) -> dict[str, Any]:
        """The fields of the repair's log record."""
        if not self._stale.has_work:
            return {"outcome": "unneeded"}
        return {"nodes": list(dict.fromkeys(s.node for s in self._steps if s.action == "run"))}

    def hand_over(self) -> Any:
        """The graph's result, with the open questions under the ids that users see."""
        stale = self._stale
        if self._losses:
            name, losses = quoted(stale.thread_id), " ".join(self._losses)
            message = (
                f"Thread {name} was repaired. {losses} Check its state, and edit it again if need "
                "be. Its history has the old branch."
            )
            warnings.warn(StaleCheckpointWarning(message, stale.changes.report), stacklevel=4)
        if stale.has_work:
            asked = with_ids(names.questions_of(self.result), self._shown_ids)
            given = list(self._shown_ids.values())
        else:
            asked = [question for task in stale.head.tasks for question in task.questions()]
            given = [one.id for one in self._found.asked if one.is_open]
        if self._request.returns_questions:
            self._target.settings.given_questions.add(given)
        return names.with_questions(self.result, asked)
