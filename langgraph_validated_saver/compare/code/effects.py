"""What evaluating an expression can do. In doubt, it can do anything."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from ...capture.code.syntax import assigned
from ...capture.schema import Fact, Form
from ...capture.secrets import words
from .function import Function, looked_up
from .reporting import is_reporter
from .trees import COMPREHENSIONS, Outer, Shown, children, item_of, last_name, nodes_in

# The builtins and library functions that only compute a value, or read the clock.
_PURE_FUNCTIONS = words(
    """abs all any bool dict enumerate float format frozenset getattr hasattr id int isinstance len
    list max min range repr reversed round set sorted str sum tuple type zip json.dumps json.loads
    os.getenv os.getpid pprint.pformat textwrap.shorten traceback.format_exc uuid.uuid4
    random.random random.uniform time.strftime"""
)
_CLOCKS = words(
    "monotonic monotonic_ns now perf_counter perf_counter_ns process_time time time_ns utcnow"
)
# The same for methods of built-in types and of pydantic's models.
_PURE_METHODS = words(
    """capitalize count endswith format isdigit isoformat items join keys lower lstrip model_dump
    model_dump_json replace rstrip split splitlines startswith strftime strip title total_seconds
    upper values"""
)
# People call these to see whether they raise.
_CONVERSIONS = words("float int loads")
# These use up an iterator that they are given.
_CONSUMERS = words("all any dict frozenset join list max min set sorted sum tuple")
_MAKE_ITERATORS = words(
    "astream chain enumerate execute filter finditer glob iter iterdir map open reader stream zip"
)
_SUSPENDS = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr)
_SKIPS_PARTS = (ast.BoolOp, ast.IfExp, *COMPREHENSIONS)
_ANY_ERROR = frozenset({"Exception", "BaseException"})
_LOOKUP_ERRORS = frozenset({"IndexError", "KeyError", "LookupError"})
_ARITHMETIC_ERRORS = frozenset({"ArithmeticError", "ZeroDivisionError"})


def is_pure(node: ast.AST, function: Function) -> bool:
    """Whether evaluating it changes nothing. It may still raise."""
    return not any(_acts(inner, function) for inner in nodes_in(node))


def is_steady(node: ast.AST, function: Function) -> bool:
    """Whether it is pure, and no other code that runs before it can change its value."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            is_rebound = function.variables.bindings[name] > 1
            return function.is_local(name) and not (is_rebound and _may_be_rebound(name, function))
        case Outer() if node.link is None:
            return bool(function.library_name(node))
        case Outer() if node.link is not None and Fact.WRITTEN in node.link.item.facts:
            return False
        case Outer() | ast.List() | ast.Tuple():
            return all(is_steady(inner, function) for inner in children(node))
        case ast.BinOp(left, _, ast.Constant(int() | float())):
            return is_steady(left, function)
        case ast.Call(ast.Attribute(Outer() as holder), arguments, []) if _is_data(holder):
            is_fixed = all(isinstance(argument, ast.Constant) for argument in arguments)
            return is_fixed and is_pure(node, function)
    table = looked_up(node)
    if table not in function.parameters or not function.variables.is_only_looked_up(table):
        return False
    return all(is_steady(argument, function) for argument in getattr(node, "args", ()))


def _is_data(node: Outer) -> bool:
    item = item_of(node)
    return item is not None and item.form is Form.VALUE and not node.defaults


def _may_be_rebound(name: str, function: Function) -> bool:
    """Whether a variable can be assigned in the middle of an expression."""
    if name in function.variables.enclosed:
        return True
    return function.variables.bindings[name] > len(function.variables.values.get(name, ())) + 1


def can_be_reordered(values: Iterable[ast.expr], function: Function) -> bool:
    """Whether the expressions give the same in any order."""
    unsteady = [value for value in values if not is_steady(value, function)]
    return len(unsteady) <= 1 or all(is_pure(value, function) for value in unsteady)


def must_stay(node: ast.expr, function: Function, is_check: bool = False) -> list[ast.expr]:
    """The parts of an expression that matter even if its value is thrown away.

    Those are the parts that act, and those that may be there in order to raise. An error that
    nothing catches, in a value that was only logged, is taken for a slip and not for a result.

    Args:
        is_check: Whether the value was never used, so that any error may be the point of it.
    """
    if isinstance(node, ast.Lambda):
        return []
    if _acts(node, function) or _may_be_meant_to_raise(node, function, is_check):
        return [node]
    parts = [part for inner in _operands(node) for part in must_stay(inner, function, is_check)]
    return [node] if parts and isinstance(node, _SKIPS_PARTS) else parts


def _operands(node: ast.AST) -> list[ast.expr]:
    """The expressions inside, in the order in which they are evaluated."""
    if isinstance(node, ast.Dict):
        return [one for pair in zip(node.keys, node.values, strict=True) for one in pair if one]
    found: list[ast.expr] = []
    for inner in children(node):
        found += [inner] if isinstance(inner, ast.expr) else _operands(inner)
    return found


def _acts(node: ast.AST, function: Function) -> bool:
    """Whether this one node, apart from what is inside it, may change something."""
    if isinstance(node, COMPREHENSIONS):
        return any(_is_iterator(clause.iter, function) for clause in node.generators)
    if isinstance(node, ast.Starred):
        return _is_iterator(node.value, function)
    if not isinstance(node, ast.Call):
        return isinstance(node, _SUSPENDS)
    helper = function.helper(node)
    if helper is not None:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        return any(_is_iterator(one, function) for one in given) or not helper.is_pure
    if is_reporter(node, function) or is_reporter(node.func, function):
        return False
    name = function.called(node)
    if name in _CONSUMERS and any(_is_iterator(argument, function) for argument in node.args):
        return True
    if any(
        keyword.arg in ("key", "default") and _is_callable(keyword) for keyword in node.keywords
    ):
        return True
    return not _is_pure_call(node, name, function)


def _is_callable(keyword: ast.keyword) -> bool:
    item = item_of(keyword.value)
    if isinstance(keyword.value, ast.Lambda):
        return any(isinstance(inner, ast.Call) for inner in nodes_in(keyword.value))
    return isinstance(keyword.value, ast.Name) or (item is not None and item.is_code)


def _is_pure_call(call: ast.Call, name: str, function: Function) -> bool:
    path = function.library_name(call.func)
    package = path.partition(".")[0]
    if path in _PURE_FUNCTIONS or (name in _CLOCKS and package in ("time", "datetime")):
        return True
    if package == "math":
        return True
    if not isinstance(call.func, ast.Attribute) or path:
        return False
    match name, call.args:
        case "get", [ast.Constant(str(key)), *_]:  # A key, and not a URL or a queue's next item.
            return "/" not in key and not call.keywords
        case "replace", arguments:  # A path's `replace` takes one argument, and moves a file.
            return len(arguments) != 1
        case "join", arguments:  # A thread's takes none, and waits.
            return len(arguments) == 1
    return name in _PURE_METHODS


def _is_iterator(node: ast.expr, function: Function) -> bool:
    """Whether it is a variable that may hold something which can be read only once."""
    if not isinstance(node, ast.Name):
        return False
    for value in function.variables_as_written.values.get(node.id, ()):
        if isinstance(value, ast.GeneratorExp):
            return True
        if isinstance(value, ast.Call):
            helper = function.helper(value)
            if last_name(value.func) in _MAKE_ITERATORS or (helper and _is_generator(helper)):
                return True
    return False


def _is_generator(function: Function) -> bool:
    kinds = (ast.Yield, ast.YieldFrom, ast.GeneratorExp)
    return any(isinstance(node, kinds) for node in function.variables.nodes)


def _may_be_meant_to_raise(node: ast.expr, function: Function, is_check: bool) -> bool:
    handled = function.handled
    catches_all = is_check or not handled.isdisjoint(_ANY_ERROR)
    match node:
        case Outer() if node.link is not None and not node.defaults:
            return Fact.ABSENT in node.link.item.facts and Fact.UNSET not in node.link.item.facts
        case ast.Subscript(_, key) if not isinstance(key, ast.Slice):
            is_input = looked_up(node) in function.parameters
            return not handled.isdisjoint(_LOOKUP_ERRORS) or (catches_all and not is_input)
        case ast.Attribute():
            return "AttributeError" in handled
        case ast.BinOp(_, ast.Div() | ast.FloorDiv(), divisor):
            is_caught = catches_all or not handled.isdisjoint(_ARITHMETIC_ERRORS)
            return is_caught and not isinstance(divisor, ast.Constant)
        case ast.Call() if function.called(node) in _CONVERSIONS and node.args:
            if isinstance(node.args[0], ast.BinOp):  # As in `int(seconds * 1000)`.
                return False
            return any(isinstance(inner, ast.Name) for inner in nodes_in(node.args[0]))
        case ast.Call() if not is_reporter(node, function):
            if function.called(node) in _CLOCKS:
                return False
            is_risky = function.called(node) in ("max", "min") or function.helper(node) is not None
            return "TypeError" in handled or (is_risky and (catches_all or bool(handled)))
        case ast.BinOp() | ast.Compare():
            return "TypeError" in handled
    return False


def only_computes(helper: Function) -> bool:
    """Whether a rewritten function has no effect, and raises no error of its own."""
    return _are_pure(helper.tree.body, helper)


def _are_pure(statements: list[Any], helper: Function) -> bool:
    for statement in statements:
        if isinstance(statement, ast.If):
            value = statement.test
            if not _are_pure(statement.body + statement.orelse, helper):
                return False
        elif isinstance(statement, ast.Return | Shown) or helper.is_local(
            assigned(statement) or "."
        ):
            value = statement.value
        else:
            return False
        if value is not None and must_stay(value, helper):
            return False
    return True
