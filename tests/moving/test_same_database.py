"""The one-line change, made on a database in which a stock saver has threads."""

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from langgraph_validated_saver import StaleCheckpointWarning, UsageError
from tests.faults.raw import is_postgres
from tests.support.releases import CONFIG, App

SOURCE = """
class State(TypedDict):
    said: str
builder = chain(State, ("ask", lambda state: {"said": state["said"] + interrupt("?")}))
"""


def test_a_thread_that_was_not_copied_is_not_taken_for_an_empty_one(database, saver, tmp_path):
    app, other = App(tmp_path, saver), {"configurable": {"thread_id": "other"}}
    graph = app.release(SOURCE)
    kind = PostgresSaver if is_postgres(database) else SqliteSaver
    with kind.from_conn_string(database) as stock:
        stock.setup()
        for config in (CONFIG, other):
            app.compile(stock).invoke({"said": "a"}, config)

        with pytest.raises(UsageError, match="validated-saver import"):
            graph.invoke(Command(resume="b"), CONFIG)
        with pytest.warns(StaleCheckpointWarning, match="without its history"):
            graph.invoke({"said": "new"}, other)

        assert saver.import_from(stock, ["t"]).copied == 1
    with pytest.warns(StaleCheckpointWarning, match="no fingerprints"):
        assert graph.invoke(Command(resume="b"), CONFIG) == {"said": "ab"}
