"""Where the walks of a survey start."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from .._langgraph import structure
from .model import Declaration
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
