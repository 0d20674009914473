"""Telling special nodes by their paths, and naming nodes and keys in messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from langgraph.constants import START

from ..capture import Level
from ..validation.report import printable
from ..validation.snapshots import shown

_NAMES_IN_A_SENTENCE = 3
_NAMES_TO_CHOOSE_FROM = 50


class NodePaths:
    """Between a node's path in the captures and its path in a repair, which names its subagent.

    All subagents of one node have nodes of the same names. The captures tell them apart by number,
    as in "tools#2/model", and a repair by name, as in "tools/billing/model".

    Attributes:
        subagents: The prefix of each named subagent, and of each graph inside one.
    """

    def __init__(self, levels: Mapping[str, Level]) -> None:
        self._named = {key: one.named_prefix for key, one in levels.items() if one.named_prefix}
        self._captured = {named: key for key, named in reversed(self._named.items())}
        self.subagents = self._captured.keys()

    def named(self, path: str) -> str:
        """The path or the prefix in a repair, given that in the captures."""
        return shown(_with_prefix_replaced(path, self._named))

    def captured(self, name: str) -> str:
        """The inverse of `named`."""
        return _with_prefix_replaced(name, self._captured)

    def unnamed(self, name: str) -> str:
        """The path that a node shares with those of the other subagents: "tools/model"."""
        return shown(self.captured(name))


def _with_prefix_replaced(path: str, prefixes: Mapping[str, str]) -> str:
    fitting = [prefix for prefix in prefixes if path.startswith(prefix)]
    if not fitting:
        return path
    longest = max(fitting, key=len)
    return prefixes[longest] + path.removeprefix(longest)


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
