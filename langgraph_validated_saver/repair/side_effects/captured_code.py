"""Reading a node's code from its capture."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ...capture import Capture, NodeCapture
from ...capture.code.references import Chain
from ...capture.code.scanner import scan
from ...capture.code.syntax import lambda_as_function
from ...capture.schema import (
    INPUT,
    Fact,
    FirstReleasePart,
    Form,
    Item,
    Member,
    linked_from,
    reachable,
)
from ...compare import compare

# A class of the user's with one of these is a model or a retriever.
_METHODS_OF_MODELS = frozenset(["_generate", "_call", "_get_relevant_documents"])


class CapturedFunction(NamedTuple):
    """One of the user's functions. `is_entry` marks the one that LangGraph hands the state to."""

    name: str
    tree: ast.FunctionDef | ast.AsyncFunctionDef
    is_entry: bool


def functions_of(capture: Capture) -> tuple[CapturedFunction, ...]:
    """The functions with source that the node itself runs.

    Those inside a model, a retriever or a tool are left out, because the trace tells of such calls.
    """
    root = root_of(capture)
    trees = {item: tree_of(item) for item in _reached([root], stops_at=_is_traced_callee)}
    entries = outermost(root, tools=())
    for entry in entries:  # Grows with the functions to which decorators hand the state on.
        tree = trees.get(entry)
        if tree is not None:
            inner = entry.references.get(Chain("outer", scan(tree).forwards_to))
            if inner is not None and inner.item not in entries:
                entries.append(inner.item)
    with_source = {item: tree for item, tree in trees.items() if tree}
    return tuple(
        CapturedFunction(one.name, tree, one in entries) for one, tree in with_source.items()
    )


def _is_traced_callee(item: Item) -> bool:
    if Fact.CLASS in item.facts:
        return not _METHODS_OF_MODELS.isdisjoint(item.members)
    return item.kind in ("model", "tool") or Fact.RETRIEVER in item.facts


def _reached(
    first: list[Item], stops_at: Callable[[Item], bool], tools: Collection[str] | None = None
) -> list[Item]:
    """These items and all that they lead to, but not what lies behind one that it `stops_at`."""
    found, seen = list(first), set(first)
    for item in found:
        if not stops_at(item):
            new = [inner for inner in dict.fromkeys(linked_from(item, tools)) if inner not in seen]
            seen.update(new)
            found += new
    return found


def is_tool_unchanged(before: Capture, after: Capture, tool: str) -> bool:
    """Whether both captures hold this tool, and all that it reaches is the same in them."""
    old, new = _tool_alone(before, tool), _tool_alone(after, tool)
    if old.is_empty or new.is_empty:
        return False
    if before.first_release is not None:
        return not compare(before, after, (), frozenset([tool]))
    # By themselves, because a helper that the node shares with the tool is told as the node's.
    return not compare(old, new)


def _tool_alone(capture: Capture, tool: str) -> Capture:
    """What runs when a tool of this name is called. Its description only speaks to the model."""
    root = Item()
    for item in reachable(root_of(capture)):
        if (item.kind, item.text) == ("tool", tool):
            parts = {label: Member(part.item) for label, part in item.members.items()}
            parts.pop("description", None)
            root.members[str(len(root.members))] = Member(Item(members=parts))
    return Capture(root, sees=capture.sees)


def has_tools(node: NodeCapture) -> bool:
    """Whether the node can run tools."""
    return node.runs_tools and bool(node.tools)


def tree_of(item: Item) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The syntax tree of a function that has source, and None for any other item."""
    if item.form is not Form.FUNCTION:
        return None
    try:
        tree = ast.parse(item.text.replace("def <lambda>", "def _", 1)).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return None
    if isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Lambda):
        return lambda_as_function(tree.value)
    if isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef):
        return tree
    return None


def outermost(root: Item, tools: Collection[str] | None) -> list[Item]:
    """The code that LangGraph itself calls. With `tools`, no other tool's body is included."""
    first = [member.item for label, member in root.members.items() if label != INPUT]
    return [item for item in _reached(first, lambda item: item.is_code, tools) if item.is_code]


def root_of(capture: Capture) -> Item:
    """The root item of a capture, also of one that 0.1.0 stored."""
    if capture.first_release is None:
        return capture.root
    return _as_items(capture.first_release)


def _as_items(parts: Sequence[FirstReleasePart]) -> Item:
    """A fingerprint of 0.1.0 as items, each a member of the one whose place is around its own."""
    items = {"": Item()}
    for part in sorted(parts, key=lambda part: len(part.place)):
        is_code = part.compiled or part.kind in ("code", "router")
        form = Form.LABEL if part.kind == "use" else Form.VALUE
        if is_code and not part.text.startswith("class "):
            form = Form.FUNCTION
        outer = part.place
        while outer not in items:
            outer = outer.rpartition("/")[0]
        items[part.place] = Item(form, part.kind, part.name, part.text)
        items[outer].members[part.place] = Member(items[part.place])
    return items[""]
