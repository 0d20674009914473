"""How a node of the graph at hand differs from the code, context and files that made a result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..compare import Difference
from .accepted import Equivalence
from .checker import Checker
from .differences import Comparison, without_renames
from .evidence import Loaded, Unreadable
from .files import FileText
from .record import Basis
from .report import UNSET, Change
from .snapshots import NO_AMBIENT, Current, NodeForm, Snapshot, reducer_path, shown


@dataclass(frozen=True)
class NodeComparer:
    """Compares nodes with their stored forms, and leaves out what an accepted change covers.

    Attributes:
        checker: The saver's settings.
        current: The graph at hand.
        captures: The stored captures and file texts that may be asked for, by key.
        files_now: The present text of each file that may be asked for, by name.
        accepted: The accepted changes that are to be heeded.
        is_context_unseen: Whether the run was accepted or repaired without its context.
    """

    checker: Checker
    current: Current
    captures: Mapping[bytes, Loaded]
    files_now: Mapping[str, FileText]
    accepted: tuple[Equivalence, ...]
    is_context_unseen: bool

    def loaded(self, digest: bytes) -> Loaded:
        """What is stored under a key, or why it cannot be read."""
        if not digest:
            return NO_AMBIENT
        known = {**self.captures, **self.current.by_digest()}
        return known.get(digest, Unreadable.DAMAGED)

    def snapshot(self, digest: bytes) -> Snapshot | None:
        """The capture that is stored under a key, if it can be read."""
        found = self.loaded(digest)
        if isinstance(found, Snapshot):
            return found
        return None

    def changes(self, path: str, basis: Basis, how: Comparison) -> list[Change]:
        """All that has changed in a node since `basis`."""
        return [*self.code_changes(path, basis, how), *self._file_changes(path, basis, how)]

    def code_changes(self, path: str, basis: Basis, how: Comparison) -> list[Change]:
        """What has changed in a node's code and in the context that it reads."""
        if basis.source == self.current.source:
            return []
        graph, context = map(self.loaded, basis.source)
        if not isinstance(graph, Snapshot):
            return [unreadable(path, graph)]
        if not isinstance(context, Snapshot):
            return [unreadable(path, context)]
        then, now = graph.form(basis.path_then(path)), self.current.snapshot.form(path)
        if then is None:
            return []
        if now is None:
            name = shown(path).rpartition("/")[2]
            # A tracer makes an agent run each middleware's empty hooks as nodes.
            ran_no_code = "." in name and then.body.is_empty
            if ran_no_code or self._is_accepted(path, "", then, now, how):
                return []
            return [Change(shown(path), "removed", name, None, "is gone or renamed")]
        found = without_renames(how.of_forms(then, now), dict(basis.renames))
        tools = {difference.tool for difference in found}
        settled = {tool for tool in tools if self._is_accepted(path, tool, then, now, how)}
        found = [difference for difference in found if difference.tool not in settled]
        if how.with_body:  # Else `update_state` wrote for the node, and that is given no context.
            before = context.body(basis.path_then(path))
            for difference in how.of_captures(before, self.current.ambient.body(path)):
                if self._counts_in_context(path, difference, is_code_accepted=bool(settled)):
                    found.append(difference)
        return [as_change(path, difference) for difference in found]

    def _counts_in_context(self, path: str, found: Difference, is_code_accepted: bool) -> bool:
        # A value that the results never read is no change if nobody knows it, or if the code that
        # now reads it was accepted.
        is_newly_read = found.before is None and found.kind == "context"
        if is_newly_read and (is_code_accepted or self.is_context_unseen):
            return False
        values = path, found.name, found.before, found.after
        return not any(one.covers_value(*values) for one in self.accepted)

    def _file_changes(self, path: str, basis: Basis, how: Comparison) -> Iterator[Change]:
        for file in sorted(basis.files):
            now = self.files_now[file.name]
            if now.version == file:
                continue
            values = path, file.name, file.digest.hex(), now.version.digest.hex()
            if any(one.covers_value(*values) for one in self.accepted):
                continue
            # The file came with an accepted change, and this is the release before it.
            if now.content is None and self._is_rolled_back(path, basis, how):
                continue
            then = self.loaded(file.digest)
            if isinstance(then, FileText):
                yield then.change_to(now, shown(path))
            else:
                yield unreadable(path, then)

    def _is_rolled_back(self, path: str, basis: Basis, how: Comparison) -> bool:
        graph = self.snapshot(basis.source.graph)
        if graph is None:
            return False
        then, now = graph.form(basis.path_then(path)), self.current.snapshot.form(path)
        return any(one.is_undone(path, "", then, now, how) for one in self.accepted)

    def changes_or_addition(self, path: str, basis: Basis) -> list[Change]:
        """`code_changes` for a node that need not have run, and that `basis` may lack."""
        how = comparison_for(self.checker, self.current, path)
        graph, now = self.snapshot(basis.source.graph), self.current.snapshot.form(path)
        if graph is None or now is None or basis.path_then(path) in graph.bodies:
            return self.code_changes(path, basis, how)
        if self._is_accepted(path, "", None, now, how):
            return []
        return [Change(shown(path), "added", shown(path), None, "is new")]

    def reducer_changes(self, prefix: str, key: str, graph: Snapshot) -> list[Change]:
        """How a state key's reducer has changed since `graph`."""
        path = reducer_path(prefix, key)
        then, now = graph.form(path), self.current.snapshot.form(path)
        if then is None or now is None:
            return []
        how = comparison_for(self.checker, self.current, path)
        found = how.of_forms(then, now)
        if found and self._is_accepted(path, "", then, now, how):
            return []
        node, name = shown(prefix)[:-1], reducer_path("", key)
        return [Change(node, "reducer", name, one.before, one.after) for one in found]

    def _is_accepted(
        self, path: str, tool: str, then: NodeForm | None, now: NodeForm | None, how: Comparison
    ) -> bool:
        return any(one.covers_form(path, tool, then, now, how) for one in self.accepted)


def comparison_for(
    checker: Checker,
    current: Current,
    path: str,
    tools: frozenset[str] | None = None,
    with_routes: bool = True,
) -> Comparison:
    """How forms of this node are compared, under the saver's `ignore=` and the node's own."""
    ignore = checker.capturer.ignore
    if path in current.captures.nodes:
        ignore += current.captures.nodes[path].declaration.ignore
    return Comparison(ignore, tools, with_routes)


def as_change(path: str, difference: Difference) -> Change:
    """A difference in a node, under the node's path or that of the tool that it lies in."""
    node = shown(path)
    if difference.tool:
        node += f"/{difference.tool}"
    kind = UNSET if difference.unset else difference.kind
    return Change(node, kind, difference.name, difference.before, difference.after)


def unreadable(path: str, found: Loaded) -> Change:
    """The finding for a node whose stored capture or file is not what its key promises."""
    if not isinstance(found, Unreadable):
        found = Unreadable.DAMAGED
    return Change(shown(path), "unreadable", "cannot be compared", None, found.value)
