"""Proving threads one by one, and storing the proofs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cachetools import LRUCache
from langgraph.checkpoint.base import BaseCheckpointSaver

from .. import telemetry
from ..errors import CorruptCheckpointError, ThreadNotFoundError
from ..repair.history import RecordedRun
from ..repair.history_reader import HistoryReader
from ..repair.target import whoever
from ..runs.lease import is_held
from ..storage import captures, events, reading, threads
from ..storage.backend import Transaction
from ..storage.integrity import reporting_damage
from ..storage.keys import thread_key
from ..storage.reading import Stored
from ..storage.store import Store
from ..storage.writing import Batch, ThreadWriter
from ..validation.checker import Checker
from ..validation.in_advance import as_a_run_gets_it
from ..validation.record import Record, RunFlag, record_in
from ..validation.report import UNSET, Change, Changes
from ..validation.snapshots import Current, shown
from ..validation.surveying import is_context_function
from ..validation.verdict import Check, StaleUse, check_of
from .jobs import ContextToMake, Finding, ReplayJob
from .planning import Planner
from .process import SealedProcess
from .results import NodeProof, Proof, Proofs
from .sharing import sharing_key

_FINDINGS_REMEMBERED = 10_000


class _Reading(NamedTuple):
    """A thread at one moment."""

    check: Check
    # Its counter, which moves with every write.
    counter: int
    # Its current run. None if not all of that is stored.
    run: RecordedRun | None


class _Moved(Exception):
    """The thread has been written to, or is running."""


@dataclass
class Prover:
    """Proves the stale threads of one graph.

    Attributes:
        saver, store, checker: The saver with its database and its settings.
        graph: The compiled graph.
        process: Runs the replays.
        context: One context for all threads, or a function from a thread's id to its own.
        configurable: The `configurable` keys of the runs.
        stores: Whether the proofs are stored.
    """

    saver: BaseCheckpointSaver[Any]
    store: Store
    checker: Checker
    graph: Any
    process: SealedProcess
    context: Any
    configurable: Mapping[str, Any]
    stores: bool

    def __post_init__(self) -> None:
        self._findings: LRUCache[bytes, Finding] = LRUCache(_FINDINGS_REMEMBERED)
        self._replays = 0

    def prove(
        self, thread_ids: Iterable[str], on_progress: Callable[[int], object] | None
    ) -> Proofs:
        """Prove those of these threads that are stale."""
        proofs = Proofs()
        try:
            for thread_id in thread_ids:
                proof = self._prove(thread_id)
                if proof.nodes:
                    proofs.threads.append(proof)
                if on_progress:
                    on_progress(1)
        finally:
            self.process.close()
        proofs.replays = self._replays
        return proofs

    def _prove(self, thread_id: str) -> Proof:
        with telemetry.operation(
            "proof", thread_id=thread_id, version=self.checker.version
        ) as told:
            try:
                with reporting_damage(self.store, thread_id):
                    nodes = self._prove_nodes(thread_id)
            except (CorruptCheckpointError, ThreadNotFoundError) as error:
                nodes = [NodeProof("", "unknown", str(error))]
            proof = Proof(thread_id, tuple(dict.fromkeys(nodes)))
            told["outcome"], told["nodes"] = proof.outcome, [one.node for one in proof.nodes]
        return proof

    def _prove_nodes(self, thread_id: str) -> list[NodeProof]:
        context = self.context
        if is_context_function(self.graph, context):
            context = context(thread_id)
        context = as_a_run_gets_it(self.graph, context)
        bound = (self.graph.config or {}).get("configurable") or {}
        configurable = {**bound, **self.configurable, "thread_id": thread_id}
        current = self.checker.current(self.store, self.graph, context, configurable)
        found = self.store.read(lambda tx: self._read(tx, current, thread_id))
        check = found.check
        changes = check.report().changes
        if not changes:
            return []
        stale = [use for use in check.stale_uses() if any(c in changes for c in use.changes)]
        obstacle = _obstacle(found, changes)
        if obstacle:
            return [NodeProof(change.node, "unknown", obstacle) for change in changes]
        assert found.run is not None and check.record is not None
        provable = [use for use in stale if use.provable]
        if is_context_function(self.graph, self.context) and not _can_be_pickled(context):
            context = ContextToMake(self.context, current.source.ambient)
        planner = Planner(self.saver, check, provable, {"configurable": configurable}, context)
        outcomes = self._replay(planner, found.run, provable, current)
        record = check.record
        for use in provable:
            if outcomes[shown(use.key[0])].outcome == "same":
                basis = record.uses[use.key].basis(use.key[1])
                record = record.with_proof(use.key, check.present_basis(basis))
        left = _with_record(check, record).report().changes
        failed = [name for name, one in outcomes.items() if one.outcome != "same"]
        unsettled = [c for c in left if not any(_is_of(c, name) for name in failed)]
        nodes = [*outcomes.values(), *map(_unprovable, unsettled)]
        if self.stores and record != check.record:
            proven = [name for name in outcomes if name not in failed]
            try:
                self._store(found, record, proven, is_fresh=not left)
            except _Moved:
                said = "the thread went on while it was being proven. Prove it again"
                return [NodeProof(one.node, "unknown", said) for one in nodes]
        return nodes

    def _read(self, tx: Transaction, current: Current, thread_id: str) -> _Reading:
        thread = threads.find(tx, thread_key(thread_id))
        check = check_of(tx, self.store, self.checker, current, thread_id)
        line = _current_run(tx, self.store, check.head) if check.stale_uses() else None
        run = None
        if line:
            run = HistoryReader(tx, self.store, thread_id, current.prints.levels).read_run(line)
        return _Reading(check, thread.counter if thread else 0, run)

    def _replay(
        self, planner: Planner, run: RecordedRun, stale: list[StaleUse], current: Current
    ) -> dict[str, NodeProof]:
        """Replay until each node is shown to be the same in all its tasks, or is not in one."""
        failed: dict[str, NodeProof] = {}
        for planned in planner.jobs(run):
            if planned.needed.keys() <= failed.keys():
                continue
            same, problem = self._finding(planned.job, current)
            for name, numbers in planned.needed.items():
                if numbers <= same or name in failed:
                    continue
                if problem and problem.node == name:
                    failed[name] = NodeProof(name, problem.outcome, problem.reason)
                elif problem:
                    reason = f"in {problem.node or name}: {problem.reason}"
                    failed[name] = NodeProof(name, "unknown", reason)
                else:
                    failed[name] = NodeProof(name, "unknown", "the replay did not reach it")
        for name, reason in planner.obstacles.items():
            failed.setdefault(name, NodeProof(name, "unknown", reason))
        names = dict.fromkeys(shown(use.key[0]) for use in stale)
        return {name: failed.get(name) or NodeProof(name, "same") for name in names}

    def _finding(self, job: ReplayJob, current: Current) -> Finding:
        key = sharing_key(job, current)
        if key and key in self._findings:
            return self._findings[key]
        self._replays += 1
        finding = self.process.replay(job, current.snapshot)
        if key:
            self._findings[key] = finding
        return finding

    def _store(self, found: _Reading, record: Record, nodes: list[str], is_fresh: bool) -> None:
        check, store = found.check, self.store
        head = check.head
        encoders = {key: one.encode for key, one in check.current.by_digest().items()}
        encoders |= {file.version.digest: file.encode for file in check.files_to_store()}

        def write(tx: Transaction) -> None:
            thread = threads.find(tx, thread_key(head.thread_id), lock=True)
            if thread is None or thread.counter != found.counter or is_held(thread, tx.now()):
                raise _Moved
            batch = Batch(tx, ThreadWriter(store, head.thread_id), thread)
            captures.use(tx, store, thread.tk, encoders)
            batch.set_record("", head.row.id, record.encode)
            for live in check.evidence.subgraphs if is_fresh else ():
                # A subgraph that is built inside a node was replayed with that node.
                if live.record and live.record.level is None:
                    row = live.stored.row
                    batch.set_record(row.ns, row.id, live.record.marked(RunFlag.ADOPTS).encode)
            batch.flush()
            details = {"nodes": nodes, "version": self.checker.version}
            events.add(tx, store.codec, thread, "proof", whoever(), "proven the same", details)
            thread.summary = None
            threads.save(tx, thread)

        store.write(write)


def _current_run(tx: Transaction, store: Store, head: Stored) -> list[Stored] | None:
    """The run's checkpoints from its input on, or None if some are pruned or were never stored."""
    line = []
    for stored in reading.line_of(tx, store, head.thread_id, "", head.row.id):
        line.append(stored)
        record = record_in(stored.row.record)
        if stored.row.origin == "leap" or record is None:
            return None
        if record.marks & RunFlag.BEGINS_RUN and stored.row.origin != "fork":
            return line[::-1]
    return None


def _obstacle(found: _Reading, changes: Changes) -> str | None:
    """Why nothing of a thread can be replayed, if that is so."""
    check = found.check
    if check.pending_migrations:
        return "the thread has yet to go through a migration, which its next run applies"
    if not check.stale_uses():
        return "no proof overrules a finding about the graph's structure or its scope"
    if found.run is None:
        return 'not all of its run is stored. It was pruned, imported or run with durability="exit"'
    for change in changes:
        if change.kind == UNSET:
            return f"{change.name} is not set until the app has started"
    missing = check.context_left_out()
    if missing:
        return f"it ran with {', '.join(missing)}. Pass --context, --context-from or --configurable"
    return None


def _can_be_pickled(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except Exception:  # A class of the app's may raise anything.
        return False
    return True


def _with_record(check: Check, record: Record) -> Check:
    head = replace(check.evidence.head, record=record)
    return replace(check, evidence=replace(check.evidence, head=head))


def _is_of(change: Change, node: str) -> bool:
    """Whether the change is in the node or in one of its tools."""
    return node in (change.node, change.node.rpartition("/")[0])


def _unprovable(change: Change) -> NodeProof:
    said = {
        "declared": "what is declared has changed",
        "invalidated": "it was invalidated",
        "removed": "it is gone or renamed",
        "waiting": "it is waiting to run, but is gone or renamed",
    }.get(change.kind, f"{change.name} has changed")
    return NodeProof(change.node, "unknown", f"{said}, and no proof overrules that")
