"""Log records, and OpenTelemetry counts and spans, for what the person on call must know of.

Fields are ids, names, labels and numbers. No state, prompt, diff or error message goes in,
since those hold users' data. docs/monitoring.md lists the events and their fields.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, Literal, NamedTuple

EventName = Literal["refusal", "proof", "repair", "acceptance", "lease_lost"]
FieldValue = str | int | float | bool | Sequence[str] | None

_NAME = "langgraph_validated_saver"
_PREFIX = "validated_saver"
_WARNINGS = ("refusal", "lease_lost")

logger = logging.getLogger(_NAME)
# The caller gets an error for each refusal anyway, so an app without logging prints nothing more.
logger.addHandler(logging.NullHandler())


class _OpenTelemetry(NamedTuple):
    """Our tracer and counter. They follow the providers, even those that the app sets later."""

    tracer: Any
    counter: Any
    error_status: Any


@cache
def _opentelemetry() -> _OpenTelemetry | None:
    try:
        from opentelemetry import metrics, trace
    except ImportError:
        return None
    counter = metrics.get_meter(_NAME).create_counter(
        f"{_PREFIX}.events",
        unit="{event}",
        description="Refusals, proofs, repairs, acceptances and lost leases.",
    )
    return _OpenTelemetry(trace.get_tracer(_NAME), counter, trace.StatusCode.ERROR)


def emit(event: EventName, outcome: str, **fields: FieldValue) -> None:
    """Report something that has happened. `outcome` is one of a few fixed words."""
    with operation(event, **fields) as reported:
        reported["outcome"] = outcome


@contextmanager
def operation(event: EventName, **fields: FieldValue) -> Iterator[dict[str, FieldValue]]:
    """Report the work of a block when it ends, with a span around it.

    The block may add to the fields that it is given. Their "outcome" is "done" unless it sets
    another, or "failed" if it raises.
    """
    otel = _opentelemetry()
    fields["outcome"] = "done"
    spanned: Any = nullcontext()
    if otel:
        # OpenTelemetry would record an error's message, which can hold a diff or a question.
        spanned = otel.tracer.start_as_current_span(
            f"{_PREFIX}.{event}", record_exception=False, set_status_on_exception=False
        )
    with spanned as span:
        try:
            yield fields
        except BaseException as error:
            fields.update(outcome="failed", error=type(error).__name__)
            raise
        finally:
            given = {name: value for name, value in fields.items() if value is not None}
            _log(event, given)
            if otel:
                _measure(otel, span, event, given)


def _log(event: EventName, fields: dict[str, Any]) -> None:
    is_warning = event in _WARNINGS or "error" in fields
    # As reprs, so that an id with a line break in it cannot forge a line of the log.
    text = " ".join(f"{name}={value!r}" for name, value in fields.items())
    level = logging.WARNING if is_warning else logging.INFO
    logger.log(level, "%s %s", event, text, extra={"event": event, **fields})


def _measure(otel: _OpenTelemetry, span: Any, event: EventName, fields: dict[str, Any]) -> None:
    span.set_attributes({f"{_PREFIX}.{name}": value for name, value in fields.items()})
    if "error" in fields:
        span.set_status(otel.error_status)
    # Only these two: each value of an attribute is a time series of its own.
    otel.counter.add(1, {"event": event, "outcome": fields["outcome"]})
