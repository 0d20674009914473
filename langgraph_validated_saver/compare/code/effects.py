"""What evaluating an expression can do. In doubt, it can do anything.

Three questions, from the weakest condition to the strongest:

    is_pure     It changes nothing. `len(rows)` is pure, and `rows.pop()` is not.
    must_stay   What is left of it if its value is thrown away. `int(text)` is pure, and stays.
    is_steady   No other code can change its value. `rows` is steady, and `len(rows)` is not.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ...capture.code.syntax import assigned
from ...capture.schema import Fact, Form
from ...capture.secrets import words
from .function import Function
from .reporting import is_reporter
from .trees import (
    COMPREHENSIONS,
    Outer,
    Shown,
    are_constants,
    arguments_of,
    children,
    has_fact,
    in_order,
    item_of,
    last_name,
    names_in,
    nodes_in,
    nodes_of,
    root_of,
)
from .variables import looked_up

# The builtins and library functions that only compute a value.
_PURE_FUNCTIONS = words(
    """abs all any bool dict enumerate float format frozenset getattr hasattr id int isinstance len
    list max min range repr reversed round set sorted str sum tuple type zip json.dumps json.loads
    os.getenv os.getpid pprint.pformat textwrap.shorten traceback.format_exc uuid.uuid4
    random.random random.uniform time.strftime threading.current_thread threading.get_ident
    pathlib.Path posixpath.basename posixpath.join ntpath.basename ntpath.join"""
)
# The same for methods of built-in types and of pydantic's models.
_PURE_METHODS = words(
    """capitalize count dict endswith format isdigit isoformat items keys lower lstrip model_dump
    model_dump_json rstrip split splitlines startswith strftime strip title total_seconds upper
    values"""
)
_CLOCKS = words(
    "monotonic monotonic_ns now perf_counter perf_counter_ns process_time time time_ns utcnow"
)
# People call these to see whether they raise.
_CONVERSIONS = words("float int loads")
# These use up an iterator that they are given.
_CONSUMERS = words("all any dict frozenset join list max min set sorted sum tuple")
_MAKE_ITERATORS = words(
    "astream chain enumerate execute filter finditer glob iter iterdir map open reader stream zip"
)
# These may skip some of their parts, so no part can stand alone.
_CONDITIONAL = (ast.BoolOp, ast.IfExp, *COMPREHENSIONS)
_ANY_ERROR = ("Exception", "BaseException")


def is_pure(node: ast.AST, function: Function) -> bool:
    """Whether evaluating it changes nothing. It may still raise."""
    return not any(_acts(inner, function) for inner in nodes_in(node))


def is_steady(node: ast.AST, function: Function) -> bool:
    """Whether it is pure, and no other code that runs before it can change its value."""
    match node:
        case ast.Constant():
            return True
        case ast.Name(name):
            return _keeps_its_value(name, function)
        case Outer(link=None):
            return bool(function.library_name(node))
        case Outer() if has_fact(node, Fact.WRITTEN):
            return False
        case Outer() | ast.List() | ast.Tuple():
            return all(is_steady(inner, function) for inner in children(node))
        case ast.BinOp(left, _, ast.Constant(int() | float())):
            return is_steady(left, function)
        case ast.Call(ast.Attribute(Outer(defaults=[]) as data), given, []) if are_constants(given):
            return item_of(data).form is Form.VALUE and is_pure(node, function)
    return _is_entry_of_input(node, function)


def _keeps_its_value(name: str, function: Function) -> bool:
    """False for a variable that may be assigned in the middle of an expression."""
    variables = function.variables
    if not function.is_local(name):
        return False
    if variables.bindings[name] <= 1:
        return True
    if name in variables.enclosed:
        return False
    return variables.bindings[name] <= len(variables.values.get(name, ())) + 1


def _is_entry_of_input(node: ast.AST, function: Function) -> bool:
    """Whether it is `state["key"]` or the like, of a parameter that no code gets to change."""
    table = looked_up(node)
    if table not in function.parameters:
        return False
    if not function.variables.is_only_looked_up(table):
        return False
    return all(is_steady(default, function) for default in getattr(node, "args", ()))


def can_be_reordered(values: Iterable[ast.expr], function: Function) -> bool:
    """Whether the expressions give the same in any order."""
    unsteady = [value for value in values if not is_steady(value, function)]
    if len(unsteady) <= 1:
        return True
    return all(is_pure(value, function) for value in unsteady)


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
    if parts and isinstance(node, _CONDITIONAL):
        return [node]
    return parts


def _operands(node: ast.AST) -> list[ast.expr]:
    """The nearest expressions inside, also those in a keyword or in a comprehension's clause."""
    found: list[ast.expr] = []
    for inner in in_order(node):
        if isinstance(inner, ast.expr):
            found.append(inner)
        else:
            found += _operands(inner)
    return found


def _acts(node: ast.AST, function: Function) -> bool:
    """Whether this one node, apart from what is inside it, may change something."""
    match node:
        case ast.Call():
            return _call_acts(node, function)
        case ast.Starred(value):
            return _holds_iterator([value], function)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _holds_iterator([clause.iter for clause in node.generators], function)
    return isinstance(node, ast.Await | ast.Yield | ast.YieldFrom | ast.NamedExpr)


def _call_acts(call: ast.Call, function: Function) -> bool:
    helper = function.helper(call)
    if helper is not None:
        return _holds_iterator(arguments_of(call), function) or not helper.is_pure
    if is_reporter(call, function):
        return False
    if function.called(call) in _CONSUMERS and _holds_iterator(call.args, function):
        return True
    if any(map(_passes_code, call.keywords)):
        return True
    path = function.library_name(call.func)
    if path:
        return not _is_pure_function(path)
    return not _is_pure_method(call, function)


def _passes_code(keyword: ast.keyword) -> bool:
    """Whether it gives `sorted`, `json.dumps` or the like a function that may act."""
    if keyword.arg not in ("key", "default"):
        return False
    match keyword.value:
        case ast.Lambda(_, body):
            return bool(nodes_of(ast.Call, body))
        case ast.Name():
            return True
    return item_of(keyword.value).is_code


def _is_pure_function(path: str) -> bool:
    package, name = path.partition(".")[0], path.rpartition(".")[2]
    if path in _PURE_FUNCTIONS:
        return True
    if package in ("time", "datetime"):
        return name in _CLOCKS
    return package == "math"


def _is_pure_method(call: ast.Call, function: Function) -> bool:
    """Only a method's name and arguments tell, since the object is not known."""
    match function.called(call), call.args, call.keywords:
        case "get", [ast.Constant(str(key)), *_], []:  # A key, not a URL or a queue's next item.
            return "/" not in key
        case "get", _, []:
            return last_name(getattr(call.func, "value", None)) == "state"
        case "replace", arguments, _:  # A path's `replace` takes one argument, and moves a file.
            return len(arguments) != 1
        case "join", arguments, _:  # A thread's takes none, and waits.
            return len(arguments) == 1
    return function.called(call) in _PURE_METHODS


def _holds_iterator(nodes: Iterable[ast.expr], function: Function) -> bool:
    """Whether one of them is a variable that may hold something which can be read only once."""
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    if set(names) & {*function.parameters} and function.codebase.is_given_iterators(function.item):
        return True
    values = [one for name in names for one in function.variables_as_written.values.get(name, ())]
    return any(_makes_iterator(value, function) for value in values)


def passes_iterator(call: ast.Call, function: Function) -> bool:
    """Whether an argument is plainly something that can be read only once."""
    given = arguments_of(call)
    values = function.variables.values
    given += [
        one for name in given if isinstance(name, ast.Name) for one in values.get(name.id, ())
    ]
    return any(_makes_iterator(value, function) for value in given)


def _makes_iterator(value: ast.expr, function: Function) -> bool:
    if not isinstance(value, ast.Call):
        return isinstance(value, ast.GeneratorExp)
    callee = item_of(value.func).target
    if callee.form is Form.FUNCTION:
        return "yield" in callee.text
    return last_name(value.func) in _MAKE_ITERATORS


def _may_be_meant_to_raise(node: ast.expr, function: Function, is_check: bool) -> bool:
    """Whether this one node can raise an error that the program seems to count on."""
    catches_all = is_check or function.catches(*_ANY_ERROR)
    match node:
        case ast.Call() | ast.Attribute() | ast.Subscript() if is_check and function.handled:
            return (
                function.library_name(getattr(node, "func", None)).rpartition(".")[2] not in _CLOCKS
            )
        case Outer(defaults=[]):  # An entry that is not there raises for certain.
            return item_of(node).facts & {Fact.ABSENT, Fact.UNSET} == {Fact.ABSENT}
        case ast.Subscript(_, ast.Slice()) | ast.BinOp(_, ast.Div(), ast.Constant()):
            return False
        case ast.Subscript() if function.catches("IndexError", "KeyError", "LookupError"):
            return True
        case ast.Subscript() if is_check:
            return looked_up(node) not in function.parameters
        case ast.Subscript():  # A broad `except` is seldom there for a logged piece of the state.
            return catches_all and last_name(root_of(node)) not in function.parameters
        case ast.Attribute():
            return function.catches("AttributeError")
        case ast.BinOp(_, ast.Div() | ast.FloorDiv()):
            return catches_all or function.catches("ArithmeticError", "ZeroDivisionError")
        case ast.BinOp() | ast.Compare():
            return function.catches("TypeError")
        case ast.Call():
            return _call_may_be_meant_to_raise(node, function, is_check)
    return False


def _call_may_be_meant_to_raise(call: ast.Call, function: Function, is_check: bool) -> bool:
    name = function.called(call)
    if name in _CONVERSIONS:
        match call.args:
            case [ast.BinOp()]:  # As in `int(seconds * 1000)`.
                return False
        return any(names_in(*call.args))
    if name in _CLOCKS or is_reporter(call, function):
        return False
    if name in ("max", "min") or function.helper(call) is not None:
        return is_check or bool(function.handled)
    return function.catches("TypeError")


def only_computes(statements: list[ast.stmt], function: Function) -> bool:
    """Whether statements that the rules have rewritten have no effect, and raise nothing."""
    for statement in statements:
        match statement:
            case ast.If(value, body, otherwise) if only_computes(body + otherwise, function):
                pass
            case ast.Return(None):
                continue
            case ast.Return(ast.expr() as value) | Shown(value):
                pass
            case ast.Assign(_, value) if function.is_local(assigned(statement)):
                pass
            case _:
                return False
        if must_stay(value, function):
            return False
    return True
