"""Describe what counts only by its name: a library's function, class, module or client."""

from __future__ import annotations

from ..schema import Fact, Form
from ..secrets import words
from .spots import Spot
from .walk import Walk

# Their functions and objects only report on a run.
_REPORTERS = words(
    "datadog ddtrace langfuse logfire newrelic opentelemetry prometheus_client sentry_sdk statsd"
)
# Packages that only give a common prefix to unrelated libraries.
_NAMESPACES = ("azure", "google")


def library_name(module: str, name: str) -> str:
    """The package and the name only, since a library moves things between its modules."""
    parts = module.split(".")
    package = ".".join(parts[:2]) if parts[0] in _NAMESPACES else parts[0].lstrip("_")
    if package in ("", "builtins"):
        return name
    return f"{package}.{name}" if name else module


def describe_library_name(
    walk: Walk, module: str, name: str, spot: Spot, form: Form = Form.LABEL
) -> None:
    """Put something of a library's. With no `name`, it is the module itself."""
    walk.put(spot, form, library_name(module, name), Fact.LIBRARY)
    if only_reports(module):
        spot.item.facts |= {Fact.REPORTER}


def only_reports(module: str) -> bool:
    """Whether the module is that of a tracer, a metrics client or an error reporter."""
    return module.partition(".")[0] in _REPORTERS
