"""Random sequences of storage calls, with `InMemorySaver` as the model of the right answer."""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.workloads import prose
from langgraph_validated_saver import ValidatedSaver
from tests.faults.graphs import thread

THREADS = ["a", "b", "c"]
threads = st.sampled_from(THREADS)
writers = st.sampled_from([0, 0, 1])
picks = st.integers(0, 30)
items = st.builds(prose, st.sampled_from([5, 300, 2000]), st.integers(0, 20))
# Each edit makes a channel's next value from its last, so that deltas of every kind are stored.
EDITS = {
    "append": lambda old, item: [*old, item],
    "slide": lambda old, item: [*old[1:], item],
    "insert": lambda old, item: [*old[:1], item, *old[1:]],
    "reverse": lambda old, item: old[::-1],
    "grow": lambda old, item: [*old, *item.split()[:20]],
    "replace": lambda old, item: [item],
    "same": lambda old, item: old,
    "empty": lambda old, item: None,
}
changes = st.dictionaries(st.sampled_from("xy"), st.tuples(st.sampled_from(list(EDITS)), items))
writes = st.lists(
    st.tuples(st.sampled_from(["x", "y", "__error__", "__resume__"]), items | st.none()),
    min_size=1,
    max_size=3,
)


def address(config):
    keys = ("thread_id", "checkpoint_ns", "checkpoint_id")
    return config and tuple(config["configurable"][key] for key in keys)


class Storage(RuleBasedStateMachine):
    """Two savers share the database, so that each one's caches go out of date."""

    def __init__(self, savers):
        super().__init__()
        self.savers, self.model, self.clock = savers, InMemorySaver(), 0

    @initialize()
    def start_empty(self):
        for name in THREADS:
            self.savers[0].delete_thread(name)

    @rule(by=writers, name=threads, namespace=st.sampled_from(["", "", "sub:1"]), changes=changes)
    def put(self, by, name, namespace, changes):
        config = thread(name, checkpoint_ns=namespace)
        self._put_after(by, self.model.get_tuple(config), config, changes)

    @rule(by=writers, name=threads, pick=picks, changes=changes)
    def fork(self, by, name, pick, changes):
        self._put_after(by, self._pick(name, pick), thread(name, checkpoint_ns=""), changes)

    @rule(by=writers, name=threads, pick=picks, task=st.sampled_from("pq"), writes=writes)
    def put_writes(self, by, name, pick, task, writes):
        if stored := self._pick(name, pick):
            for saver in (self.model, self.savers[by]):
                saver.put_writes(stored.config, writes, task)

    @rule(by=writers, source=threads, into=threads)
    def copy(self, by, source, into):
        if self._history(source) and not self._history(into):
            self.savers[by].copy_thread(source, into)
            self._copy_in_model(source, into)

    @rule(by=writers, name=threads)
    def prune(self, by, name):
        self.savers[by].prune([name], strategy="keep_latest")
        for namespace, checkpoints in self.model.storage[name].items():
            for old in sorted(checkpoints)[:-1]:
                del checkpoints[old]
                self.model.writes.pop((name, namespace, old), None)

    @rule(by=writers, name=threads)
    def delete(self, by, name):
        self.savers[by].delete_thread(name)
        self.model.delete_thread(name)

    @invariant()
    def histories_match(self):
        for name in THREADS:
            expected = self._history(name)
            assert self._view(self.savers[0].list(thread(name))) == self._view(expected)
            latest = self.savers[1].get_tuple(thread(name)), self.model.get_tuple(thread(name))
            assert (latest[0] and latest[0].checkpoint) == (latest[1] and latest[1].checkpoint)

    def teardown(self):
        assert not self.savers[0].verify()

    def _put_after(self, by, parent, config, changes):
        self.clock += 1
        checkpoint = parent.checkpoint if parent else empty_checkpoint()
        checkpoint["id"] = f"1f000000-0000-6000-8000-{self.clock:012}"
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        for channel, (edit, item) in changes.items():
            versions[channel] = self.clock  # The model files values by version, across forks.
            if (value := EDITS[edit](values.pop(channel, []), item)) is not None:
                values[channel] = value
        new = {channel: versions[channel] for channel in changes}
        for saver in (self.model, self.savers[by]):
            saver.put(parent.config if parent else config, checkpoint, {"step": self.clock}, new)

    def _copy_in_model(self, source, target):
        """`InMemorySaver` has no copy_thread or prune, so these edit its dictionaries."""
        for namespace, checkpoints in self.model.storage[source].items():
            self.model.storage[target][namespace] = dict(checkpoints)
        for table in (self.model.writes, self.model.blobs):
            for key in [key for key in table if key[0] == source]:
                table[target, *key[1:]] = type(table[key])(table[key])

    def _history(self, name):
        return list(self.model.list(thread(name)))

    def _pick(self, name, pick):
        history = self._history(name)
        return history[pick % len(history)] if history else None

    @staticmethod
    def _view(history):
        return {
            address(stored.config): (
                stored.checkpoint,
                stored.metadata,
                address(stored.parent_config),
                stored.pending_writes,
            )
            for stored in history
        }


@pytest.mark.slow
def test_storage_behaves_as_the_model(saver, database):
    seeded = settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=25,
        stateful_step_count=50,
        suppress_health_check=list(HealthCheck),
    )
    with ValidatedSaver(database) as other:
        run_state_machine_as_test(lambda: Storage([saver, other]), settings=seeded)
