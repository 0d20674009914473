"""Fitting a thread's latest checkpoints to renamed nodes and a new form of state.

`accept` and the saver's `migrations=` both do this. It passes no judgement on the thread's results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from .._langgraph import names
from ..runs.checkpointer import Checkpointer
from ..storage.backend import Transaction
from ..storage.reading import Stored
from ..storage.writing import Batch
from ..validation.baseline import baseline
from ..validation.evidence import resting_subgraphs
from ..validation.migrations import Migrate
from ..validation.record import Record, RunFlag
from ..validation.report import STRUCTURAL, Change
from ..validation.snapshots import is_under, shown
from ..validation.tool_calls import rename_in_review
from ..validation.verdict import Check
from .checkpoint_rewrite import CheckpointRewrite, graph_of, live_steps
from .foresight import lost_questions
from .history import RecordedStep
from .history_reader import HistoryReader
from .renames import Renames
from .state_conversion import Converted, StateConversion
from .target import Target


def known_nodes(tx: Transaction, target: Target, check: Check) -> set[str]:
    """The nodes and tools that the thread's graphs had. Without any, those that it has met."""
    known: set[str] = set()
    record = check.record
    for source in record.sources() if record else ():
        if capture := check.snapshot(source.graph):
            known.update(capture.paths())
    if record:  # An earlier migration may have renamed them since.
        known.update(shown(path) for path, _ in record.uses)
    for step in live_steps(_step_at(tx, target, check.head)):
        known.update(task.name for task in step.tasks)
        met = step.stored.skeleton[0]["versions_seen"]
        known.update(step.run.prefix + node for node in met if not node.startswith("__"))
    return known


def _step_at(tx: Transaction, target: Target, stored: Stored) -> RecordedStep:
    reader = HistoryReader(tx, target.store, target.at.thread_id, target.current.captures.levels)
    return reader.read_run([stored]).steps[0]


class Restructuring:
    """One thread's restructuring: read it, `convert` its values, then `apply` and `set_records`."""

    def __init__(self, tx: Transaction, target: Target, check: Check, renames: Renames) -> None:
        self.renames = renames
        self._target = target
        self._is_head = check.with_pending
        found = (*check.report().changes, *check.new_input_report().changes)
        self._misfits = {c.node for c in found if c.kind in STRUCTURAL}
        self._head = _step_at(tx, target, check.head)
        resting = resting_subgraphs(tx, target.store, target.current, check.head)
        self._resting = [_step_at(tx, target, stored) for stored in resting]
        self._converted: dict[RecordedStep, Converted] = {}
        # Those of them that the user's function has seen, and not only a renaming of tools.
        self._migrated: set[RecordedStep] = set()
        self._new_ns: Callable[[str], str] = str

    @property
    def converts_values(self) -> bool:
        """Whether `convert` has been given a function for one of the checkpoints."""
        return bool(self._migrated)

    def by_path(self, given: Migrate | Mapping[str, Migrate] | None) -> Mapping[str, Migrate]:
        """A `migrate=` argument as a function for each subgraph's path, with "" for the root graph.

        A single function is for the root graph, for the subgraphs that share its keys, and for
        those whose state no longer fits.
        """
        if given is None or isinstance(given, Mapping):
            return given or {}
        levels = self._target.current.captures.levels
        found = {}
        for prefix, level in levels.items():
            name = shown(prefix).rstrip("/")
            if level.keys.keys() == levels[""].keys.keys() or name in self._misfits:
                found[name] = given
        return found

    def convert(self, functions: Mapping[str, Migrate]) -> None:
        """Work out the new values. It calls the user's code, so no transaction may be open."""
        target = self._target
        saver = Checkpointer(target.store, target.settings, target.serde)
        subgraphs = {shown(prefix).rstrip("/") for prefix in target.current.captures.levels}
        of_nodes = {path: own for path, own in functions.items() if path not in subgraphs}
        tool_names = self.renames.of_tools(target.current.snapshot.tool_paths)
        steps = {step.stored.row.ns: step for step in (*self._resting, *live_steps(self._head))}
        for step in steps.values():
            graph = graph_of(step, target.current, self.renames)
            prefix = (
                names.namespace_prefix(step.stored.row.ns)
                if step in self._resting
                else step.run.prefix
            )
            function = functions.get(self.renames.path(prefix).rstrip("/"))
            if graph is None or not (function or of_nodes or tool_names):
                continue

            def for_node(node: str, prefix: str = prefix) -> Migrate | None:
                return of_nodes.get(self.renames.path(prefix + node))

            codec = target.store.codec
            conversion = StateConversion(
                step, graph, saver, codec, function or dict, for_node, tool_names
            )
            self._converted[step] = conversion.run()
            if function or of_nodes:
                self._migrated.add(step)

    def apply(self, batch: Batch) -> None:
        """Rewrite the checkpoints. An earlier checkpoint than the latest is left as it is."""
        if self._is_head:
            rewrite = CheckpointRewrite(batch, self._target.current, self.renames)
            rewrite.apply(self._head, self._converted)
            self._new_ns = rewrite.new_ns

    def obstacles(self, batch: Batch) -> list[Change]:
        """After `apply`, what the graph still could not go on from.

        Call it before `set_records`: the old records say what the state was made for.
        """
        batch.flush()
        check = self._target.check(batch.tx, tolerate_damage=True)
        changes = check.with_subgraph_records(self._renamed).of_state()
        return [change for change in changes if change.kind in STRUCTURAL]

    def lost_questions(self, changes: Sequence[Change]) -> Iterator[Change]:
        """The open questions that the graph at hand, with these changes, would not ask again."""
        current = self._target.current
        tool_names = self.renames.of_tools(current.snapshot.tool_paths)
        for step in live_steps(self._head) if self._is_head else ():
            graph = graph_of(step, current, self.renames)
            for task in step.tasks:
                path = self.renames.path(task.name)
                if (
                    not task.is_asking
                    or task.subgraphs
                    or current.declared(path, "on_stale") == "ignore"
                ):
                    continue
                asked = [question.value for question in task.questions()]
                for question in asked:
                    rename_in_review(question, tool_names)
                node = graph.nodes.get(path.rpartition("/")[2]) if graph else None
                own = [change for change in changes if is_under(change.node, task.name)]
                yield from lost_questions(path, node, asked, own)

    def set_records(self, batch: Batch, change: Callable[[Record], Record]) -> None:
        """After `apply`, store each checkpoint's record under the new names and with `change`."""
        for step in live_steps(self._head) if self._is_head else [self._head]:
            if step.record:
                record = self._renamed(step.record)
            elif step is self._head:
                record = self._baseline(batch)
            else:
                continue
            if step in self._migrated:
                record = record.marked(RunFlag.MIGRATED)
            batch.set_record(self._new_ns(step.run.ns), step.stored.row.id, change(record).encode)

    def _baseline(self, batch: Batch) -> Record:
        batch.flush()
        check = self._target.check(batch.tx)
        return baseline(batch.tx, batch.store, check.current, check.head, self._is_head)

    def _renamed(self, record: Record) -> Record:
        renames = self.renames
        if not renames:
            return record
        names = {o.rpartition("/")[2]: n.rpartition("/")[2] for o, n in renames.given.items()}
        renamed = record.renamed(renames.path, names)
        if record.level is None:
            return renamed
        if record.breakpoints:
            prefix = shown(record.level)
            before, after = ([renames.node(prefix, n) for n in side] for side in record.breakpoints)
            renamed = replace(renamed, breakpoints=(before, after))
        return replace(renamed, level=renames.path(record.level))
