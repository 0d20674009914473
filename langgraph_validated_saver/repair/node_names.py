"""Telling special nodes by their paths, and naming nodes and keys in messages."""

from __future__ import annotations

from collections.abc import Iterable

from langgraph.constants import START

from ..validation.report import printable

_NAMES_IN_A_SENTENCE = 3
_NAMES_TO_CHOOSE_FROM = 50


def last_name(path: str) -> str:
    """The last part of a path: "inner" for "outer/inner"."""
    return path.rpartition("/")[2]


def is_entry(path: str) -> bool:
    """Whether this is the hidden node through which a graph or a subgraph takes its input."""
    return last_name(path) == START


def is_review_gate(path: str) -> bool:
    """Whether this is LangChain's node that has tool calls reviewed. It asks, and never acts."""
    return last_name(path) == "HumanInTheLoopMiddleware.after_model"


def is_middleware_hook(path: str) -> bool:
    """Whether this is a node that `create_agent` makes of a middleware's method."""
    return path.endswith((".before_agent", ".before_model", ".after_model", ".after_agent"))


def listing(names: Iterable[str]) -> str:
    """A few of the names, for use in a sentence: "a, b, c and 2 more"."""
    distinct = list(dict.fromkeys(names))
    named = ", ".join(distinct[:_NAMES_IN_A_SENTENCE])
    if len(distinct) > _NAMES_IN_A_SENTENCE:
        return f"{named} and {len(distinct) - _NAMES_IN_A_SENTENCE} more"
    return named


def node_listing(nodes: Iterable[str]) -> str:
    """The nodes to choose from, for an error about a wrong name."""
    real = sorted(node for node in nodes if not is_entry(node))
    if not real:
        return "none"
    return printable(", ".join(real[:_NAMES_TO_CHOOSE_FROM]))


def allow_argument(paths: Iterable[str]) -> str:
    """The `allow=[...]` that names these paths, as a user would type it."""
    quoted_paths = ", ".join(f'"{path}"' for path in dict.fromkeys(paths))
    return printable(f"allow=[{quoted_paths}]")
