"""A repair that fails or is killed leaves what it has paid for to the next one."""

import os
import signal

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_validated_saver import SideEffectError, ValidatedSaver
from tests.support.processes import start_python
from tests.support.releases import CONFIG, App, Crash

BATCH = """
class State(TypedDict):
    done: Annotated[list, operator.add]
    summary: str
def work(job):
    ran(job["n"])
    crash_once(job["n"])
    return {"done": [f"old {job['n']}"]}
def sum_up(state):
    crash_once("sum_up")
    return {"summary": ", ".join(state["done"])}
builder = StateGraph(State).add_sequence([work, sum_up])
builder.add_conditional_edges(START, lambda _: [Send("work", {"n": n}) for n in range(20)])
"""
ONE_AT_A_TIME = {**CONFIG, "max_concurrency": 1}
ALL = list(range(20))
NEW = [f"new {n}" for n in ALL]


def failed_at(app, rerun, point, source=BATCH, **options):
    app.release(source).invoke({}, ONE_AT_A_TIME)
    app.edit("old ", "new ")
    app.will_crash(point)
    with pytest.raises(Crash):
        rerun(**options)
    assert sorted(app.calls()) == ALL


def test_only_the_send_that_failed_is_paid_for_again(app, rerun):
    failed_at(app, rerun, 19)
    assert app.state().values["done"][0] == "old 0"
    assert (rerun()["done"], app.calls()) == (NEW, [19])
    assert [one.value["done"][0] for one in app.saver.outputs("t", "work")] == NEW[::-1]


def test_a_later_node_that_failed_can_be_mended_meanwhile(app, rerun):
    failed_at(app, rerun, "sum_up")
    app.edit('", "', '"; "')
    assert (rerun()["summary"], app.calls()) == ("; ".join(NEW), [])


def test_the_work_of_other_code_is_not_reused(app, rerun):
    failed_at(app, rerun, "sum_up")
    app.edit("new ", "newer ")
    assert (rerun()["done"][0], sorted(app.calls())) == ("newer 0", ALL)


def test_invalidating_reaches_the_kept_work(app, rerun):
    failed_at(app, rerun, "sum_up")
    app.saver.invalidate("t", "work")
    rerun()
    assert sorted(app.calls()) == ALL


def test_kept_work_serves_one_repair(app, rerun):
    failed_at(app, rerun, "sum_up")
    rerun()
    app.saver.invalidate("t", "work")
    rerun()
    assert sorted(app.calls()) == ALL


def test_ctrl_c_loses_nothing_that_had_finished(app):
    stop = 'if job["n"] == 19 and STOP: raise STOP.pop()'
    app.release(BATCH.replace('crash_once(job["n"])', stop) + "STOP = []").invoke({}, ONE_AT_A_TIME)
    app.edit("old ", "new ")
    app.module.STOP.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        app.saver.rerun(app.graph, CONFIG)
    app.calls()
    assert (app.saver.rerun(app.graph, CONFIG)["done"], app.calls()) == (NEW, [19])


REPAIR = """
    import pathlib, sys
    from langgraph_validated_saver import ValidatedSaver
    from tests.support import releases

    database, folder, source = sys.argv[1:]
    app = releases.App(pathlib.Path(folder), ValidatedSaver(database))
    app.saver.rerun(app.release(source), releases.CONFIG)
"""


@pytest.mark.slow
def test_a_kill_loses_nothing_that_had_finished(app, database, tmp_path):
    die = f'if job["n"] == 19 and os.getpid() != {os.getpid()}: os.kill(os.getpid(), 9)'
    app.release("import os" + BATCH.replace('crash_once(job["n"])', die)).invoke({}, ONE_AT_A_TIME)
    app.edit("old ", "new ")
    (tmp_path / "other").mkdir()
    with start_python(REPAIR, database, tmp_path / "other", app.source) as process:
        assert process.wait(120) == -signal.SIGKILL, process.stderr.read()
    assert (app.saver.rerun(app.graph, CONFIG)["done"], app.calls()) == (NEW, [19])


def test_an_allowed_act_is_not_made_again_by_the_next_repair(app, rerun, world, server):
    source = world + BATCH.replace('crash_once(job["n"])', 'post(job["n"])')
    failed_at(app, rerun, "sum_up", source, allow=["work"])
    assert rerun(allow=["work"])["done"] == NEW
    assert len(server.requests) == 40


@pytest.mark.parametrize("point", ["tell", "sum_up"])
def test_a_new_act_of_a_failed_repair_is_neither_repeated_nor_orphaned(
    app, rerun, world, server, point
):
    app.release(world + BATCH).invoke({}, CONFIG)
    tell = 'def tell(state):\n    post("told")\n    crash_once("tell")\ndef sum_up'
    app.edit("def sum_up", tell, "work, sum_up", "work, tell, sum_up", '", "', '"; "')
    app.will_crash(point)
    with pytest.raises(Crash):
        rerun()
    if point == "tell":
        with pytest.raises(SideEffectError, match=r"tell sent POST.*did not end"):
            rerun()
    app.edit("work, tell, sum_up", "work, sum_up")
    with pytest.raises(SideEffectError, match="tell sent POST"):
        rerun()
    if point == "sum_up":
        app.edit("work, sum_up", "work, tell, sum_up")
        rerun()
    assert server.requests == ["POST /told"]


def test_kept_work_is_encrypted_moved_and_deleted_with_its_thread(tmp_path):
    def saver_with(name, key):
        serde = EncryptedSerializer.from_pycryptodome_aes(key=key * 32)
        return ValidatedSaver(tmp_path / name, serde=serde)

    with saver_with("runs.db", b"a") as first, saver_with("moved.db", b"b") as second:
        app = App(tmp_path, first)
        failed_at(app, lambda: first.rerun(app.graph, CONFIG), "sum_up")
        assert b"new 7" not in b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
        second.import_from(first)
        assert (second.rerun(app.compile(second), CONFIG)["done"], app.calls()) == (NEW, [])
        first.delete_thread("t")
        assert first._store.read(lambda tx: tx.rows("SELECT id FROM vs_kept_work")) == []
