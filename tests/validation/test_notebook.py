"""Reports, surveys and plans as a notebook's cell shows them."""

from html import unescape

import pytest
from IPython.core.formatters import DisplayFormatter
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_validated_saver import Report, ValidatedSaver

CONFIG = {"configurable": {"thread_id": "t"}}


def build(saver, prompt):
    def draft(state):
        return {"text": prompt}

    def review(state):
        return {"ok": interrupt("Send it?")}

    return StateGraph(dict).add_sequence([draft, review]).add_edge(START, "draft").compile(saver)


def displayed(result):
    forms, _ = DisplayFormatter().format(result)
    return forms["text/plain"], forms["text/html"]


@pytest.mark.parametrize("method", ["check", "check_all", "plan"])
def test_a_cell_shows_the_diff_and_markup_stays_text(method):
    saver = ValidatedSaver()
    build(saver, "Dear customer,\nwe refund $5.").invoke({}, CONFIG)
    graph = build(saver, "Dear customer,\nwe refund <b>nothing</b>.")
    arguments = [graph] if method == "check_all" else [graph, CONFIG]
    result = getattr(saver, method)(*arguments)

    text, html = displayed(result)

    assert str(result) in text
    for line in ("- we refund $5.", "+ we refund <b>nothing</b>."):
        assert line in text and line in unescape(html)
    assert "<b>" not in html


def test_a_fresh_report_shows_what_was_unchecked():
    for shown in displayed(Report("t", unchecked=("the prompt hub's text",))):
        assert "is fresh" in shown and "the prompt hub's text" in unescape(shown)
