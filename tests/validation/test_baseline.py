"""Checkpoints that are stored without fingerprints are guarded all the same."""

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_validated_saver import StaleCheckpointError, StaleCheckpointWarning
from tests.support.releases import CONFIG, config_of

SHOP = """
    class State(TypedDict, total=False):
        price: int
        ok: str

    def quote(state):
        return {"price": 10}

    def review(state):
        return {"ok": interrupt("Pay?")}

    def sign(state):
        return {"ok": interrupt("Sign?")}

    def ship(state):
        return {"ok": "by road"}

    builder = chain(State, quote, review, sign, ship)
"""


def imported(deploy):
    app, stock = deploy(SHOP), InMemorySaver()
    app.compile(stock).invoke({}, CONFIG)
    app.saver.import_from(stock)
    return app


@pytest.mark.parametrize("meeting", ["resume", "look", "edit", "accept"])
def test_an_imported_thread_takes_the_first_graph_that_meets_it(deploy, meeting):
    app = imported(deploy)
    if meeting == "edit":
        app.graph.update_state(CONFIG, {"ok": "yes"}, as_node="review")
    elif meeting == "accept":
        app.saver.accept(app.graph, CONFIG, reason="moved in")
    else:
        with pytest.warns(StaleCheckpointWarning, match="baseline"):
            app.answer("t") if meeting == "resume" else app.graph.invoke(None, CONFIG)

    assert deploy(SHOP, "by road", "by air").changed("t") == ()
    assert deploy(SHOP, "10", "2000").changed("t") == ("quote",)


def put_copy(saver, original, thread_id, **changes):
    checkpoint = {**original.checkpoint, **changes}
    config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    saver.put(config, checkpoint, original.metadata, checkpoint["channel_versions"])


@pytest.mark.parametrize("purpose", ["rollback", "title", "other thread", "fork"])
def test_a_checkpoint_that_the_app_copies_stays_guarded(deploy, database, purpose):
    app = deploy(SHOP).start("t")
    paused, thread_id = app.saver.get_tuple(CONFIG), "t"
    if purpose == "rollback":
        app.answer("t")
        put_copy(app.saver, paused, "t", id=empty_checkpoint()["id"])
    elif purpose == "title":
        paused.metadata["title"] = "A quote"
        put_copy(app.saver, paused, "t")
    elif purpose == "fork":
        new = empty_checkpoint()
        put_copy(app.saver, paused, thread_id := "fork", id=new["id"], ts=new["ts"])
    else:
        put_copy(app.saver, paused, thread_id := "copy")
        app.saver.delete_thread("t")

    assert app.changed(thread_id) == ()
    with pytest.raises(StaleCheckpointError, match="quote"):
        deploy(SHOP, "10", "2000").graph.invoke(None, config_of(thread_id))
