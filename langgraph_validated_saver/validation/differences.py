"""How one form of a node differs from another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..capture import ALGORITHM, Capture
from ..compare import Difference, compare
from .snapshots import NodeForm

# The kinds of difference that come from the caller, and not from the release.
CONTEXT_KINDS = ("context", "configurable")
_CODE_KINDS = ("code", "router")
# A quoted string, a name, or any other character.
_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\w+|\S""")


@dataclass(frozen=True)
class Comparison:
    """What counts when forms of one node are compared.

    Attributes:
        ignore: The saver's and the node's `ignore=`.
        tools: The tools that the node called. None if all count.
        with_routes: Whether its edges and routers count, as they do once it has finished.
        with_body: Whether its own code counts. It does not where only `update_state` wrote for it.
    """

    ignore: tuple[str, ...] = ()
    tools: frozenset[str] | None = None
    with_routes: bool = True
    with_body: bool = True

    def of_captures(self, before: Capture, after: Capture) -> list[Difference]:
        """The differences that matter between two captures."""
        if before.digest == after.digest:
            return []
        return list(compare(before, after, self.ignore, self.tools))

    def of_forms(self, before: NodeForm, after: NodeForm) -> list[Difference]:
        """The differences that matter between two forms."""
        found = []
        if self.with_body:
            found += self.of_captures(before.body, after.body)
        if self.with_routes:
            found += self.of_captures(before.routes, after.routes)
        return found

    def is_same(self, first: NodeForm | None, second: NodeForm | None, tool: str) -> bool:
        """Whether two forms agree in one tool, or with "" in all else. None is a missing node."""
        if first is None or second is None:
            return first is second
        if second.algorithm != ALGORITHM:  # An older format can only be the earlier side.
            first, second = second, first
        if second.algorithm != ALGORITHM:
            return (first.body.digest, first.routes.digest) == (
                second.body.digest,
                second.routes.digest,
            )
        return all(difference.tool != tool for difference in self.of_forms(first, second))


def qualified(kind: str, name: str) -> str:
    """A context field or `configurable` key with its kind in front, as in "context.style"."""
    return f"{kind}.{name.removeprefix(f'{kind}.')}"


def is_of_field(name: str, fields: Iterable[str]) -> bool:
    """Whether a `qualified` name is one of these fields, or lies inside one."""
    return any(name == field or name.startswith((f"{field}.", f"{field}[")) for field in fields)


def without_renames(found: list[Difference], renames: Mapping[str, str]) -> list[Difference]:
    """Leave out the differences that only follow the renaming of nodes.

    An edge, a router or a `Command(goto=…)` has to name a node by its new name, and the node's own
    function is often renamed with it. None of that is a change of code.
    """
    if not renames:
        return found
    edges = [one for one in found if one.kind == "edge"]
    gone = {_edge(one.name, one.before, renames) for one in edges if one.after is None}
    come = {_edge(one.name, one.after, {}) for one in edges if one.before is None}

    def follows(one: Difference) -> bool:
        if one.before is None:
            return one.kind == "edge" and _edge(one.name, one.after, {}) in gone
        if one.after is None:
            return one.kind == "edge" and _edge(one.name, one.before, renames) in come
        if one.kind == "edge":
            return _edge("", one.before, renames) == _edge("", one.after, {})
        return one.kind in _CODE_KINDS and _only_names_differ(one.before, one.after, renames)

    return [one for one in found if not follows(one)]


def _edge(name: str, text: str | None, renames: Mapping[str, str]) -> tuple[str, ...]:
    """An edge's words under the new names. They are sorted, as the sides of a join may be."""
    words = f"{name} {text}"
    if renames:
        old_names = "|".join(map(re.escape, sorted(renames, key=len, reverse=True)))
        words = re.sub(rf"(?<![\w-])({old_names})(?![\w-])", lambda old: renames[old[0]], words)
    return tuple(sorted(_TOKEN.findall(words)))


def _only_names_differ(before: str, after: str, renames: Mapping[str, str]) -> bool:
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    # Equal texts stand for a change in a part that is not shown.
    if len(old) != len(new) or old == new:
        return False
    pairs = zip(old, new, strict=True)
    return all(a == b or renames.get(a.strip("'\"")) == b.strip("'\"") for a, b in pairs)
