"""Where the walks of a survey start."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from .._langgraph import structure
from .model import Declaration
from .ownership import import_root, is_library
from .peek import is_a


def callables_of(runnable: Any) -> list[Any]:
    if task := structure.task_of(runnable):
        return [task[1]]
    return structure.wrapped_callables(runnable) or [runnable]


def is_module_level(value: Any) -> bool:
    """Whether remembering it keeps nothing alive that would otherwise go."""
    if type(value) is FunctionType:
        return value.__globals__.get(value.__name__) is value or not (
            value.__closure__
            or value.__defaults__
            or value.__kwdefaults__
            or "<locals>" in value.__qualname__
        )
    if is_a(value, type):
        return "<locals>" not in value.__qualname__
    return value is None or type(value) is type(len)


def with_helpers(
    node: Declaration, own: list[Declaration], reached: list[Declaration]
) -> list[tuple[Declaration, str]]:
    """The node's declaration, then those on the helpers and tools that it reaches."""
    helpers = {id(found): found for found in reached if all(found is not o for o in own)}
    counted = [d for d in helpers.values() if node.auto and (d.config, d.version) != (None, None)]
    return [(node, "declared"), *((d, f"declared{index}") for index, d in enumerate(counted))]


def code_folders(graphs: list[Any]) -> tuple[str, ...]:
    """The import roots of the modules that define these graphs' nodes and tools."""
    folders = set()
    for node in (node for graph in graphs for node in graph.nodes.values()):
        tools = getattr(node.bound, "tools_by_name", {}).values()
        functions = [*callables_of(node.bound), *(getattr(tool, "func", None) for tool in tools)]
        for function in functions:
            namespace = getattr(function, "__globals__", {})
            if namespace and not is_library(namespace.get("__name__", ""), namespace):
                folders.add(import_root(namespace))
    return tuple(sorted(folders - {""}))
