"""Guess from the names in a call what it does with its arguments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from ..words import word_set
from .references import ANY_ATTRIBUTE, READS_FILES, RUNS_TOOLS, Given, Literal, Role
from .scopes import Scope, split
from .syntax import last_name

ARGUMENT_ROLES = {
    name: role
    for role, names in {
        Role.OFFER: """bind_tools bind_functions with_structured_output convert_to_openai_tool
            convert_to_openai_function render_text_description PydanticOutputParser
            PydanticToolsParser JsonOutputParser""",
        Role.OFFER | Role.READ: """create_agent create_react_agent create_deep_agent tool
            from_function create_tool_calling_agent""",
        Role.CALL: "isinstance issubclass get_runtime StateGraph fields ToolNode",
        Role.ITERATE | Role.READ: "enumerate iter join list tuple zip",
        Role.SPREAD | Role.READ: "asdict astuple dict dumps format format_map repr str vars",
    }.items()
    for name in names.split()
}
_RUNS = word_set("invoke ainvoke batch abatch stream astream run arun _run func coroutine")
_EXECUTES = re.compile(r"(?i)create_\w*agent|\w*ToolNode|\w*Executor|create_supervisor")
_MAKES_A_MODEL = ("bind_tools", "with_structured_output")


def deeds_of(node: ast.expr, scope: Scope) -> Iterator[str]:
    """The marks for what a call or an attribute shows the code to do."""
    if isinstance(node, ast.Call):
        name = last_name(node.func)
        if name in ("getattr", "attrgetter", "methodcaller"):
            yield ANY_ATTRIBUTE
        elif name in ("read_text", "read_bytes") or (name == "open" and _opens_to_read(node)):
            yield READS_FILES
        elif _EXECUTES.fullmatch(name):
            yield RUNS_TOOLS
    elif isinstance(node, ast.Attribute) and node.attr in _RUNS and _may_be_a_tool(node, scope):
        yield RUNS_TOOLS


def _opens_to_read(call: ast.Call) -> bool:
    modes = [
        a.value
        for a in (*call.args, *(k.value for k in call.keywords))
        if isinstance(a, ast.Constant)
    ]
    return not any(mode in ("w", "a", "x", "wb", "ab") for mode in modes)


def _may_be_a_tool(method: ast.Attribute, scope: Scope) -> bool:
    """Whether the object is one that cannot be looked up, and is not plainly a model."""
    root = split(method.value)[0]
    chain = scope.chain(root)
    if chain.scope not in ("local", "param") or chain.root in ("self", "cls"):
        return False
    owner = scope.owner(root.id) if isinstance(root, ast.Name) else None
    makers = owner.values.get(last_name(root), []) if owner else [root]
    return not makers or not all(
        any(last_name(inner) in _MAKES_A_MODEL for inner in ast.walk(maker)) for maker in makers
    )


def given(node: ast.expr, scope: Scope) -> Given:
    """An argument or a key, if it is a literal or can be looked up outside the function."""
    if isinstance(node, ast.Constant):
        return Literal(node.value)
    root, steps, defaults = split(node)
    if defaults or not isinstance(root, ast.Name):
        return None
    chain, owner = scope.chain(root), scope.owner(root.id)
    is_fixed = owner is None or (owner.bindings[root.id] == 1 and not owner.values.get(root.id))
    return chain.then(*steps) if is_fixed and chain.scope != "local" else None


def forwards_to(function: Any, free: frozenset[str]) -> str:
    """`f` in `def wrapper(*args): return f(*args)`: all that is left of a logging decorator."""
    only = function.body[0] if len(function.body) == 1 else None
    call = only.value if isinstance(only, ast.Return) else None
    call = call.value if isinstance(call, ast.Await) else call
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        return ""
    own = function.args
    expected = [parameter.arg for parameter in own.posonlyargs + own.args]
    expected += [f"*{own.vararg.arg}"] if own.vararg else []
    expected += [f"**{own.kwarg.arg}"] if own.kwarg else []
    passed = [ast.unparse(argument) for argument in (*call.args, *call.keywords)]
    is_plain = not own.defaults and not own.kwonlyargs and passed == expected
    return call.func.id if is_plain and call.func.id in free else ""
