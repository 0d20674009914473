"""What a redone node writes to the Store or a file: nobody acts on it unseen."""

from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore

from langgraph_validated_saver import (
    SideEffectError,
    StaleAnswerError,
    StaleCheckpointError,
    ValidatedSaver,
)
from tests.repair.test_approvals import YES, questions
from tests.support.releases import CONFIG, App, Crash

DRAFTS = """
from pathlib import Path
from langgraph.config import get_store
from tests.repair.test_outside_the_state import STORES
class State(TypedDict):
    key: str
    size: int
    answer: str
    sent: str
def write(state):
    ran("write")
    text = "Refund 10."
    SAVE
    return {"key": "draft"}
def measure(state):
    crash_once("measure")
    return {"size": len(LOAD)}
def review(state):
    return {"answer": interrupt(f"Send {state['key']}?")}
def send(state):
    return {"sent": LOAD}
builder = chain(State, write, measure, review, send)
"""
PLACES = {
    "the graph's Store": (
        'get_store().put(("mail",), "draft", {"text": text})',
        'get_store().get(("mail",), state["key"]).value["text"]',
    ),
    "a Store by name": (
        'STORES[0].put(("mail",), "draft", {"text": text})',
        'get_store().search(("mail",))[0].value["text"]',
    ),
    "a Store that is read by name": (
        'get_store().put(("mail",), "draft", {"text": text})',
        'STORES[0].search(("mail",))[0].value["text"]',
    ),
    "a file": ('Path("draft").write_text(text)', 'Path(state["key"]).read_text()'),
}
IN_A_STORE = [place for place in PLACES if "Store" in place]
STORES = []
MORE = "Refund 10.", "Refund 9000."


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    STORES[:] = [InMemoryStore()]
    return STORES[0]


def start(app, place, **options):
    save, load = PLACES[place]
    source = DRAFTS.replace("SAVE", save).replace("LOAD", load)
    source = source.replace("def ", '@declare(ignore=["STORES"])\ndef ')
    app.release(source, store=STORES[0], **options).invoke({}, CONFIG)


@pytest.mark.parametrize("place", PLACES)
def test_an_approval_does_not_carry_over_to_another_draft_behind_the_same_key(app, rerun, place):
    start(app, place, interrupt_before=["send"])
    app.graph.invoke(YES, CONFIG)
    app.edit(*MORE)
    assert rerun()["size"] == len("Refund 9000.")
    assert questions(app) == ["Send draft?"]
    app.graph.invoke(YES, CONFIG)
    assert app.graph.invoke(None, CONFIG)["sent"] == "Refund 9000."


@pytest.mark.parametrize("place", PLACES)
def test_an_open_question_keeps_its_id_only_if_the_draft_is_the_same(app, rerun, place):
    start(app, place)
    (asked,) = app.saver.questions("t")
    app.edit('"Refund 10."', '"Refund " + str(10) + "."')
    rerun()
    assert [one.id for one in app.saver.questions("t")] == [asked.id]
    app.edit("str(10)", "str(90)")
    rerun()
    with pytest.raises(StaleAnswerError):
        app.answer("t", {asked.id: "yes"})


@pytest.mark.parametrize("place", IN_A_STORE)
def test_a_failed_repair_leaves_the_store_alone_and_the_next_writes_it(app, rerun, store, place):
    start(app, place)
    old = app.graph
    app.edit(*MORE)
    app.will_crash("measure")
    with pytest.raises(Crash):
        rerun()
    assert store.get(("mail",), "draft").value == {"text": "Refund 10."}
    assert not app.saver.check(old, CONFIG).stale
    rerun()
    assert app.calls() == ["write"]
    assert store.get(("mail",), "draft").value == {"text": "Refund 9000."}


def test_after_a_failed_repair_the_old_release_does_not_send_the_new_file(app, rerun):
    start(app, "a file")
    app.edit(*MORE)
    app.will_crash("measure")
    with pytest.raises(Crash, match="marked invalid"):
        rerun()
    app.edit(*reversed(MORE))
    with pytest.raises(StaleCheckpointError, match="invalidated"):
        app.graph.invoke(YES, CONFIG)
    rerun()
    assert app.graph.invoke(YES, CONFIG)["sent"] == "Refund 10."


def test_an_item_that_the_new_run_does_not_write_is_not_orphaned(app, rerun, store):
    start(app, "the graph's Store")
    app.edit('"draft"', '"letter"')
    with pytest.raises(SideEffectError, match="write wrote mail/draft in the Store"):
        rerun()
    assert [item.key for item in store.search(("mail",))] == ["draft"]
    rerun(allow=["write"])
    assert (questions(app), app.calls()) == (["Send letter?"], ["write"])


COUNTERS = {
    "Store": """
    item = get_store().get(("shop",), "visits")
    count = item.value["count"] + 1
    get_store().put(("shop",), "visits", {"count": count})""",
    "file": """
    count = int(Path("visits").read_text()) + 1
    Path("visits").write_text(str(count))""",
    "file that was missing": """
    count = int(Path("visits.1").read_text()) + 1 if Path("visits.1").exists() else 1
    Path("visits.1").write_text(str(count))
    Path("visits").write_text(str(count))""",
    "file that is moved into place": """
    count = int(Path("visits").read_text()) + 1
    Path("new").write_text(str(count))
    Path("new").replace("visits")""",
}


@pytest.mark.parametrize("place", COUNTERS)
def test_a_counter_is_not_raised_twice_unasked(app, rerun, store, place):
    store.put(("shop",), "visits", {"count": 0})
    Path("visits").write_text("0")
    source = DRAFTS.replace("SAVE", COUNTERS[place]).replace("LOAD", '""')
    app.release(source.replace('"draft"}', "text}"), store=store).invoke({}, CONFIG)
    app.edit(*MORE)

    def visits():
        return store.get(("shop",), "visits").value["count"] + int(Path("visits").read_text())

    for _ in range(2):  # The second finds the work that the first has kept.
        with pytest.raises(SideEffectError, match=r"write updated .*visits"):
            rerun()
    assert visits() == 1
    rerun(allow=["write"])
    assert visits() == 2


def test_a_node_that_changes_its_input_in_place_is_not_reused(app, rerun):
    app.release("""
        class State(TypedDict):
            order: dict
            title: str
            total: str
        def load(state):
            return {"order": {"net": 100}, "title": "Bill"}
        def tax(state):
            state["order"]["tax"] = 20
        def total(state):
            return {"total": f"{state['title']}: {sum(state['order'].values())}"}
        builder = chain(State, load, tax, total)
    """).invoke({}, CONFIG)
    app.edit("Bill", "Invoice")
    assert rerun()["total"] == "Invoice: 120"


NOTES = """
class State(TypedDict):
    seen: list
async def note(state, runtime):
    await runtime.store.aput(("notes", "ann"), "tone", {"is": "formal"})
    await runtime.store.adelete(("notes", "ann"), "scratch")
async def read(state, runtime):
    crash_once("read")
    found = await runtime.store.asearch(("notes",))
    return {"seen": sorted(item.value["is"] for item in found)}
builder = chain(State, ("inner", chain(State, note).compile()), read)
"""


async def test_writes_to_a_real_store_are_held_back_and_seen_by_the_repair(tmp_path, postgres_url):
    async with AsyncPostgresStore.from_conn_string(postgres_url) as real:
        await real.setup()
        await real.aput(("notes", "bob"), "tone", {"is": "brief"})
        with ValidatedSaver() as saver:
            app = App(tmp_path, saver)
            await app.release(NOTES, store=real).ainvoke({}, CONFIG)
            await real.aput(("notes", "ann"), "scratch", {"is": "to go"})
            graph = app.edit("formal", "casual")
            app.will_crash("read")
            with pytest.raises(Crash):
                await saver.arerun(graph, CONFIG)
            assert len(await real.asearch(("notes", "ann"))) == 2
            assert (await saver.arerun(graph, CONFIG))["seen"] == ["brief", "casual"]
        assert [item.value for item in await real.asearch(("notes", "ann"))] == [{"is": "casual"}]
