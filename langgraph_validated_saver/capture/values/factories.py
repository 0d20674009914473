"""What library factories such as `create_agent` closed over. Their own code does not count."""

from __future__ import annotations

import os
from types import FunctionType, MethodType
from typing import Any

from ..code.references import Role, quoted
from ..ownership import is_framework
from ..peek import MISSING, module_of, name_of, unwrapped
from ..privacy import sha256
from ..schema import Fact, Form, When
from .environment import describe_expanded
from .names import describe_library_name
from .spots import Spot
from .subagents import describe_subagents, is_table_of_subagents
from .walk import Walk

_MAX_STACK = 50


def describe_library_function(walk: Walk, function: FunctionType, spot: Spot) -> None:
    """A library's function counts by its name, or if a factory made it, by what that was given."""
    module = str(function.__globals__.get("__name__"))
    if "<locals>" not in function.__code__.co_qualname:
        describe_library_name(walk, module, function.__name__, spot)
        if function is os.path.expandvars:
            describe_expanded(walk, spot)
        return
    if id(function) in spot.holders:
        return
    inside = spot.inside(function).but(name="", kind="closure", only_offers_tools=True)
    variables = _variables(walk, function)
    if module.startswith("langchain_mcp_adapters"):
        _describe_mcp_call(walk, variables, inside.but(name=spot.name))
        return
    for name, value in sorted(variables.items()):
        if not is_framework(module):
            if callable(value):
                walk.setting(name, value, inside.attribute(name, Role.READ))
            continue
        at = inside.attribute(name, Role.READ, When.VERSIONED)
        if _is_local_to(function, value):
            describe_middleware(walk, value, at)
        elif is_table_of_subagents(value):
            describe_subagents(walk, value, at)
        elif type(value) is str and value in walk.past_idle_nodes:
            walk.value(walk.past_idle_nodes[value], at)
            at.item.first_release_digest = sha256(quoted(value))
        elif value is not None and value is not MISSING:
            walk.setting(name, value, at)


def _describe_mcp_call(walk: Walk, variables: dict[str, Any], spot: Spot) -> None:
    """An MCP tool counts by which server it calls, wherever that is installed or hosted."""
    describe_library_name(walk, "mcp", "ClientSession", spot, Form.OPAQUE)
    walk.note(f"{spot.name} runs on an MCP server, whose code is not compared")
    connection = variables.get("connection")
    if type(connection) is dict and type(connection.get("args")) is list:
        arguments = [
            os.path.basename(one) if os.path.isabs(one) else one for one in connection["args"]
        ]
        walk.value(arguments, spot.attribute("server", Role.READ, When.SHARED))
    for name in ("hooks", "tool_interceptors"):
        if variables.get(name):
            walk.value(variables[name], spot.attribute(name, Role.READ))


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
            if not _is_local_to(function, value) or value.__code__.co_name != name:
                held.setdefault(name, value)
            elif value not in pending:
                pending.append(value)
    return {name: value for name, value in held.items() if "wrap_tool_call" not in name}


def describe_middleware(walk: Walk, stack: Any, spot: Spot) -> None:
    """The handlers that LangChain has composed into one function, however they are nested."""
    walk.put(spot, Form.GROUP, "", Fact.MIDDLEWARE)
    handlers = [one for one in _handlers(walk, stack) if not _is_retry_handler(one)]
    for index, handler in enumerate(handlers):
        walk.value(_users_handler(walk, handler), spot.child(index))


def _handlers(walk: Walk, stack: Any, depth: int = 0) -> list[Any]:
    is_composed = type(stack) is FunctionType and "<locals>" in stack.__code__.co_qualname
    if not is_composed or depth > _MAX_STACK or "__wrapped__" in vars(stack):
        return [stack]
    if not is_framework(str(stack.__globals__.get("__name__"))):
        return [stack]
    return [one for _, inner in _cells(walk, stack) for one in _handlers(walk, inner, depth + 1)]


def only_retries(value: object) -> bool:
    """Whether it is one of LangChain's middlewares that try a call again."""
    cls = type(value)
    return module_of(cls).startswith("langchain.") and name_of(cls).endswith("RetryMiddleware")


def _is_retry_handler(handler: Any) -> bool:
    handler = unwrapped(handler)
    return type(handler) is MethodType and only_retries(handler.__self__)


def _users_handler(walk: Walk, handler: Any) -> Any:
    """The user's function, if a decorator such as `@wrap_model_call` made the middleware."""
    method = unwrapped(handler)
    function = method.__func__ if type(method) is MethodType else None
    if type(function) is not FunctionType or walk.owns_function(function):
        return handler
    if function.__code__.co_qualname.startswith(("wrap_model_call.", "wrap_tool_call.")):
        return dict(_cells(walk, function)).get("func", handler)
    return handler
