"""Find what flows into a value, such as the clock, from the expression that made it."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ..ignore import is_plumbing_name
from ..peek import MISSING, attributes_of, is_a, module_of, unwrapped
from ..secrets import is_secret_name, is_secret_variable
from .analysis import global_named
from .origins import MAX_DEPTH, Origin, assignments, index_of, is_near, narrow, sources_of
from .references import Step
from .source import locate
from .syntax import dotted, last_name, text_of


class Taint(enum.IntFlag):
    """A source of a value, other than the literals in the code."""

    NONE = 0
    CLOCK = 1
    RANDOM = 2  # Also what differs between machines, such as a host's name.
    UNORDERED = 4  # The order of a set.
    LOCATION = 8  # The folder in which the program lies or runs.
    SECRET = 16
    FILE = 32
    ENVIRONMENT = 64
    UNKNOWN = 128  # A parameter, or a call of the user's code.
    VOLATILE = CLOCK | RANDOM
    UNSTEADY = VOLATILE | UNORDERED | LOCATION | SECRET


# These are matched against a call's full name, with the module's imports looked through.
_CLOCK = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time)(_ns)?|time\.(ctime|asctime|strftime)"
    r"|time\.(localtime|gmtime)|(datetime|pendulum|arrow|pandas|django).*\.(now|utcnow|today)"
)
_RANDOM = re.compile(
    r"uuid\.uuid[1467]|(random|secrets|numpy\.random|ulid|nanoid|shortuuid|platform)\..*"
    r"|os\.(urandom|getpid|getppid|uname|getlogin|cpu_count)|socket\.get(hostname|fqdn)"
    r"|tempfile\..*|getpass\..*|threading\.get_ident|id|hash"
)
_LOCATION = re.compile(r"os\.getcwd|os\.path\.(abspath|realpath|expanduser)|.*\.(cwd|home|resolve)")
_READS = ("read_text", "read_bytes", "read", "open", "load", "safe_load", "readlines")


def narrow_through_calls(origin: Origin, steps: Sequence[Step]) -> list[Origin]:
    """Like `narrow`, and also into the dict or the object that the user's function returns."""
    key = "narrowed", origin.expression, tuple(steps)
    if key not in origin.source.notes:
        origin.source.notes[key] = _narrowed_results(origin, steps) or [narrow(origin, steps)]
    found: list[Origin] = origin.source.notes[key]
    return found


def _narrowed_results(origin: Origin, steps: Sequence[Step]) -> list[Origin]:
    """The part that the steps select of each result of a call. Empty unless all have one."""
    call = origin.expression
    if not steps or not isinstance(call, ast.Call):
        return []
    results = _results(call, origin)
    narrowed = [narrow(result, steps) for result in results]
    if any(part == whole for part, whole in zip(narrowed, results, strict=True)):
        return []
    # Arguments would be lost from an expression inside the function.
    if (call.args or call.keywords) and any(taints(one) & Taint.UNSTEADY for one in narrowed):
        return []
    return narrowed


def taints(origin: Origin) -> Taint:
    """All that flows into the expression."""
    key = "taints", origin.expression
    notes = origin.source.notes
    if key not in notes:
        notes[key] = Taint.NONE  # A name that is assigned from itself adds nothing.
        notes[key] = _taints(origin)
    found: Taint = notes[key]
    return found


def _taints(origin: Origin) -> Taint:
    """Search an expression, but for the parts that only connect or wait."""
    found = Taint.NONE
    stack: list[ast.AST] = [origin.expression]
    while stack:
        match node := stack.pop():
            case ast.Constant() | ast.Lambda() | ast.Load():
                pass
            case ast.keyword(str(name)) if is_plumbing_name(name):
                pass
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                stack += [value for key, value in pairs if not is_secret_name(text_of(key) or "")]
            case ast.Call(ast.Name("sorted"), arguments):
                for argument in arguments:
                    found |= taints(origin._replace(expression=argument)) & ~Taint.UNORDERED
            case _:
                found |= _own_taints(node, origin)
                stack.extend(ast.iter_child_nodes(node))
    return found


def _own_taints(node: ast.AST, origin: Origin) -> Taint:
    """What one node of an expression adds, also through the variable that it names."""
    found = Taint.NONE
    name = last_name(node)
    if isinstance(node, ast.Call):
        found |= _call_taints(node, origin)
    if any(_is_a_set(listed, origin) for listed in _put_in_order(node)):
        found |= Taint.UNORDERED
    if is_secret_name(name) or (isinstance(node, ast.Subscript) and is_secret_variable(name)):
        found |= Taint.SECRET
    if name in ("environ", "getenv"):
        found |= Taint.ENVIRONMENT
    if name == "__file__":
        return found | Taint.LOCATION
    if isinstance(node, ast.Name) and name in index_of(origin.source, origin.scope).parameters:
        found |= Taint.UNKNOWN
    if isinstance(node, ast.Name | ast.Attribute):
        for earlier in _earlier(node, origin):
            found |= taints(earlier)
    return found


def _put_in_order(node: ast.AST) -> list[ast.expr]:
    """The expressions whose items this one lists, one after the other."""
    match node:
        case ast.Call(function, arguments):
            return arguments if last_name(function) in ("list", "tuple", "join", "str") else []
        case ast.ListComp(_, clauses) | ast.GeneratorExp(_, clauses):
            return [clause.iter for clause in clauses]
        case ast.FormattedValue(value) | ast.Starred(value):
            return [value]
    return []


def _is_a_set(node: ast.expr, origin: Origin, depth: int = 0) -> bool:
    """Whether the expression gives a set, whose order differs between processes."""
    match node:
        case ast.BinOp(left):
            return _is_a_set(left, origin, depth)
        case ast.Name() | ast.Attribute() if depth < MAX_DEPTH:
            return any(_is_a_set(one.expression, one, depth + 1) for one in _earlier(node, origin))
        case ast.Call(function):
            return last_name(function) in ("set", "frozenset")
    return isinstance(node, ast.Set | ast.SetComp)


def _earlier(node: ast.Name | ast.Attribute, origin: Origin) -> list[Origin]:
    """The expressions that made the variable which the node names."""
    if isinstance(node, ast.Attribute):
        home = attributes_of(global_named(origin.namespace, dotted(node.value)))
        if "__spec__" in home and is_near(str(home.get("__name__")), origin.namespace):
            return assignments(node.attr, home)
        return []
    if origin.scope is not None:
        index = index_of(origin.source, origin.scope)
        if node.id in index.variables:
            values = index.values.get(node.id, []) + index.changes.get(node.id, [])
            return [origin._replace(expression=value) for value in values]
    return assignments(node.id, origin.namespace, origin.source)


def _full_name(path: list[str], origin: Origin) -> str:
    """The callee's name in its library, or "" if the module defines it."""
    indexes = [index_of(origin.source, origin.scope)]
    indexes += map(index_of, sources_of(origin.namespace, origin.source))
    for index in indexes:
        if path[0] in index.imports:
            imported = index.imports[path[0]]
            return ".".join([imported.module, *imported.path, *path[1:]])
    return "" if path[0] in origin.namespace else ".".join(path)


def _call_taints(call: ast.Call, origin: Origin) -> Taint:
    """What a call reads, going by its name or by what the user's function returns."""
    path = dotted(call.func)
    name = _full_name(path, origin)
    found = Taint.NONE
    if _CLOCK.fullmatch(name):
        found = Taint.CLOCK
    elif _RANDOM.fullmatch(name):
        found = Taint.RANDOM
    elif path[-1] in _READS:
        found = Taint.FILE
    elif _LOCATION.fullmatch(name):
        found = Taint.LOCATION
    elif call.args and _names_a_secret(text_of(call.args[0]) or ""):
        found = Taint.SECRET
    if _is_users(global_named(origin.namespace, path[:1]), origin):
        found |= Taint.UNKNOWN
    for keyword in call.keywords:
        if keyword.arg == "default_factory":
            factory = keyword.value
            made = factory.body if isinstance(factory, ast.Lambda) else ast.Call(factory, [], [])
            found |= _taints(origin._replace(expression=made))
    for result in _results(call, origin):
        found |= taints(result)
    return found


def _names_a_secret(text: str) -> bool:
    return " " not in text and is_secret_variable(text)


def _is_users(root: Any, origin: Origin) -> bool:
    """Whether a call that starts at this object may run the user's code."""
    if root is MISSING or type(root) in (str, dict, list):
        return False
    module = None
    if is_a(root, type):
        module = module_of(root)
    elif type(root) is FunctionType:
        module = root.__module__
    elif type(root) is BuiltinFunctionType:
        return False
    elif "__spec__" in attributes_of(root):
        module = attributes_of(root).get("__name__")
    return module is None or is_near(str(module), origin.namespace)


def _results(call: ast.Call, origin: Origin) -> list[Origin]:
    """The expressions that a call to one of the user's functions can return."""
    function = unwrapped(global_named(origin.namespace, dotted(call.func)))
    if type(function) is not FunctionType or not is_near(function.__module__, origin.namespace):
        return []
    located = locate(function.__code__, function.__globals__)
    if located is None:
        return []
    source, definition, _ = located
    results: Any = index_of(source, definition).returns
    if isinstance(definition, ast.Lambda):
        results = [definition.body]
    return [Origin(result, source, function.__globals__, definition) for result in results]
