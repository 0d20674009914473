"""Recognise calls that only report on a run: spans, metrics, error reports and progress events."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..ownership import package_of
from ..peek import attributes_of, module_of
from ..words import word_set

_PACKAGES = word_set(
    "datadog ddtrace langfuse logfire newrelic opentelemetry prometheus_client sentry_sdk statsd"
)
# Names that mean nothing else, whatever they are called on.
REPORTER_MAKERS = word_set(
    "get_current_span get_stream_writer get_tracer start_as_current_span start_span"
)
_REPORTS = REPORTER_MAKERS | word_set(
    """add_breadcrumb adispatch_custom_event capture_exception dispatch_custom_event
    record_exception stream_writer"""
)
_SPAN_METHODS = word_set("add_event end set_attribute set_attributes set_status set_tag")
_SPAN_NAME = re.compile(r"(?:.*_)?span")
# Stands for a variable that holds a span or LangGraph's stream writer.
REPORTER = object()


def only_reports(path: list[str], lookup: Callable[[list[str]], Any]) -> bool:
    """Whether a call of this dotted name, with its result unused, only reports."""
    if path[-1] in _REPORTS:
        return True
    if path[-1] in _SPAN_METHODS and any(map(_SPAN_NAME.fullmatch, path[-2:-1])):
        return True
    # The longer path finds `metrics.CALLS` in `metrics.CALLS.labels(…).inc()`.
    return any(_is_reporter(lookup(path[:length])) for length in (1, 2)[: len(path)])


def _is_reporter(value: object) -> bool:
    is_module = type(value) is ModuleType
    home = str(attributes_of(value).get("__name__")) if is_module else module_of(type(value))
    return value is REPORTER or package_of(home) in _PACKAGES
