"""What library factories such as `create_agent` closed over. Their own code does not count."""

from __future__ import annotations

from types import FunctionType, MethodType
from typing import Any

from ..code.analysis import analyse
from ..code.references import Role
from ..ownership import is_framework
from ..parts import CELL_MARK, USE, Spot
from ..peek import MISSING, unwrapped
from .classes import library_name
from .langchain import only_retries
from .walk import Walk


def describe_library_function(walk: Walk, function: FunctionType, spot: Spot) -> None:
    module = str(function.__globals__.get("__name__"))
    if "<locals>" not in function.__code__.co_qualname:
        return walk.add(spot, library_name(module, function.__name__), kind=USE)
    if function.__dict__.get("mock") is not None:
        return walk.add(spot, "Mock")
    if (key := ("closure", id(function))) in walk.active:
        return None
    walk.active.add(key)
    inside = spot.but(name="", kind="closure", only_offers_tools=True)
    for name, value in sorted(_variables(walk, function).items()):
        at = inside.attribute(name, Role.READ)
        if not is_framework(module):
            if callable(value):
                walk.named(name, value, at)
            continue
        walk.add(at.but(place=at.place + CELL_MARK), "", kind=USE)
        if _is_local_to(function, value):
            for index, handler in enumerate(_handlers(walk, value)):
                walk.value(handler, at.child(index))
        elif value is not None and value is not MISSING:
            walk.named(name, value, at)
    walk.active.discard(key)


def _cells(walk: Walk, function: FunctionType) -> list[tuple[str, Any]]:
    cells = map(walk.watch.cell, function.__closure__ or ())
    return list(zip(function.__code__.co_freevars, cells, strict=True))


def _is_local_to(function: FunctionType, value: Any) -> bool:
    is_inner = type(value) is FunctionType and "<locals>" in value.__code__.co_qualname
    return is_inner and value.__globals__ is function.__globals__


def _variables(walk: Walk, function: FunctionType) -> dict[str, Any]:
    """The factory's variables that the function, or a helper defined beside it, can see."""
    held: dict[str, Any] = {}
    pending = [function]
    for current in pending:
        for name, value in _cells(walk, current):
            if _is_local_to(function, value) and value.__code__.co_name == name:
                pending += [] if value in pending else [value]
            elif "wrap_tool_call" not in name:
                held.setdefault(name, value)
    return held


def _handlers(walk: Walk, composed: FunctionType, depth: int = 0) -> list[Any]:
    """The parts of a stack of middleware that can change a result, however they are nested."""
    found = []
    for _, value in _cells(walk, composed):
        if _is_local_to(composed, value):
            found += _handlers(walk, value, depth + 1) if depth < 50 else []
        elif not _is_bystander(walk, unwrapped(value)):
            found.append(value)
    return found


def _is_bystander(walk: Walk, handler: Any) -> bool:
    """Whether a middleware only retries, or only logs."""
    if type(handler) is not MethodType or type(function := handler.__func__) is not FunctionType:
        return False
    if only_retries(handler.__self__):
        return True
    if not walk.owns_function(function):  # Made by a decorator, around the user's function.
        function = dict(_cells(walk, function)).get("func", function)
    is_users = type(function) is FunctionType and walk.owns_function(function)
    return is_users and analyse(function).passes_on
