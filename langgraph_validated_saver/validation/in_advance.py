"""A verdict ahead of the resume, which says so where it cannot be the resume's own.

A pipeline has neither the context that the app will pass, nor what the app's start-up creates.
"""

from __future__ import annotations

from dataclasses import is_dataclass, replace
from typing import Any

from pydantic import BaseModel

from .report import UNSET, Changes, Report
from .verdict import Check


def as_a_run_gets_it(graph: Any, context: Any) -> Any:
    """LangGraph turns a dict into the context's class, which fills in its defaults."""
    if not isinstance(context, dict) or not _has_context_class(graph):
        return context
    try:
        return graph.context_schema(**context)
    except (TypeError, ValueError):  # No run could get it, so what it lacks is reported as missing.
        return context


def ahead_of_resume(check: Check, report: Report, context: Any, has_configurable: bool) -> Report:
    """The report, with what cannot be told in advance moved to `undecided`.

    Args:
        check: The check that made the report.
        report: Its verdict on a resume.
        context: What the check was given as the context.
        has_configurable: Whether it was given the run's `configurable` keys.
    """
    missing = check.context_left_out()
    unknown = []
    # A dict is left as it is only if it lacks fields of the context's class.
    is_partial = isinstance(context, dict) and _has_context_class(check.current.graph)
    if context is None or is_partial:
        unknown += [name for name in missing if name.startswith("context.")]
    if not has_configurable:
        unknown += [name for name in missing if name.startswith("configurable.")]
    reasons = []
    if unknown:
        reasons.append(f"its results depend on {', '.join(unknown)}, which was not given")

    unset = [change for change in report.changes if change.kind == UNSET]
    for name in dict.fromkeys(change.name for change in unset):
        reasons.append(f"{name} is not set until the app has started")
    # What only such a variable led to seems to be gone.
    nodes = {change.node for change in unset}
    uncertain = [*unset, *(c for c in report.changes if c.node in nodes and not c.after)]
    certain = Changes(change for change in report.changes if change not in uncertain)
    return replace(
        report, changes=certain, undecided=tuple(reasons), missing_context=tuple(missing)
    )


def _has_context_class(graph: Any) -> bool:
    schema = getattr(graph, "context_schema", None)
    return isinstance(schema, type) and (issubclass(schema, BaseModel) or is_dataclass(schema))
