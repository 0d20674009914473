"""Reading a node's code from its capture."""

from __future__ import annotations

import ast
from typing import NamedTuple

from ...capture import Capture, NodeCapture


class CapturedFunction(NamedTuple):
    """One of the user's functions. `is_entry` marks the one that LangGraph hands the state to."""

    name: str
    tree: ast.FunctionDef | ast.AsyncFunctionDef
    is_entry: bool


def functions_of(capture: Capture) -> tuple[CapturedFunction, ...]:
    """The captured functions that have source."""
    parts = [part for part in capture.parts if part.compiled or part.kind == "code"]
    found = []
    for part in parts:
        try:
            tree = ast.parse(part.text.replace("def <lambda>", "def _", 1)).body[0]
        except (SyntaxError, ValueError, IndexError, RecursionError):
            continue
        if isinstance(tree, ast.FunctionDef | ast.AsyncFunctionDef):
            is_entry = not any(part.place.startswith(f"{other.place}/") for other in parts)
            found.append(
                CapturedFunction(part.name, tree, is_entry and "/tools/" not in part.place)
            )
    return tuple(found)


def is_tool_unchanged(before: Capture, after: Capture, tool: str) -> bool:
    """Whether both captures hold this tool, and all that it reaches is the same in them."""

    def of_tool(capture: Capture) -> set[str]:
        return {part.digest for part in capture.parts if f"/tools/{tool}/" in f"{part.place}/"}

    return bool(of_tool(before)) and of_tool(before) == of_tool(after)


def has_tools(node: NodeCapture) -> bool:
    """Whether the node can run tools."""
    return node.runs_tools and any(part.kind == "tool" for part in node.body.parts)
