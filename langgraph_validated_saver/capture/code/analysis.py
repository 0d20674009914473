"""Read each code object once: its source with secrets masked, and what it uses."""

from __future__ import annotations

import ast
import contextlib
import copy
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..ownership import is_library, package_of
from ..peek import MISSING, attributes_of, class_attribute, is_a, module_of, unwrapped
from ..schema import Form
from .bytecode import bytecode_of, listing, scan_instructions
from .masking import mask_secrets
from .scanner import Scan, scan
from .source import SourceText, locate
from .syntax import as_function, dotted, lambda_as_function


@dataclass(frozen=True, eq=False)
class Analysis:
    """Everything about a piece of code that does not depend on current values."""

    form: Form
    text: str
    scan: Scan
    bytecode: str = ""
    # Where it is written: the module, its own tree, and the function around it.
    source: SourceText | None = None
    definition: ast.AST | None = None
    enclosing: ast.AST | None = None
    # The class in which it is written, which Python puts before names such as `__total`.
    class_name: str = ""


# By identity, since code objects compare by content and not by file.
_analyses: dict[int, Analysis] = {}


def analyse(function: FunctionType) -> Analysis:
    """The analysis of a function's code. It is kept for as long as the code lives."""
    code = function.__code__
    found = _analyses.get(id(code))
    if found is None:
        found = _analyses[id(code)] = _analyse(code, function.__globals__)
        weakref.finalize(code, _analyses.pop, id(code), None).atexit = False
    return found


def _analyse(code: CodeType, namespace: dict[str, Any]) -> Analysis:
    located = locate(code, namespace)
    if located is not None:
        # Instructions are flat, however deep the tree is.
        with contextlib.suppress(RecursionError):
            return _analyse_source(code, namespace, *located)
    return Analysis(Form.BYTECODE, listing(code), scan_instructions(code), bytecode_of(code, []))


def _analyse_source(
    code: CodeType,
    namespace: dict[str, Any],
    source: SourceText,
    definition: Any,
    enclosing: ast.AST | None,
) -> Analysis:
    class_name = _class_around(code)
    masked = mask_secrets(definition, partial(parameter_names, namespace, class_name))
    tree = lambda_as_function(definition) if isinstance(definition, ast.Lambda) else definition
    # A literal that was masked in an earlier pass over this tree is known only to the source.
    secrets = source.notes.setdefault("masked literals", [])
    secrets += masked.literals
    text = _text_of_function(definition)
    return Analysis(
        form=Form.FUNCTION,
        text=text,
        scan=scan(tree, masked.expressions, text),
        bytecode=bytecode_of(code, secrets if masked.literals else []),
        source=source,
        definition=definition,
        enclosing=enclosing,
        class_name=class_name,
    )


def _text_of_function(definition: Any) -> str:
    """Decorators and defaults have been evaluated, so they are captured as values instead."""
    shown = copy.copy(definition)
    shown.decorator_list = []
    shown.args = copy.copy(definition.args)
    shown.args.defaults = [ast.Constant(...) for _ in shown.args.defaults]
    shown.args.kw_defaults = [one and ast.Constant(...) for one in shown.args.kw_defaults]
    return ast.unparse(shown)


def _class_around(code: CodeType) -> str:
    path = code.co_qualname.split(".")
    classes = [name for name, after in pairwise(path) if "<locals>" not in (name, after)]
    return classes[-1] if classes else ""


def analyse_statement(source: SourceText, node: ast.AST, is_secret: bool = False) -> Analysis:
    """Analyse an expression or a statement that stands for the value that it makes."""
    key = "statement", node, is_secret
    if key not in source.notes:
        masked = mask_secrets(node, lambda call: (), is_secret)
        form, tree = Form.STATEMENT, as_function(node)
        if isinstance(node, ast.FunctionDef) and _is_bare(node):
            form, tree = Form.FUNCTION, node
        found = scan(tree, masked.expressions)
        source.notes[key] = Analysis(form, ast.unparse(node), found, source=source)
    analysis: Analysis = source.notes[key]
    return analysis


def _is_bare(function: ast.FunctionDef) -> bool:
    """Whether running its definition evaluates nothing, so that it equals the live function."""
    has_defaults = function.args.defaults or any(function.args.kw_defaults)
    return not function.decorator_list and not has_defaults


def global_named(namespace: Mapping[str, Any], path: list[str]) -> Any:
    """The object behind a dotted name, followed through modules only."""
    value = namespace.get(path[0], MISSING)
    for name in path[1:]:
        if not is_a(value, ModuleType):
            return MISSING
        value = attributes_of(value).get(name, MISSING)
    return value


def parameter_names(
    namespace: Mapping[str, Any], class_name: str, call: ast.Call
) -> tuple[str, ...]:
    """The parameters that a call's arguments go to, if it calls the user's function or class."""
    path = dotted(call.func)
    callee = global_named(namespace, path)
    is_method = path[:-1] in (["self"], ["cls"]) and is_a(namespace.get(class_name), type)
    if is_method:
        callee = class_attribute(namespace[class_name], path[1])
    if any(type(one) is ast.Starred for one in call.args):
        return ()
    is_class = is_a(callee, type)
    function = unwrapped(class_attribute(callee, "__init__") if is_class else callee)
    if type(function) is not FunctionType:
        return ()
    module = module_of(callee) if is_class else str(function.__globals__.get("__name__"))
    # An installed app must look like its source, so its own package is never a library.
    if package_of(module) != package_of(str(namespace.get("__name__"))) and is_library(module):
        return ()
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if (is_method or is_class) and names[:1] in (("self",), ("cls",)):
        return names[1:]
    return names
