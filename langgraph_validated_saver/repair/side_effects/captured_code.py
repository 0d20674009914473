"""Reading a node's code from its capture."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...capture import Capture, NodeCapture
from ...capture.code.references import Chain
from ...capture.code.scanner import scan
from ...capture.code.syntax import lambda_as_function
from ...capture.schema import INPUT, FirstReleasePart, Form, Item, Member, linked_from, reachable
from ...compare import compare


class CapturedFunction(NamedTuple):
    """One of the user's functions. `is_entry` marks the one that LangGraph hands the state to."""

    name: str
    tree: ast.FunctionDef | ast.AsyncFunctionDef
    is_entry: bool


def functions_of(capture: Capture) -> tuple[CapturedFunction, ...]:
    """The captured functions that have source."""
    root = root_of(capture)
    trees = {item: tree_of(item) for item in reachable(root)}
    entries = outermost(root, tools=())
    for entry in entries:  # Grows with the functions to which decorators hand the state on.
        tree = trees[entry]
        inner = entry.references.get(Chain("outer", scan(tree).forwards_to if tree else ""))
        if inner is not None and inner.item not in entries:
            entries.append(inner.item)
    found = (
        CapturedFunction(one.name, tree, one in entries) for one, tree in trees.items() if tree
    )
    return tuple(found)


def is_tool_unchanged(before: Capture, after: Capture, tool: str) -> bool:
    """Whether both captures hold this tool, and all that it reaches is the same in them."""
    old, new = (_tools_named(capture, tool) for capture in (before, after))
    if not old or not new:
        return False
    if before.first_release is not None:
        return not compare(before, after, (), frozenset([tool]))
    # Each is compared by itself, because a helper that the node shares is not told as the tool's.
    alone = (
        Capture(Item(members=old), sees=before.sees),
        Capture(Item(members=new), sees=after.sees),
    )
    return not compare(*alone)


def _tools_named(capture: Capture, tool: str) -> dict[str, Member]:
    """What runs when a tool of this name is called. Its description only speaks to the model."""
    tools = (one for one in reachable(root_of(capture)) if one.kind == "tool" and one.text == tool)
    found = {}
    for index, item in enumerate(tools):
        members = item.members.items()
        found[str(index)] = Member(
            Item(members={k: Member(m.item) for k, m in members if k != "description"})
        )
    return found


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
    return tree if isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef) else None


def outermost(root: Item, tools: Collection[str] | None) -> list[Item]:
    """The code that LangGraph itself calls. With `tools`, no other tool's body is included."""
    found = [member.item for label, member in root.members.items() if label != INPUT]
    seen = set(found)
    for item in found:
        for inner in () if item.is_code else linked_from(item, tools):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return [item for item in found if item.is_code]


def root_of(capture: Capture) -> Item:
    """The root item of a capture, also of one that 0.1.0 stored."""
    return capture.root if capture.first_release is None else _as_items(capture.first_release)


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
