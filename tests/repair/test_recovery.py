"""Crashed runs, missing history, and repairs that are themselves cut short."""

import asyncio
import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command

from langgraph_validated_saver import (
    RepairError,
    SideEffectError,
    StaleCheckpointError,
    StaleCheckpointWarning,
    ThreadBusyError,
    ValidatedSaver,
)
from tests.support.processes import start_python
from tests.support.releases import CONFIG, App, Crash

STEPS = """
class State(TypedDict):
    x: int
    a: int
    b: int
    c: int
def one(state):
    ran("one")
    return {"a": state["x"] + 1}
def two(state):
    ran("two")
    return {"b": state["a"] + 2}
def three(state):
    for done in range(progress().load(0), 2):
        crash_once(done)
        ran(done)
        progress().save(done + 1, done=done + 1, total=2)
    return {"c": state["b"] + 3}
builder = chain(State, one, two, three)
"""


def crashed(app, source=STEPS, **options):
    app.release(source)
    app.will_crash(1)
    with pytest.raises(Crash):
        app.graph.invoke({"x": 0}, CONFIG, **options)


@pytest.mark.parametrize(
    ("edit", "repaired", "resumed"),
    [
        (("+ 2}", "+ 20}"), ["two"], [0, 1]),
        (("+ 2}", "+ 4 // 2}"), ["two"], [1]),
        (("+ 3}", "+ 30}"), [], [0, 1]),
    ],
    ids=["other inputs", "same inputs", "other code"],
)
def test_progress_is_kept_only_for_the_same_code_and_inputs(app, rerun, edit, repaired, resumed):
    crashed(app)
    app.edit(*edit)
    rerun()
    assert app.calls() == repaired
    assert [(row.status, row.waiting_at) for row in app.saver.threads()] == [("failed", ("three",))]
    assert "c" in app.graph.invoke(None, CONFIG)
    assert app.calls() == resumed


def test_invalidated_progress_is_dropped(app, rerun):
    crashed(app)
    app.calls()
    assert app.saver.invalidate("t", "three") == 1
    rerun()
    app.graph.invoke(None, CONFIG)
    assert app.calls() == [0, 1]


def test_a_finished_parallel_task_is_redone_and_a_failed_one_is_not_run(app, rerun):
    fan = 'chain(State, one).add_node(two).add_node(three).add_edge("one", "two")'
    source = STEPS.replace("chain(State, one, two, three)", f'{fan}.add_edge("one", "three")')
    crashed(app, source.replace('state["b"]', 'state["a"]'))
    app.edit("+ 2}", "+ 20}")
    rerun()
    assert set(app.calls()) <= {"two"}
    assert app.graph.invoke(None, CONFIG) == {"x": 0, "a": 1, "b": 21, "c": 4}


@pytest.fixture
def automatic(tmp_path, database):
    with ValidatedSaver(database, on_stale="rerun") as saver:
        yield App(tmp_path, saver)


@pytest.mark.parametrize("is_async", [False, True])
def test_on_stale_rerun_repairs_a_crash_and_carries_on(automatic, is_async):
    crashed(automatic)
    graph = automatic.edit("+ 2}", "+ 20}")
    result = asyncio.run(graph.ainvoke(None, CONFIG)) if is_async else graph.invoke(None, CONFIG)
    assert (result["c"], automatic.calls()) == (24, ["two", 0, 1])
    assert [event.kind for event in automatic.saver.events("t")] == ["rerun"]


def test_on_stale_rerun_stops_at_a_breakpoint_on_its_way(automatic):
    crashed(automatic)
    graph = automatic.edit("+ 1}", "+ 10}")
    graph.invoke(None, CONFIG, interrupt_before=["two"])
    assert (automatic.calls(), automatic.state().next) == (["one"], ("two",))


def test_on_stale_rerun_does_not_repair_for_a_call_that_names_a_checkpoint(automatic):
    crashed(automatic)
    stored, graph = automatic.everything_stored(), automatic.edit("+ 2}", "+ 20}")
    with pytest.raises(StaleCheckpointError, match="with no checkpoint_id"):
        graph.invoke(None, automatic.state().config)
    assert (automatic.calls(), automatic.everything_stored()) == ([], stored)


def test_each_node_may_say_what_its_change_leads_to(app):
    source = STEPS.replace("def one", '@declare(on_stale="ignore")\ndef one')
    crashed(app, source.replace("def two", '@declare(on_stale="rerun")\ndef two'))
    app.edit("+ 1}", "+ 10}", "+ 2}", "+ 20}")
    assert (app.graph.invoke(None, CONFIG)["c"], app.calls()) == (24, ["two", 0, 1])
    app.edit('"rerun"', '"warn"', "+ 20}", "+ 200}")
    with pytest.warns(StaleCheckpointWarning):
        assert app.graph.invoke(None, CONFIG)["c"] == 24


@pytest.mark.parametrize("loss", ["exit", "pruned"])
@pytest.mark.parametrize("stop", [None, ["three"]], ids=["finished", "paused"])
def test_without_history_the_input_is_asked_for(app, rerun, loss, stop):
    durability = "exit" if loss == "exit" else "sync"
    app.release(STEPS).invoke({"x": 0}, CONFIG, durability=durability, interrupt_before=stop)
    if loss == "pruned":
        app.saver.prune(["t"])
    app.edit("+ 2}", "+ 20}")
    with pytest.raises(RepairError, match=f"{loss}.*input="):
        rerun()
    assert app.saver.plan(app.graph, CONFIG, input={"x": 0}).will_run[:2] == ("one", "two")
    assert rerun(input={"x": 0})["b"] == 21
    assert app.state().next == tuple(stop or ())
    assert app.graph.invoke(None, CONFIG)["c"] == 24


def test_without_history_side_effects_are_still_known(app, rerun):
    app.release(STEPS.replace("def one", "@declare(side_effects=True)\ndef one"))
    app.graph.invoke({"x": 0}, CONFIG, durability="exit")
    app.edit("+ 2}", "+ 20}")
    with pytest.raises(SideEffectError, match="one"):
        rerun(input={"x": 0})
    assert app.calls() == []


def test_an_imported_result_is_not_reused_and_what_followed_an_answer_is_guarded(app, rerun):
    app.release(STEPS.replace(", three)", ")").replace("+ 1}", '+ interrupt("?")}'))
    stock = app.compile(InMemorySaver())
    for given in ({"x": 0}, Command(resume=1)):
        stock.invoke(given, CONFIG)
    app.saver.import_from(stock.checkpointer)
    with pytest.raises(SideEffectError, match="two"):
        rerun(input={"x": 0})
    assert "__interrupt__" in rerun(input={"x": 0}, allow=["two"])


def test_an_imported_run_is_redone_from_the_new_entry(app, rerun):
    app.release(STEPS.replace(", three)", ")"))
    stock = app.compile(InMemorySaver())
    stock.invoke({"x": 0}, CONFIG)
    app.saver.import_from(stock.checkpointer)
    app.edit("State, one", 'State, ("screen", lambda state: ran("screen")), one')
    rerun(input={"x": 0})
    assert app.calls() == ["screen", "one", "two"]


def test_a_cancelled_repair_frees_the_thread(app):
    source = STEPS.replace("def two", "async def two")
    app.release(source.replace('ran("two")', 'await asyncio.sleep(state["a"] // 10 * 60)'))

    async def scenario():
        before = await app.graph.ainvoke({"x": 0}, CONFIG)
        repair = asyncio.create_task(app.saver.arerun(app.edit("+ 1}", "+ 10}"), CONFIG))
        while not app.calls():
            await asyncio.sleep(0.01)
        repair.cancel()
        await asyncio.wait([repair])
        assert app.state().values == before
        return await app.saver.aaccept(app.graph, CONFIG, reason="It takes too long.")

    assert asyncio.run(scenario()).kind == "accept"


HANDLED = """
class State(TypedDict):
    n: int
    log: Annotated[list, operator.add]
def first(state):
    return {"n": 1}
def flaky(state):
    raise ValueError("no")
@declare(side_effects=True)
def refund(state):
    ran("refund")
    return Command(update={"log": ["refunded"]}, goto="last")
builder = chain(State, first).add_node(flaky, error_handler=refund).add_edge("first", "flaky")
builder.add_node("last", lambda state: {"log": ["last"]})
"""


def test_an_error_handlers_side_effect_is_not_repeated_unasked(app, rerun):
    before = app.release(HANDLED).invoke({"n": 0}, CONFIG)
    app.edit('["last"]', '["end"]')
    assert (rerun()["log"], app.calls()) == (["refunded", "end"], [])
    app.edit('{"n": 1}', '{"n": 2}')
    with pytest.raises(SideEffectError) as refusal:
        rerun()
    assert app.calls() == []
    assert rerun(allow=refusal.value.nodes) == {**before, "n": 2, "log": ["refunded", "end"]}


def test_an_encrypted_thread_is_repaired_and_stays_unreadable(tmp_path):
    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
    with ValidatedSaver(tmp_path / "runs.db", serde=serde) as saver:
        app = App(tmp_path, saver)
        app.release(STEPS).invoke({"x": 0}, CONFIG)
        assert saver.rerun(app.edit("+ 2}", '+ len("confidential")}'), CONFIG)["c"] == 16
    assert b"confidential" not in b"".join(p.read_bytes() for p in tmp_path.glob("runs.db*"))


def test_the_sql_view_shows_the_repaired_branch(tmp_path):
    with ValidatedSaver(tmp_path / "runs.db", queryable=True) as saver:
        app = App(tmp_path, saver)
        app.release(STEPS.replace("two, three", '("in", chain(State, two).compile())'))
        app.graph.invoke({"x": 0}, CONFIG)
        saver.rerun(app.edit("+ 1}", "+ 2 - 1}"), CONFIG)
        saver.accept(app.edit("one", "uno"), CONFIG, reason="renamed", renames={"one": "uno"})
    with closing(sqlite3.connect(tmp_path / "runs.db")) as connection:
        nodes = connection.execute("SELECT node FROM vs_outputs ORDER BY node").fetchall()
    assert nodes == [("in",), ("in/two",), ("uno",)]


def test_a_repair_holds_the_thread_and_is_hidden_until_it_ends(app):
    source = STEPS.replace('ran("two")', "GATE.pop()()") + "GATE = [lambda: None]"
    before = app.release(source).invoke({"x": 0}, CONFIG)
    app.edit("+ 1}", "+ 10}")
    inside, go_on = threading.Event(), threading.Event()
    app.module.GATE.append(lambda: (inside.set(), go_on.wait(60)))
    repair = threading.Thread(target=app.saver.rerun, args=(app.graph, CONFIG))
    repair.start()
    try:
        assert inside.wait(60)
        assert (app.state().values, app.saver.output("t", "one")) == (before, {"a": 1})
        with pytest.raises(ThreadBusyError):
            app.graph.invoke({"x": 5}, CONFIG)
    finally:
        go_on.set()
        repair.join()
    assert app.state().values["c"] == 15


KILLED_REPAIR = """
    import os, pathlib, signal, sys
    from langgraph_validated_saver import ValidatedSaver
    from langgraph_validated_saver.storage import events
    from tests.support import releases

    def die(*what):
        os.kill(os.getpid(), signal.SIGKILL)

    database, folder, source, moment = sys.argv[1:]
    app = releases.App(pathlib.Path(folder), ValidatedSaver(database))
    app.release(source)
    if moment == "publishing":
        events.add = die
    else:
        class Fatal(list):
            def append(self, what):
                if str(what) == moment:
                    die()
        releases._calls = Fatal()
    app.saver.rerun(app.graph, releases.CONFIG, force=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["one", "two", "1", "publishing"])
def test_a_killed_repair_leaves_the_old_head_and_can_be_run_again(app, database, tmp_path, moment):
    app.release(STEPS).invoke({"x": 0}, CONFIG)
    stored = app.everything_stored()
    app.edit("+ 1}", "+ 10}")
    os.mkdir(folder := tmp_path / "other")
    with start_python(KILLED_REPAIR, database, folder, app.source, moment) as process:
        assert process.wait(120) == -signal.SIGKILL, process.stderr.read()
    assert app.everything_stored() == stored
    assert app.saver.threads()[0].status == "done"
    assert app.saver.rerun(app.graph, CONFIG)["c"] == 15
