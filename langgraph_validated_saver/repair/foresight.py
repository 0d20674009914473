"""Foreseeing that a waiting node would no longer ask the question that a person has open.

A resume runs the node again up to its `interrupt()`, and withdraws the answer if it then asks
something else or nothing. That is the safeguard. This only lets `accept` say so beforehand.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..validation.report import Change
from ..validation.tool_calls import calls_in


def lost_questions(
    path: str, node: Any, questions: Iterable[Any], changes: Sequence[Change]
) -> Iterator[Change]:
    """A finding for each of a node's open questions that it is sure not to ask again.

    Args:
        path: The node's path.
        node: The node in the graph at hand, or None if that is not known.
        questions: The values that it gave `interrupt()`.
        changes: How it differs from the node that asked.
    """
    before = "\n".join(change.before or "" for change in changes)
    after = "\n".join(change.after or "" for change in changes)
    reviewed = _reviewed_tools(node)
    for question in questions:
        said = None
        if reviewed is not None and calls_in(question):
            freed = [call["name"] for call in calls_in(question) if call["name"] not in reviewed]
            if freed:
                said = f"is about {', '.join(freed)}, which would now run without review"
        elif "interrupt(" in before and "interrupt(" not in after:
            said = "is open, but the node no longer asks any"
        elif _is_spelled_out(question, before) and not _is_spelled_out(question, after):
            said = "is open, but the node now asks another"
        if said:
            yield Change(path, "question", "its question", None, said)


def _reviewed_tools(node: Any) -> Any:
    """The `interrupt_on` of LangChain's `HumanInTheLoopMiddleware`, if this is its node."""
    method = getattr(getattr(node, "bound", None), "func", None)
    return getattr(getattr(method, "__self__", None), "interrupt_on", None)


def _is_spelled_out(question: Any, code: str) -> bool:
    if not isinstance(question, str):
        return False
    return f"interrupt({question!r}" in code or f'interrupt("{question}"' in code
