"""Random graphs under random use: the same as on `InMemorySaver`, and stale exactly when due."""

import random

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import StateSnapshot

from langgraph_validated_saver import RepairError, ValidatedSaver
from tests.support.random_use import THREAD, Design, act

TURNS = 12


def described(snapshot):
    if not isinstance(snapshot, StateSnapshot):
        return None
    tasks = [
        (t.name, sorted(i.value for i in t.interrupts), bool(t.error), t.result, described(t.state))
        for t in snapshot.tasks
    ]
    metadata = snapshot.metadata or {}
    return snapshot.values, snapshot.next, metadata.get("step"), metadata.get("source"), tasks


def prune(saver, keep_last):
    saver.expire(0, status=["done", "paused", "failed"], keep_last=keep_last)


def accept(saver, graph):
    saver.invalidate("t")
    saver.accept(graph, THREAD, reason="nothing has changed")


def repair(saver, graph):
    saver.rerun(graph, THREAD)


def copy_and_back(saver, graph):
    for source, target in (("t", "copy"), ("copy", "t")):
        saver.copy_thread(source, target)
        saver.delete_thread(source)


def export_and_back(saver, graph):
    elsewhere = InMemorySaver()
    saver.export_to(elsewhere)
    saver.delete_thread("t")
    saver.import_from(elsewhere)


@pytest.mark.filterwarnings("ignore:.*has no fingerprints")
@pytest.mark.parametrize("seed", range(8))
def test_it_behaves_as_the_stock_saver_whatever_upkeep_is_done(database, seed):
    chance, stock, is_whole = random.Random(seed), Design(seed).compile(InMemorySaver()), True
    for turn in range(TURNS):
        # A new saver and a new graph each time, as after a restart.
        with ValidatedSaver(database) as saver:
            ours, move = Design(seed).compile(saver), f"{seed}.{turn}"
            assert act(ours, move, is_whole) == act(stock, move, is_whole)
            if chance.random() < 0.06:
                is_whole = False
                prune(saver, chance.randint(1, 3))
            if chance.random() < 0.3:
                chance.choice([copy_and_back, export_and_back, accept, repair])(saver, ours)

            state = ours.get_state(THREAD, subgraphs=True)
            assert described(state) == described(stock.get_state(THREAD, subgraphs=True))
            assert not saver.check(ours, THREAD).stale
            (row,) = saver.threads()
            assert (row.status == "done") == (not state.tasks)
    with saver:
        assert saver.verify() == []
        if is_whole:
            histories = ([*map(described, g.get_state_history(THREAD))] for g in (ours, stock))
            assert next(histories) == next(histories)


def with_a_part_in(run, snapshot):
    """The nodes that the state shows to have finished in this run, or to have asked."""
    found = {entry.split()[1] for entry in snapshot.values["log"] if entry.split()[0] == run}
    for task in snapshot.tasks:
        if not task.result:
            found.update(one.value for one in task.interrupts)
            if isinstance(task.state, StateSnapshot) and task.state.values:
                found |= with_a_part_in(run, task.state)
    return found


@pytest.mark.parametrize("seed", range(12))
def test_an_edit_is_stale_exactly_if_its_node_has_a_part_in_the_run(seed):
    chance, saver, is_whole = random.Random(seed), ValidatedSaver(), True
    design = Design(seed, subgraphs_remember=False)
    graph = design.compile(saver)
    edits = {name: Design(seed, name, False).compile(saver) for name in design.leaves}
    for turn in range(TURNS):
        act(graph, f"{seed}.{turn}", is_whole)
        if chance.random() < 0.06:
            is_whole = False
            prune(saver, 1)

        state = graph.get_state(THREAD, subgraphs=True)
        stale = {name for name, edited in edits.items() if saver.check(edited, THREAD).stale}
        assert stale == with_a_part_in(state.values["run"], state)


@pytest.mark.parametrize("seed", range(12))
def test_after_accept_an_edited_graph_goes_on_as_on_the_stock_saver(seed):
    chance, saver, memory, edited = random.Random(seed), ValidatedSaver(), InMemorySaver(), None
    for turn in range(TURNS):
        if turn and chance.random() < 0.4:
            edited = chance.choice(Design(seed).leaves)
            saver.accept(Design(seed, edited).compile(saver), THREAD, reason="only a word")
        ours, stock = (Design(seed, edited).compile(one) for one in (saver, memory))

        move = f"{seed}.{turn}"
        assert act(ours, move, may_travel=False) == act(stock, move, may_travel=False)
        states = (described(graph.get_state(THREAD, subgraphs=True)) for graph in (ours, stock))
        assert next(states) == next(states)


def entries_of(run, node, snapshot):
    found = [entry for entry in snapshot.values["log"] if entry.startswith(f"{run} {node} ")]
    for task in snapshot.tasks:
        if isinstance(task.state, StateSnapshot) and task.state.values:
            found += entries_of(run, node, task.state)
    return found


@pytest.mark.filterwarnings("ignore:.*was not made again")
@pytest.mark.parametrize("seed", range(12))
def test_a_repair_leaves_nothing_of_the_old_node_or_else_changes_nothing(seed):
    chance, saver, design = random.Random(seed), ValidatedSaver(), Design(seed, None, False)
    graph = design.compile(saver)
    for turn in range(chance.randint(1, 8)):
        act(graph, f"{seed}.{turn}", may_travel=True)
    before = graph.get_state(THREAD, subgraphs=True)
    run = before.values["run"]
    node = chance.choice(sorted(with_a_part_in(run, before)) or design.leaves)
    edited = Design(seed, node, False).compile(saver)
    everything = [path for path in saver.fingerprint(edited).nodes if "__start__" not in path]

    try:
        saver.rerun(edited, THREAD | {"metadata": {"trace_id": "well"}}, allow=everything)
    except RepairError:
        assert graph.get_state(THREAD, subgraphs=True) == before
        return

    assert not saver.check(edited, THREAD).stale
    # The node's word, with no answer after it: one that ran again has to ask again.
    said = {
        entry.split()[2]
        for entry in entries_of(run, node, edited.get_state(THREAD, subgraphs=True))
    }
    assert said <= {"new"}
    for turn in range(8, 14):
        act(edited, f"{seed}.{turn}", may_travel=False)
    assert saver.verify() == []


@pytest.mark.parametrize("seed", range(12))
def test_the_outputs_are_those_that_the_state_was_made_of(seed):
    saver, design = ValidatedSaver(), Design(seed, subgraphs_remember=False)
    graph, leaves = design.compile(saver), [name for name in design.leaves if "_" not in name]
    for turn in range(TURNS):
        act(graph, f"{seed}.{turn}", may_travel=True, durabilities=["sync", "async"])

        log = graph.get_state(THREAD).values["log"]
        outputs = {entry for one in saver.outputs("t", leaves) for entry in one.value["log"]}
        assert outputs == {entry for entry in log if entry.split()[1] in leaves}
