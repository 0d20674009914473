"""Guess from the names in a call what it does with its arguments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from ..words import word_set
from .cleanup import MODEL_MAKER, RUNS
from .references import ANY_ATTRIBUTE, READS_FILES, RUNS_TOOL_NODE, RUNS_TOOLS, Given, Literal, Role
from .scopes import Scope, split
from .syntax import last_name
from .trees import nodes_in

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
RUNS_A_TOOL = word_set("invoke ainvoke batch abatch stream astream run arun _run func coroutine")
_EXECUTES = re.compile(r"(?i)create_\w*agent|\w*ToolNode|\w*Executor|create_supervisor")
_MAKES_A_MODEL = ("bind_tools", "with_structured_output")


def role_of_argument(call: ast.Call, name: str, position: int | str | None) -> int:
    """`position` is a number, a keyword, or None after `**`."""
    if position is None:
        configures = MODEL_MAKER.fullmatch(name) or name == "with_config"
        return Role.READ | Role.SPREAD | (Role.CONFIGURE if configures else Role.NONE)
    if position in ("response_format", "response_model", "text_format"):
        return Role.OFFER
    if (name in RUNS and position in (1, "config")) or name == "with_config":
        return Role.READ | Role.CONFIGURE
    if name in ("dumps", "str") and all(keyword.arg != "sort_keys" for keyword in call.keywords):
        return ARGUMENT_ROLES[name] | Role.ITERATE
    return ARGUMENT_ROLES.get(name, Role.READ)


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
            settings = {k.arg: getattr(k.value, "value", None) for k in node.keywords}
            if name.endswith("ToolNode") or settings.get("checkpointer") is False:
                yield RUNS_TOOL_NODE
    elif (
        isinstance(node, ast.Attribute) and node.attr in RUNS_A_TOOL and _may_be_a_tool(node, scope)
    ):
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
        any(last_name(inner) in _MAKES_A_MODEL for inner in nodes_in(maker)) for maker in makers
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


def _only_call(function: Any) -> tuple[str, list[str]]:
    """The callee and the arguments, if the function does nothing but return one call's result."""
    only = function.body[0] if len(function.body) == 1 else None
    call = only.value if isinstance(only, ast.Return) else None
    call = call.value if isinstance(call, ast.Await) else call
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        return "", []
    passed = [
        f"*{_variable(a.value)}" if type(a) is ast.Starred else _variable(a) for a in call.args
    ]
    return call.func.id, passed + [f"{k.arg or '**'}{_variable(k.value)}" for k in call.keywords]


def _variable(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else "?"


def passes_on(function: Any) -> bool:
    callee, passed = _only_call(function)
    return [*passed, callee] == [parameter.arg for parameter in function.args.args[-2:]]


def forwards_to(function: Any, free: frozenset[str]) -> str:
    """`f` in `def wrapper(*args): return f(*args)`: all that is left of a logging decorator."""
    callee, passed = _only_call(function)
    own = function.args
    expected = [parameter.arg for parameter in own.posonlyargs + own.args]
    expected += [f"*{own.vararg.arg}"] if own.vararg else []
    expected += [f"**{own.kwarg.arg}"] if own.kwarg else []
    is_plain = not own.defaults and not own.kwonlyargs and passed == expected
    return callee if is_plain and callee in free else ""
