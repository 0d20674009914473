"""The pages that only read. Each takes the request's query, and runs on a worker thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from cachetools import LRUCache

from .. import Change, Question, UsageError, ValidatedSaverError
from ..views.app import App, Diagnosis
from ..views.formatting import from_json
from ..views.state import read_state
from ..views.story import read_story
from .diffs import question_change
from .editing import PausedState
from .forms import Filled, form_for
from .jobs import Page

Query = Mapping[str, str]

PAGE_SIZE = 50
TIMELINE_LINES = 200
_QUESTIONS_REMEMBERED = 1000


def required(query: Query, name: str) -> str:
    """A parameter that the address must have."""
    if name not in query:
        raise UsageError(f"The address lacks {name}=. Start again from the inbox.")
    return query[name]


class Pages:
    """The inbox, a question, the threads, and a thread."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._saver = app.saver
        # By id. If one is replaced before it is answered, the new one is compared with it.
        self._shown: LRUCache[str, Question] = LRUCache(_QUESTIONS_REMEMBERED)
        self._shown_lock = threading.Lock()

    def inbox(self, query: Query) -> Page:
        """A page of the open questions that match the filters."""
        filters = _filters(query, "graph", "node", "metadata")
        found = _read_page(self._saver.questions, filters, query)
        page = _listing("inbox", found, filters, query)
        thread_ids = {question.thread_id for question in found}
        page.values["stale"] = set(filter(self._is_stale, thread_ids))
        return page

    def _is_stale(self, thread_id: str) -> bool:
        """For a mark in the inbox. A thread that cannot be checked says why on its own page."""
        if self._app.graph is None:
            return False
        with suppress(ValidatedSaverError):
            report = self._app.check(thread_id)
            return report.stale and not report.other_graph
        return False

    def threads(self, query: Query) -> Page:
        """A page of the threads that match the filters."""
        filters = _filters(query, "status", "graph", "node", "metadata")
        read = partial(self._saver.threads, filters["status"] or None)
        return _listing("threads", _read_page(read, filters, query), filters, query)

    def thread(self, query: Query) -> Page:
        """One thread: its graph, diffs, questions, state, answers and timeline."""
        thread_id = required(query, "thread")
        app = self._app.for_thread(thread_id)
        values = {
            "story": read_story(app, thread_id),
            "state": read_state(self._saver, app.graph, thread_id),
            "last": 0 if "all" in query else TIMELINE_LINES,
        }
        return Page("thread", values)

    def value(self, query: Query) -> Page:
        """One key of a thread's state, whole."""
        thread_id = required(query, "thread")
        key = required(query, "key")
        state = read_state(self._saver, self._app.for_thread(thread_id).graph, thread_id)
        if key not in state.values:
            raise UsageError(f"The thread's state has no key {key!r}.")
        return Page("value", {"thread_id": thread_id, "key": key, "data": state.values[key]})

    def question(self, query: Query, filled: Filled | None = None, problem: str = "") -> Page:
        """A question with its form. After a mistake, with the `filled` text and the `problem`."""
        thread_id = required(query, "thread")
        question = self._app.question(thread_id, required(query, "id"))
        if question is None:
            return self.closed_question(query, was_answered=False)
        with self._shown_lock:
            self._shown[question.id] = question
        app = self._app.for_thread(thread_id)
        diagnosis = paused = None
        if app.graph is not None:
            diagnosis = app.diagnosis(thread_id)
        obstacle = self._why_not_answered_here(diagnosis)
        if question.is_breakpoint and not obstacle:
            paused = PausedState.at(app, question)
        values = {
            "question": question,
            "thread": self._saver.thread(thread_id),
            "form": form_for(question),
            "filled": filled or {},
            "problem": problem,
            "obstacle": obstacle,
            "diagnosis": diagnosis,
            "state": read_state(self._saver, app.graph, thread_id),
            "paused": paused,
            "is_corrected": "corrected" in query,
        }
        return Page("question", values, HTTPStatus.BAD_REQUEST if problem else HTTPStatus.OK)

    def _why_not_answered_here(self, diagnosis: Diagnosis | None) -> str | None:
        if self._app.graph is None:
            return "To answer, start this page with its graph."
        if diagnosis is None:
            return "This thread is not of this page's graph, so it cannot be answered here."
        doubt = self._app.doubt_about(diagnosis.report)
        if doubt:
            return f"This thread cannot be answered here. {doubt}"
        return None

    def closed_question(self, query: Query, was_answered: bool) -> Page:
        """For a question that is no longer open: what has changed, and what is asked now."""
        thread_id = required(query, "thread")
        now_open = self._saver.questions(thread_id, limit=PAGE_SIZE)
        with self._shown_lock:
            shown = self._shown.get(required(query, "id"))
        changes = []
        if shown is not None:
            changes = self._changes_since(shown, now_open)
        values = {
            "thread": self._saver.thread(thread_id),
            "questions": now_open,
            "changes": changes,
            "answers": self._saver.answers(thread_id)[-1:],
            "was_answered": was_answered,
        }
        return Page("closed", values, HTTPStatus.CONFLICT)

    def _changes_since(self, shown: Question, now_open: list[Question]) -> list[Change]:
        """How the node's question differs now, and the changes that repairs have made good."""
        changes = [
            question_change(question.node, shown.value, question.value)
            for question in now_open
            if question.node == shown.node and not question.is_breakpoint
        ]
        changes = [change for change in changes[:1] if change.before != change.after]
        for event in self._saver.events(shown.thread_id):
            if event.kind == "rerun" and event.at >= shown.asked_at:
                changes += [Change(**change) for change in event.details.get("changes", ())]
        return changes


def _filters(query: Query, *names: str) -> dict[str, str]:
    return {name: query.get(name, "").strip() for name in names}


def _read_page(read: Callable[..., list[Any]], filters: dict[str, str], query: Query) -> list[Any]:
    """A page of what `read` lists, and one row more if there is a next page."""
    for metadata in _metadata_filters(filters["metadata"]):
        found = read(
            graph=filters["graph"] or None,
            waiting_at=filters["node"] or None,
            metadata=metadata,
            limit=PAGE_SIZE + 1,
            after=query.get("after"),
        )
        if found:
            return found
    return []


def _listing(template: str, found: list[Any], filters: dict[str, str], query: Query) -> Page:
    rows = found[:PAGE_SIZE]
    values = {
        "rows": rows,
        "filters": filters,
        "is_first": "after" not in query,
        "next": rows[-1].cursor if len(found) > PAGE_SIZE else None,
    }
    return Page(template, values)


def _metadata_filters(text: str) -> list[dict[str, Any] | None]:
    """What `key=value` can stand for: "order=7" is the number, or else the text "7"."""
    if not text:
        return [None]
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError("Write the metadata filter as key=value, such as team=billing.")
    try:
        return [{key: from_json(value)}, {key: value}]
    except ValueError:
        return [{key: value}]
