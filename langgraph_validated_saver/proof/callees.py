"""Which of a node's models, tools and retrievers are what they were.

The same request gets the same reply only from the same callee. A tool's new body or a retriever's
new index leaves the request as it was, so such a callee has to run again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain

from ..capture.schema import Capture, Fact, Item, Member, linked_from, reachable
from ..runs.trace.model import CallKind
from ..validation.differences import Comparison
from ..validation.snapshots import NodeForm
from .jobs import Unchanged

# A member that every class of the kind has, and no other class.
_TELLING_MEMBER = {
    CallKind.MODEL: "custom_get_token_ids",
    CallKind.RETRIEVER: "_get_relevant_documents",
}
# Code that may build one of the kind, which is then not among the captured objects.
_BUILDS = {
    CallKind.MODEL: re.compile(r"(Model|LLM|chat_model|Chat\w+|model_copy)\("),
    CallKind.RETRIEVER: re.compile(r"[Rr]etriever(\.from_\w+)?\(|model_copy\("),
}
_WORD = re.compile(r"\w+")
_TALLYING = re.compile(r"^ *(global .*|\w+(\[[^]\n]*\])?(\.append\(| \+= ))", re.MULTILINE)
_DEFINES_A_CLASS = re.compile(r"^\s+class \w", re.MULTILINE)


@lru_cache(maxsize=256)
def unchanged_callees(then: NodeForm, now: NodeForm, how: Comparison) -> Unchanged:
    """The callees whose recorded replies still hold."""
    old, new = _Reach(then), _Reach(now)

    def is_same(before: Item, after: Item) -> bool:
        if old.shares_a_variable(before) or new.shares_a_variable(after):
            return False
        return not how.of_captures(old.capture_of(before), new.capture_of(after))

    tools = set()
    for name in old.tool_names & new.tool_names:
        if all(is_same(a, b) for a in old.tools(name) for b in new.tools(name)):
            tools.add(name)
    classes, sole = set(), set()
    for kind in _TELLING_MEMBER:
        if _are_alike(old.with_apps_code(kind), new.with_apps_code(kind), is_same):
            classes.add(kind)
        if _are_alike(old.sole(kind), new.sole(kind), is_same):
            sole.add(kind)
    return Unchanged(frozenset(tools), frozenset(classes), frozenset(sole))


def _are_alike(
    before: Sequence[Item], after: Sequence[Item], is_same: Callable[[Item, Item], bool]
) -> bool:
    """With none on either side, nothing says what the callee was."""
    return 0 < len(before) == len(after) and all(map(is_same, before, after))


class _Reach:
    """The callees in one form of a node, and the node's own code around them."""

    def __init__(self, form: NodeForm) -> None:
        self._sees = form.body.sees
        self._all = [*form.body.items(), *form.routes.items()]
        self._own = _outside_callees([form.body.root, form.routes.root])
        self._code = "\n".join(item.text for item in self._all if item.is_code)
        self._own_code = "\n".join(item.text for item in self._own if item.is_code)
        # The names in its own code, but for those of tallies that no code here reads.
        self._own_names = set(_WORD.findall(self._own_code))
        self._own_names &= set(_WORD.findall(_TALLYING.sub("", self._code)))

    def capture_of(self, callee: Item) -> Capture:
        return Capture(Item(members={"callee": Member(callee)}), sees=self._sees)

    @property
    def tool_names(self) -> set[str]:
        """Those of the tools that it can run, unless its code defines another of that name."""
        names = {item.text for item in self._all if _is_runnable_tool(item)}
        return {name for name in names if f"    def {name}(" not in self._own_code}

    def tools(self, name: str) -> list[Item]:
        return [item for item in self._all if _is_runnable_tool(item) and item.text == name]

    def with_apps_code(self, kind: CallKind) -> list[Item]:
        """The app's own classes of this kind, and the objects of those."""
        if _DEFINES_A_CLASS.search(self._code):
            return []
        alike = [item for item in self._all if _kind_of(item) == kind]
        return [item for item in alike if Fact.CLASS in item.facts or "methods" in item.members]

    def sole(self, kind: CallKind) -> list[Item]:
        """The object of this kind that every such call must go to, if there is one."""
        outer = [item for item in self._own if _kind_of(item) == kind]
        if len({item.name for item in outer}) != 1 or _BUILDS[kind].search(self._code):
            return []
        return [] if Fact.CLASS in outer[0].facts else outer

    def shares_a_variable(self, callee: Item) -> bool:
        """Whether the node and the callee may pass each other something beside the call."""
        names = (_WORD.findall(item.name)[:1] for item in reachable(callee) if _is_variable(item))
        return not self._own_names.isdisjoint(chain.from_iterable(names))


def _kind_of(item: Item) -> CallKind | None:
    if Fact.TOOL in item.facts:
        return CallKind.TOOL
    if Fact.RETRIEVER in item.facts:
        return CallKind.RETRIEVER
    if Fact.CLASS in item.facts:
        found = (kind for kind, name in _TELLING_MEMBER.items() if name in item.members)
        return next(found, None)
    # A model's settings have the same `kind` as the model, which holds the name of its class.
    is_model = item.kind == "model" and not item.facts and item.text.isidentifier()
    return CallKind.MODEL if is_model else None


def _is_runnable_tool(item: Item) -> bool:
    return Fact.TOOL in item.facts and "body" in item.members


def _outside_callees(roots: list[Item]) -> list[Item]:
    """All that the roots lead to, with the callees but not what lies inside those."""
    found, seen = list(roots), set(roots)
    for item in found:
        for inner in () if _kind_of(item) is not None else linked_from(item):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


def _is_variable(item: Item) -> bool:
    """Whether it stands for a value that is set while the app runs."""
    if item.facts & {Fact.WRITTEN, Fact.ABSENT, Fact.UNSET}:
        return True
    return not item.is_code and "ContextVar" in item.text
