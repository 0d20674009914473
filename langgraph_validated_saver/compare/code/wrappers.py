"""Recognise functions that the rules have reduced to handing their arguments on."""

from __future__ import annotations

import ast

from ...capture.code.syntax import parameters_of
from ...capture.schema import Form, Item
from .function import Function
from .trees import Outer, item_of, nodes_of


def forwarded_by(function: Function) -> Item | None:
    """`f` in `def wrapper(*args): return f(*args)`, all that a logging decorator leaves."""
    call = _only_call(function)
    if call is None or function.item.members:
        return None
    return _given_all_arguments(call, function)


def wrapped_by(function: Function) -> Item | None:
    """`f`, if the function's only use of its arguments is `f(*args, **kwargs)`, as in a retry."""
    signature = function.tree.args
    if not (signature.vararg and signature.kwarg) or len(function.parameters) != 2:
        return None
    found = [_given_all_arguments(call, function) for call in nodes_of(ast.Call, function.tree)]
    callees = [item for item in found if item is not None]
    reads = {function.variables.reads[name] for name in function.parameters}
    if len(set(callees)) != 1 or reads != {len(callees)}:
        return None
    return callees[0]


def only_passes_on(function: Function) -> bool:
    """Whether a middleware's hook only returns `handler(request)`."""
    names = [parameter.arg for parameter in parameters_of(function.tree)]
    match _only_call(function):
        case ast.Call(ast.Name(handler), [ast.Name(request)], []):
            return [request, handler] == names[-2:]
    return False


def _only_call(function: Function) -> ast.Call | None:
    """The call, if the function does nothing but return its result."""
    match function.tree:
        case ast.FunctionDef(body=[ast.Return(ast.Call() as call)]):
            return call
        case ast.AsyncFunctionDef(body=[ast.Return(ast.Await(ast.Call() as call))]):
            return call
    return None


def _given_all_arguments(call: ast.Call, function: Function) -> Item | None:
    """The user's function that is called, if it gets just the caller's parameters, in order."""
    signature = function.tree.args
    if signature.defaults or signature.kwonlyargs or function.item.form is not Form.FUNCTION:
        return None
    expected = [parameter.arg for parameter in signature.posonlyargs + signature.args]
    if signature.vararg:
        expected.append(f"*{signature.vararg.arg}")
    if signature.kwarg:
        expected.append(f"**{signature.kwarg.arg}")
    passed = [_spelt(argument, index) for index, argument in enumerate(call.args + call.keywords)]
    match call.func:
        case Outer(defaults=[]) if item_of(call.func).target.is_code:
            if passed == expected != []:
                return item_of(call.func)
    return None


def _spelt(argument: ast.AST, position: int) -> str:
    """An argument as a signature would write it, or "" if it is no plain variable in its place."""
    match argument:
        case ast.Name(name):
            return name
        case ast.keyword(number, ast.Name(name)) if number == f"#{position}":
            return name
        case ast.Starred(ast.Name(name)):
            return f"*{name}"
        case ast.keyword(None, ast.Name(name)):
            return f"**{name}"
    return ""
