"""Analyse each code object once."""

from __future__ import annotations

import ast
import contextlib
import weakref
from collections.abc import Mapping
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

from ..ownership import is_library, package_of
from ..peek import MISSING, attributes_of, class_attribute, is_a, module_of, unwrapped
from .bytecode import analyse_code
from .cleanup import clean
from .inert import Lookup
from .instructions import PYTHON, digest_of_code, literals_in
from .printing import text_of_code
from .references import Analysis, digest_of, quoted
from .shape import Writer
from .source import Source, locate
from .spelling import respell, sort_returned_keys
from .syntax import introspects
from .trees import nodes_in
from .usage import forwards_to, passes_on

# By identity, since code objects compare by content and not by file.
_analyses: dict[int, Analysis] = {}


def analyse(function: FunctionType) -> Analysis:
    code = function.__code__
    found = _analyses.get(id(code))
    if found is None:
        found = _analyses[id(code)] = _analyse(code, function.__globals__)
        weakref.finalize(code, _analyses.pop, id(code), None).atexit = False
    return found


def _analyse(code: CodeType, namespace: dict[str, Any]) -> Analysis:
    found, secrets = None, list[str]()
    # Instructions are flat however deep the tree is, and a newer Python's syntax is no obstacle.
    with contextlib.suppress(Exception):
        if located := locate(code, namespace):
            source, definition, enclosing = located
            tree: Any = definition
            if isinstance(definition, ast.Lambda):
                tree = _function("<lambda>", definition.args, [ast.Return(definition.body)])
            path = code.co_qualname.split(".")
            owners = [name for name, after in pairwise(path) if "<locals>" not in (name, after)]
            owner = owners[-1] if owners else ""
            tree, secrets = clean(tree, _lookup_in(namespace, owner))
            found = _analyse_tree(tree, frozenset(code.co_freevars), owner)
            found.source, found.definition, found.enclosing = source, definition, enclosing
    found = found or analyse_code(code)
    # Some secrets are known only from the tree. Then the instructions must not be hashed either.
    literals = literals_in(code)
    exposed = any(quoted(secret)[1:-1] in literals for secret in secrets)
    found.bytecode = "none none" if exposed else f"{PYTHON} {digest_of_code(code, literals)}"
    return found


def analyse_fragment(source: Source, node: ast.AST, free: frozenset[str] = frozenset()) -> Analysis:
    """Analyse an expression or a statement as if it were the body of a function."""
    key = "fragment", node
    if key not in source.notes:
        body: Any = ast.Return(node) if isinstance(node, ast.expr) else node
        arguments = ast.arguments([], [], None, [], [], None, [])
        tree, _ = clean(_function("<expression>", arguments, [body]), lambda path: MISSING)
        found = _analyse_tree(tree, free)
        found.source = source
        source.notes[key] = found
    analysis: Analysis = source.notes[key]
    return analysis


def _analyse_tree(function: Any, free: frozenset[str], class_name: str = "") -> Analysis:
    """Analyse a cleaned function whose closure holds the names `free`."""
    nodes = nodes_in(function)
    text = _unparse(function)
    keeps_variables = introspects(nodes)
    respell(function, keeps_variables)

    def written() -> Writer:
        writer = Writer(function, free, class_name, nodes)
        writer.introspects = keeps_variables
        writer.function(function, outermost=True)
        return writer

    # A key that has been given a name cannot be sorted, so folding needs the order of the source.
    unsorted = written()
    order = sort_returned_keys(function)
    writer = written() if order else unsorted
    return Analysis(
        shape=digest_of(writer.out, {}),
        text=text,
        references=list(writer.references.values()),
        writes=list(dict.fromkeys(writer.writes)),
        words=frozenset(writer.words),
        ambient=list(writer.ambient.values()),
        returns=writer.returns,
        introspects=writer.introspects,
        is_async=isinstance(function, ast.AsyncFunctionDef),
        key_order=order,
        tokens=unsorted.out,
        ranks={key: rank for rank, key in enumerate(unsorted.references)} if order else {},
        forwards_to=forwards_to(function, free),
        passes_on=passes_on(function),
    )


def _unparse(function: Any) -> str:
    # Defaults are values, and are shown as such.
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    if function.name == "<expression>" and len(function.body) == 1:
        statement = function.body[0]
        function = getattr(statement, "value", None) or statement
    return text_of_code(function)


def _function(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    fields: dict[str, Any] = {"decorator_list": [], "returns": None, "type_comment": None}
    return ast.FunctionDef(name=name, args=arguments, body=body, **fields)


def global_named(namespace: Mapping[str, Any], path: list[str]) -> Any:
    """The object behind a dotted name, followed through modules only."""
    value = namespace.get(path[0], MISSING)
    for name in path[1:]:
        value = attributes_of(value).get(name, MISSING) if is_a(value, ModuleType) else MISSING
    return value


def _lookup_in(namespace: Mapping[str, Any], class_name: str) -> Lookup:
    def lookup(path: list[str]) -> Any:
        value = global_named(namespace, path)
        if path[0] in ("self", "cls"):
            owner = namespace.get(class_name)
            is_member = len(path) == 2 and is_a(owner, type)
            value = class_attribute(cast(type, owner), path[1]) if is_member else MISSING
            value = value.__func__ if type(value) in (staticmethod, classmethod) else value
        inner = unwrapped(value)
        if is_a(inner, type):
            home, around = module_of(inner), None
        elif type(inner) is FunctionType:
            home, around = str(inner.__globals__.get("__name__")), inner.__globals__
        else:
            return value
        # A library may reorder its parameters, and an installed app must look like its source.
        here = package_of(home) == package_of(str(namespace.get("__name__")))
        return value if here or not is_library(home, around) else MISSING

    return lookup
