"""What the captures say about the nodes that a proof is to clear."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from .._langgraph import replaying
from ..capture import Capture
from ..compare import mentions
from ..validation.differences import CONTEXT_KINDS, Comparison
from ..validation.node_changes import comparison_for
from ..validation.record import UseFlag, UseKey
from ..validation.snapshots import NodeForm, shown
from ..validation.verdict import Check, StaleUse
from .callees import unchanged_callees
from .jobs import Unchanged

# Code that names one of these may give its subgraph more than an input.
_CONFIGURING_WORDS = ("configurable", "context", "metadata")


class _Forms(NamedTuple):
    """A node as it was when it ran and as it is now, with the way to compare the two."""

    then: NodeForm
    now: NodeForm
    how: Comparison


class StaleNodes:
    """The stale nodes of one thread that a replay could clear, by their paths as users write them.

    Args:
        check: The thread's check.
        uses: Its stale results, without those that no proof overrules.
    """

    def __init__(self, check: Check, uses: Iterable[StaleUse]) -> None:
        assert check.record is not None
        self._check = check
        self._record = check.record
        self._uses: dict[str, list[StaleUse]] = {}
        for use in uses:
            self._uses.setdefault(shown(use.key[0]), []).append(use)
        self._unchanged: dict[str, Unchanged] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._uses

    def __iter__(self) -> Iterator[str]:
        return iter(self._uses)

    def is_declared_to_act(self, name: str) -> bool:
        """Whether `declare(side_effects=True)` covers a node."""
        return bool(self._check.current.declared(name, "side_effects"))

    def has_changed_routers_of_an_edit(self, name: str) -> bool:
        """Whether `update_state` ran the node's routers, and those have changed since."""
        for key in self._keys_of(name):
            if self._record.uses[key].flags & UseFlag.ROUTED:
                forms = self._forms(key)
                if forms is None or forms.how.of_captures(forms.then.routes, forms.now.routes):
                    return True
        return False

    def untracked_key_in(self, name: str) -> str | None:
        """An `UntrackedValue` of the state that the node's old or new code names, if any."""
        for level in self._check.current.captures.levels.values():
            for key in replaying.untracked_keys(level.graph):
                if self._mentions(name, key):
                    return key
        return None

    def may_call_another_graph(self, name: str) -> bool:
        """Whether changed code reaches several graphs, and so may call another of one shape."""
        if name not in self:
            return False
        snapshots = [self._check.snapshot(source.graph) for _, source in self._keys_of(name)]
        for snapshot in filter(None, [*snapshots, self._check.current.snapshot]):
            # A node's second and later subgraphs have a "#" in their prefixes.
            further = [shown(prefix) for prefix in snapshot.keys if "#" in prefix]
            if any(prefix.startswith(f"{name}/") for prefix in further):
                return True
        return False

    def may_configure_its_subgraph(self, name: str) -> bool:
        """Whether changed code may pass its subgraph another config or context than it did."""
        return name in self and any(self._mentions(name, word) for word in _CONFIGURING_WORDS)

    def unchanged_callees(self, name: str) -> Unchanged:
        """The callees of any node, stale or not, whose recorded replies still hold."""
        if name not in self._unchanged:
            self._unchanged[name] = self._compare_callees(name)
        return self._unchanged[name]

    def _compare_callees(self, name: str) -> Unchanged:
        kinds = {change.kind for use in self._uses.get(name, ()) for change in use.changes}
        if kinds & {"file", *CONTEXT_KINDS}:  # Any callee may have read the file or the context.
            return Unchanged()
        found = []
        for key in self._keys_of(name):
            forms = self._forms(key)
            if forms is None:
                return Unchanged()
            found.append(unchanged_callees(*forms))
        return reduce(operator.and_, found) if found else Unchanged()

    def _keys_of(self, name: str) -> list[UseKey]:
        """A node has one use for each release under which it ran."""
        return [key for key in self._record.uses if shown(key[0]) == name]

    def _forms(self, key: UseKey) -> _Forms | None:
        """None if either release has no such node, as for one that is built inside another."""
        check, (path, source) = self._check, key
        old = check.snapshot(source.graph)
        then = old.form(path) if old else None
        now = check.current.snapshot.form(path)
        if then is None or now is None:
            return None
        return _Forms(then, now, comparison_for(check.checker, check.current, path))

    def _mentions(self, name: str, word: str) -> bool:
        return any(mentions(capture, word) for capture in self._captures(name))

    def _captures(self, name: str) -> Iterator[Capture]:
        """The node's bodies and routes, as they are and as they were."""
        snapshots: list[Any] = [self._check.current.snapshot]
        snapshots += [self._check.snapshot(source.graph) for _, source in self._keys_of(name)]
        for snapshot in filter(None, snapshots):
            for path, form in snapshot.forms.items():
                if shown(path) == name:
                    yield from (form.body, form.routes)
