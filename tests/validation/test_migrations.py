"""`migrations=`, and new input to state that the graph would misread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command

from langgraph_validated_saver import (
    Migration,
    RepairError,
    StaleCheckpointError,
    StaleCheckpointWarning,
    UsageError,
    ValidatedSaver,
)
from tests.support.releases import CONFIG, config_of

TILL = """
    class State(TypedDict, total=False):
        amount: int
        log: Annotated[list, operator.add]
        paid: int

    def note(state):
        return {"log": [len(state["log"])]}

    def review(state):
        interrupt("Pay?")

    def pay(state):
        return {"paid": state["amount"]}

    builder = chain(State, note, review, pay)
"""


def to_cents(old):
    return {**old, "amount": old["amount"] * 100}


CENTS = Migration("cents", migrate=to_cents)
FEE = Migration("fee", migrate=lambda old: {**old, "amount": old["amount"] + 1})
APPROVE = Migration("approve", renames={"review": "approve"})
RENAMED = "note, review,", 'note, ("approve", review),'


def till(deploy, *thread_ids):
    return deploy(TILL).start(*thread_ids or ["t"], given={"amount": 25})


def test_are_applied_in_order_and_once_to_old_threads_only(deploy, database):
    till(deploy, "old", "half")
    deploy(TILL, migrations=[CENTS]).answer("half")
    new = deploy(TILL, migrations=[CENTS, FEE]).start("new", given={"amount": 7})

    assert new.answer("old")["paid"] == 2501
    assert new.answer("new")["paid"] == 7
    new.start("old", "half")
    assert new.answer("old")["paid"] == new.answer("half")["paid"] == 2501
    assert [event.reason for event in new.saver.events("old")] == ["cents, fee"]
    assert new.saver.events("new") == []


def test_a_rollback_undoes_migrations_by_adding_their_opposites(deploy):
    till(deploy, "untouched", "migrated")
    new = deploy(TILL, *RENAMED, migrations=[CENTS, APPROVE]).start("new", given={"amount": 2500})
    new.graph.invoke(None, config_of("migrated"))
    undo = Migration(
        "undo",
        renames={"approve": "review"},
        migrate=lambda old: {**old, "amount": old["amount"] // 100},
    )

    back = deploy(TILL, migrations=[CENTS, APPROVE, undo])

    assert back.saver.check_all(back.graph).passed
    assert [back.answer(name)["paid"] for name in ("untouched", "migrated", "new")] == [25] * 3


def test_workers_that_meet_a_thread_at_once_convert_it_once(deploy, database):
    till(deploy)
    workers = [deploy(TILL, migrations=[CENTS], on_busy="wait") for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        states = list(pool.map(lambda worker: worker.graph.invoke({}, CONFIG), workers))

    assert [state["amount"] for state in states] == [2500] * 4
    assert len(workers[0].saver.events("t")) == 1


def test_an_async_run_is_migrated(deploy):
    till(deploy)
    new = deploy(TILL, migrations=[CENTS])
    assert asyncio.run(new.graph.ainvoke(Command(resume=1), CONFIG))["paid"] == 2500


def test_an_edit_is_made_to_the_migrated_state(deploy):
    till(deploy)
    new = deploy(TILL, migrations=[CENTS]).start()
    new.graph.update_state(CONFIG, {"amount": 990}, as_node="review")
    new.graph.update_state(config_of("unborn"), {"amount": 5}, as_node="review")

    assert new.graph.invoke(None, CONFIG)["paid"] == 990
    assert new.graph.invoke(None, config_of("unborn"))["paid"] == 5


def test_a_renamed_node_takes_the_answer_to_the_question_that_was_shown(deploy):
    (question,) = till(deploy).saver.questions("t")
    new = deploy(TILL, *RENAMED, migrations=[APPROVE])

    assert new.saver.check_all(new.graph).passed
    assert new.answer("t", {question.id: "yes"})["paid"] == 25


def test_a_breakpoint_in_a_renamed_subgraph_keeps_its_id(deploy):
    inner = 'chain(State, ("till", chain(State, note, pay).compile(interrupt_before=["pay"])))'
    source = TILL.replace("chain(State, note, review, pay)", inner)
    (question,) = deploy(source).start("t", given={"amount": 25}).saver.questions("t")
    new = deploy(source, '"till"', '"desk"', migrations=[Migration("a", renames={"till": "desk"})])
    assert new.answer("t", {question.id: True})["paid"] == 25


def test_a_renaming_is_made_again_after_an_older_release_has_written(deploy):
    old = till(deploy)
    new = deploy(TILL, *RENAMED, migrations=[APPROVE])
    new.answer("t")
    old.start("t")
    assert new.answer("t")["log"] == [0, 1]


def test_accept_no_change_of_code_and_a_refusal_leaves_the_thread_as_it_was(deploy):
    old = till(deploy)
    before = old.everything_stored()
    new = deploy(TILL, *RENAMED, '["log"])]', '["log"]) + 1]', migrations=[APPROVE, CENTS])

    with pytest.raises(StaleCheckpointError, match="note"):
        new.answer("t")

    assert new.changed("t") == ("note",)
    assert old.everything_stored() == before
    new.saver.accept_change(new.graph, "note", reason="only a log line")
    assert new.answer("t")["paid"] == 2500


def test_an_older_release_does_not_misread_converted_state(deploy):
    old = till(deploy, "t", "other")
    deploy(TILL, migrations=[CENTS]).answer("t")
    with pytest.raises(StaleCheckpointError, match="cents"):
        old.start("t")


@pytest.mark.parametrize("label", ["1", "3"])
def test_a_rollback_that_the_database_does_not_know_misreads_nothing(deploy, label):
    new = deploy(TILL, migrations=[CENTS], version="2").start("t", given={"amount": 2500})
    back = deploy(TILL, version=label)

    for call in (back.answer, back.start, lambda _: back.graph.update_state(CONFIG, {"amount": 9})):
        with pytest.raises(StaleCheckpointError, match="cents"):
            call("t")
    with pytest.raises(RepairError, match="cents"):
        back.saver.rerun(back.graph, CONFIG, force=True)
    with pytest.raises(RepairError, match="cents"):
        back.saver.accept(back.graph, CONFIG, reason="looks fine")

    assert not back.saver.check_all(back.graph).passed
    assert new.answer("t")["paid"] == 2500


def test_a_thread_that_a_rollback_converted_back_is_converted_again(deploy):
    new = deploy(TILL, migrations=[CENTS]).start("t", given={"amount": 2500})
    back = deploy(TILL)

    back.saver.accept(back.graph, CONFIG, reason="euros", migrate=lambda old: {**old, "amount": 25})

    assert back.answer("t")["paid"] == 25
    assert new.start("t").answer("t")["paid"] == 2500


def test_a_later_release_may_drop_a_migrations_function_and_none_repeats_it(deploy):
    till(deploy)
    deploy(TILL, migrations=[CENTS], version="2").answer("t")
    retired = [Migration("cents", migrate=dict)]
    deploy(TILL, '"Pay?"', '"Pay now?"', migrations=retired, version="3").start("t").answer("t")
    assert deploy(TILL, migrations=[CENTS], version="4").start("t").answer("t")["paid"] == 2500


def test_time_travel_to_state_in_the_old_form_is_refused(deploy):
    old = till(deploy)
    earlier = list(old.graph.get_state_history(CONFIG))[1].config
    with pytest.raises(StaleCheckpointError, match="cents: is not applied"):
        deploy(TILL, migrations=[CENTS]).graph.invoke(None, earlier)


def test_a_function_that_fails_is_foreseen_by_check_and_loses_nothing(deploy):
    old = till(deploy, "t")
    old.start("empty")
    new = deploy(TILL, migrations=[CENTS])

    (cause,) = new.saver.check_all(new.graph).causes
    with pytest.raises(RepairError, match="KeyError"):
        new.answer("empty")

    assert cause.thread_ids == ["empty"] and "KeyError" in str(cause.report)
    assert new.saver.events("t") == new.saver.events("empty") == []


def test_repair_and_accept_begin_from_the_migrated_thread(deploy):
    till(deploy, "rerun", "accept")
    new = deploy(
        TILL, *RENAMED, 'interrupt("Pay?")', 'interrupt("Pay?") or 1', migrations=[APPROVE, CENTS]
    )

    assert "approve" in new.saver.plan(new.graph, config_of("rerun")).will_run
    assert new.saver.events("rerun") == []
    new.saver.rerun(new.graph, config_of("rerun"))
    with pytest.raises(UsageError, match="twice"):
        new.saver.accept(new.graph, config_of("accept"), reason="x", migrate=to_cents)
    new.saver.accept(new.graph, config_of("accept"), reason="x")

    assert new.answer("rerun")["paid"] == new.answer("accept")["paid"] == 2500


SENDS = """
    class State(TypedDict, total=False):
        amount: int
        paid: Annotated[list, operator.add]

    def charge(order):
        interrupt("Charge?")
        return {"paid": [order]}

    builder = StateGraph(State).add_node(charge)
    builder.add_conditional_edges(START, lambda s: [Send("charge", ARGUMENT)], ["charge"])
"""


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('{"amount": s["amount"]}', {"amount": 2500}),
        ('{"amount": 3, "to": "bob"}', {"amount": 300, "to": "bob"}),
        ("{}", {}),
    ],
)
def test_a_waiting_send_is_converted(deploy, argument, expected):
    deploy(SENDS, "ARGUMENT", argument).start("t", given={"amount": 25})
    assert deploy(SENDS, "ARGUMENT", argument, migrations=[CENTS]).answer("t")["paid"] == [expected]


def test_a_send_follows_a_renamed_key(deploy):
    source = SENDS.replace("ARGUMENT", '{"amount": s["amount"]}')
    deploy(source).start("t", given={"amount": 25})
    new = deploy(source, "amount", "total")
    new.saver.accept(new.graph, CONFIG, reason="x", migrate=lambda s: {"total": s["amount"]})
    assert new.answer("t")["paid"] == [{"total": 25}]


@pytest.mark.parametrize("argument", ['s["amount"]', '{"price": s["amount"]}'])
def test_a_send_with_a_form_of_its_own_needs_a_function_of_its_own(deploy, argument):
    app = deploy(SENDS, "ARGUMENT", argument).start("t", given={"amount": 25})

    with pytest.raises(RepairError, match='"charge": for_argument'):
        app.saver.accept(app.graph, CONFIG, reason="cents", migrate=to_cents)
    app.saver.accept(app.graph, CONFIG, reason="x", migrate={"": to_cents, "charge": lambda _: 7})

    assert app.answer("t") == {"amount": 2500, "paid": [7]}


def test_a_send_that_a_finished_task_has_written_is_converted(deploy):
    source = """
        class State(TypedDict, total=False):
            amount: int
            paid: int

        def route(state):
            return Command(goto=Send("charge", {"amount": state["amount"]}))

        builder = StateGraph(State).add_node(route)
        builder.add_node("ask", lambda state: interrupt("ok?") and {})
        builder.add_node("charge", lambda order: {"paid": order["amount"]})
        builder.add_edge(START, "route").add_edge(START, "ask")
    """
    deploy(source).start("t", given={"amount": 25})
    assert deploy(source, migrations=[CENTS]).answer("t")["paid"] == 2500


def test_a_subgraph_that_keeps_its_state_between_runs_is_converted(deploy):
    source = """
        class Tab(TypedDict, total=False):
            amount: int
            total: int

        class State(TypedDict, total=False):
            total: int

        def add(tab):
            return {"amount": tab.get("amount", 25), "total": tab.get("amount", 25)}

        builder = chain(State, ("tab", chain(Tab, add).compile(checkpointer=True)))
    """
    deploy(source).start("t")
    new = deploy(source, migrations=[Migration("cents", migrate={"tab": to_cents})])
    assert new.graph.invoke({}, CONFIG)["total"] == new.graph.invoke({}, CONFIG)["total"] == 2500


CHAT = """
    class Quote(BaseModel):
        price: int

    class State(TypedDict, total=False):
        history: Annotated[list, operator.add]
        quote: Quote
        mood: str

    def reply(state):
        return {"history": ["hi"], "quote": state.get("quote") or Quote(price=3), "mood": "good"}

    builder = chain(State, reply)
"""


@pytest.mark.parametrize(
    ("edit", "named", "migrate"),
    [
        (("history", "turns"), "history", lambda s: {"turns": s["history"]}),
        (("price", "cost"), "Quote", lambda s: {"history": s["history"]}),
    ],
)
def test_new_input_is_refused_where_state_would_be_misread(deploy, database, edit, named, migrate):
    before = deploy(CHAT).start("t").everything_stored()
    new = deploy(CHAT, *edit)

    with pytest.raises(StaleCheckpointError, match=named):
        new.start("t")

    (cause,) = new.saver.check_all(new.graph).causes
    assert cause.thread_ids == ["t"] and cause.report.for_new_input and cause.needs_migration
    mended = deploy(CHAT, *edit, migrations=[Migration("v2", migrate=migrate)])
    assert mended.saver.check_all(mended.graph).passed
    assert len(mended.everything_stored()[0]) == len(before[0])
    assert ["hi", "hi"] in mended.graph.invoke({}, CONFIG).values()


def test_new_input_is_refused_where_a_subgraphs_lasting_state_would_be_misread(deploy):
    inner = (
        "chain(State, reply)",
        'chain(MessagesState, ("chat", chain(State, reply).compile(True)))',
    )
    deploy(CHAT, *inner).start("t")
    for edit in [("history", "turns"), ("price", "cost")]:
        with pytest.raises(StaleCheckpointError, match="chat"):
            deploy(CHAT, *inner, *edit).start("t")


def test_new_input_passes_a_key_that_is_merely_gone_and_a_class_that_still_fits(deploy):
    deploy(CHAT).start("t")
    new = deploy(
        CHAT, "mood: str", "", ', "mood": "good"', "", "price: int", "price: int; tax: int = 0"
    )
    assert new.saver.check_all(new.graph).passed
    assert new.graph.invoke({}, CONFIG)["history"] == ["hi", "hi"]


def test_new_input_only_warns_where_the_saver_only_warns(deploy):
    deploy(CHAT).start("t")
    with pytest.warns(StaleCheckpointWarning, match="misread"):
        deploy(CHAT, "history", "turns", on_stale="warn").start("t")


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Migration("")],
        lambda: [Migration("a", migrate="to_cents")],
        lambda: [Migration("a", renames=["old", "new"])],
        lambda: [CENTS, Migration("cents")],
        lambda: [to_cents],
        lambda: {CENTS},
    ],
)
def test_a_wrong_argument_is_refused(make):
    with pytest.raises(UsageError):
        ValidatedSaver(migrations=make())
