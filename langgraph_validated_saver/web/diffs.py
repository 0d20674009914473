"""Changes, grouped and marked up for a page."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import Change, Report
from ..views.formatting import plain, readable

_TAGS = {"  - ": "del", "  + ": "ins"}


class DiffLine(NamedTuple):
    """A line of a diff, and the HTML element that it goes in."""

    tag: str
    text: str


def diff_lines(change: Change) -> list[DiffLine]:
    """The change's whole diff."""
    return [DiffLine(_TAGS.get(line[:4], "span"), line) for line in change.lines(limit=None)]


def by_node(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """The changes of each node, in the order in which the nodes first appear."""
    grouped: dict[str, list[Change]] = {}
    for change in changes:
        grouped.setdefault(change.node, []).append(change)
    return grouped


def question_change(node: str, before: Any, after: Any) -> Change:
    """How a question differs from the one that was shown."""
    texts = [readable(before), readable(after)]
    if texts[0] == texts[1]:  # Only JSON tells 5 from "5".
        texts = [json.dumps(plain(value), indent=2) for value in (before, after)]
    return Change(node, "value", "question", texts[0], texts[1])


def cause_id(report: Report) -> str:
    """Names what a report shows, so that a click cannot settle a change that was not shown."""
    changes = {json.dumps(change.identity) for change in report.changes}
    return hashlib.sha256("".join(sorted(changes)).encode()).hexdigest()[:32]
