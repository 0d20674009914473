"""Tell a value that is only a setting from one that the node computes or takes from its state."""

from __future__ import annotations

import ast

from ...capture.code.references import Chain, Step, ambient_chain
from ...capture.ignore import OPERATIONAL, is_plumbing_name
from ...capture.secrets import is_prose, words
from .effects import is_pure
from .function import Function
from .trees import Linked, Outer, arguments_of, children, names_in, root_of

# All that these are given says how long, how often, how many at once or from which seed.
TUNERS = words(
    """BoundedSemaphore ClientTimeout InMemoryRateLimiter Random RandomState RetryPolicy Semaphore
    ThreadPoolExecutor Timeout default_rng fail_after move_on_after stop_after_attempt
    stop_after_delay timeout wait_exponential wait_fixed wait_random_exponential"""
)
_MAKE_SETTINGS = TUNERS | words("SecretStr getenv")
_MAX_ALIASES = 5


def leave_out(node: ast.expr, function: Function) -> bool:
    """Whether a value in a setting's place can go.

    If so, the parameters that it came from are noted, so that callers can leave theirs out too.
    """
    if not is_setting(node, function):
        return False
    function.settings.update(set(names_in(node)).intersection(function.parameters))
    return True


def is_setting(node: ast.AST, function: Function, depth: int = 0) -> bool:
    """Whether a value is made of settings only, with no effect and nothing from the state.

    Args:
        depth: How many variables have been looked through.
    """
    if ambient_chain(_chain_of(node, function)) is not None:
        return True
    parts = children(node)
    match node:
        case ast.Constant(str(text)):
            return not is_prose(text)
        case ast.Name():
            return _holds_setting(node, function, depth)
        case ast.Attribute() | ast.Subscript() if not isinstance(root_of(node), Outer | Linked):
            return _is_field_of_settings(node, function)
        case ast.Call(ast.Attribute(secret, "get_secret_value")):
            parts = [secret]
        case ast.Call() if function.called(node) in _MAKE_SETTINGS:
            parts = arguments_of(node)
        case ast.Call(ast.Attribute(holder)) if is_pure(node, function):
            parts = [holder, *arguments_of(node)]
        case ast.expr() if not is_pure(node, function):
            return False
    return all(is_setting(part, function, depth) for part in parts)


def _holds_setting(variable: ast.Name, function: Function, depth: int) -> bool:
    """A parameter does, as far as this function can tell. Its callers look at what they pass."""
    if variable.id in function.parameters:
        return function.variables.bindings[variable.id] == 1
    if isinstance(variable, Linked):
        return True
    if depth == _MAX_ALIASES:
        return False
    values = function.variables.only_values(variable.id)
    return {is_setting(value, function, depth + 1) for value in values} == {True}


def _is_field_of_settings(node: ast.expr, function: Function) -> bool:
    """Whether it is `x.timeout` or the like, or a field of an object made from the run's config."""
    match node:
        case ast.Attribute(holder, name) if is_plumbing_name(name) or OPERATIONAL.fullmatch(name):
            return is_pure(holder, function)
        case ast.Attribute(ast.Name(name)):
            values = function.variables.only_values(name)
            is_made = set(map(type, values)) == {ast.Call}
            return is_made and set(names_in(*values)) <= {"config", "runtime"}
    return False


def _chain_of(node: ast.AST, function: Function, depth: int = 0) -> Chain:
    """The plain steps of an expression, with the function's own aliases looked through."""
    match node:
        case ast.Attribute(holder, name):
            return _chain_of(holder, function, depth).then(Step("attr", name))
        case ast.Subscript(holder, ast.Constant(key)):
            return _chain_of(holder, function, depth).then(Step("key", key))
        case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(key), *_]):
            if is_pure(node, function):
                return _chain_of(holder, function, depth).then(Step("key", key))
        case ast.Name(name):
            match function.variables.only_values(name):
                case [value] if depth < _MAX_ALIASES:
                    return _chain_of(value, function, depth + 1)
            return Chain("param", name)
    return Chain("local", "")
