"""Find the syntax tree of loaded code. A source counts only if it compiles to that code."""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib.util
import linecache
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, cast

from ..ownership import is_library, is_library_file, package_of
from ..peek import attributes_of

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
CLAUSES = ("body", "handlers", "cases", "orelse", "finalbody")
DEFINITIONS = frozenset({ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef})
_SIMPLE = frozenset({ast.Assign, ast.AnnAssign, ast.Expr, ast.Return, ast.Raise, ast.ImportFrom})
MAX_SOURCE_CHARACTERS = 20_000_000
_MAX_MODULES = 8192
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_CAPITALS = re.compile(r"""["']([A-Z][A-Z\d_]*+)["']""")
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class SourceText:
    """One version of a module or notebook cell."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.notes: dict[Any, Any] = {}  # What other modules have worked out from this text.
        self._compiled: dict[tuple[str, int], dict[str, list[CodeType]]] = {}

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree, in which secrets get masked. It is empty if the text has errors."""
        with contextlib.suppress(*_UNPARSABLE), warnings.catch_warnings(action="ignore"):
            if len(self.text) <= MAX_SOURCE_CHARACTERS:
                return ast.parse(self.text)
        return ast.Module([], [])

    @cached_property
    def capitals(self) -> frozenset[str]:
        """The strings that may name an environment variable, such as "DATABASE_URL"."""
        if "env" not in self.text.lower():
            return frozenset()
        return frozenset(_CAPITALS.findall(self.text))

    @cached_property
    def definitions(self) -> dict[tuple[str, int], list[tuple[Any, ast.AST | None]]]:
        """Functions and classes by name and first line, each with the function that encloses it."""
        found = defaultdict(list)
        stack: list[tuple[Any, ast.AST | None]] = [(self.tree, None)]
        while stack:
            node, outer = stack.pop()
            if type(node) in DEFINITIONS:
                found[node.name, _first_line(node)].append((node, outer))
                outer = outer if type(node) is ast.ClassDef else node
            for name in CLAUSES:
                for child in getattr(node, name, ()):
                    if type(child) not in _SIMPLE:
                        stack.append((child, outer))
        return found

    def nodes_with_scopes(
        self, is_leaf: Callable[[ast.AST], bool] | None = None
    ) -> Iterator[tuple[ast.AST | None, Any]]:
        """Each node, after the function that it stands in. A leaf's children are left out."""
        stack: list[tuple[ast.AST | None, ast.AST]] = [(None, self.tree)]
        while stack:
            scope, node = stack.pop()
            yield scope, node
            if is_leaf is None or not is_leaf(node):
                inner = node if isinstance(node, FUNCTIONS) else scope
                stack.extend((inner, child) for child in ast.iter_child_nodes(node))

    def _candidates(self, code: CodeType) -> list[tuple[Function, ast.AST | None]]:
        """The definitions on the code's first line, each with the function around it."""
        line = code.co_firstlineno
        if code.co_name != "<lambda>":
            return self.definitions.get((code.co_name, line), [])
        found: list[tuple[Function, ast.AST | None]] = []
        stack: list[tuple[ast.AST, ast.AST | None]] = [(self.tree, None)]
        while stack:
            node, outer = stack.pop()
            if isinstance(node, ast.Lambda) and node.lineno == line:
                found.append((node, outer))
            outer = node if isinstance(node, FUNCTIONS) else outer
            stack += [
                (child, outer) for child in ast.iter_child_nodes(node) if _may_hold(child, line)
            ]
        return found

    def find(self, code: CodeType) -> tuple[Function, ast.AST | None] | None:
        """The definition that compiles to this code, and the function around it."""
        rewritten = any("@pytest_ar" in inner.co_names for inner in codes_in(code))
        for style in ("pytest",) if rewritten else ("module", "cell"):
            named = self._compile(style, code.co_flags & _LAZY_ANNOTATIONS).get(code.co_name, [])
            for twin in sorted(named, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno)):
                if twin == code or _behaviour(twin) == _behaviour(code):
                    return _best(self._candidates(twin), twin)
        return None

    def _compile(self, style: str, flags: int) -> dict[str, list[CodeType]]:
        """The text's code objects, by name."""
        if (style, flags) not in self._compiled:
            found = defaultdict(list)
            options = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            with contextlib.suppress(*_UNPARSABLE), warnings.catch_warnings(action="ignore"):
                for unit in self._units(style):
                    for code in codes_in(compile(unit, "<source>", "exec", options, True)):
                        found[code.co_name].append(code)
            self._compiled[style, flags] = found
        return self._compiled[style, flags]

    def _units(self, style: str) -> list[ast.Module | str]:
        """What to compile. It is never `self.tree`, in which secrets get masked."""
        if style == "cell":  # A notebook compiles each statement alone, to other instructions.
            return [ast.Module([statement], []) for statement in ast.parse(self.text).body]
        if style == "pytest" and (rewriter := sys.modules.get("_pytest.assertion.rewrite")):
            tree = ast.parse(self.text)
            rewriter.rewrite_asserts(tree, self.text.encode())
            return [tree]
        return [self.text]


def _first_line(node: Any) -> int:
    first: int = (getattr(node, "decorator_list", None) or [node])[0].lineno
    return first


def _may_hold(node: Any, line: int) -> bool:
    return not isinstance(node, ast.stmt) or _first_line(node) <= line <= (node.end_lineno or line)


def codes_in(code: CodeType) -> list[CodeType]:
    """The code object, and those of the functions and classes inside it."""
    found, stack = [], [code]
    while stack:
        found.append(current := stack.pop())
        if CodeType in map(type, current.co_consts):
            stack += [const for const in current.co_consts if type(const) is CodeType]
    return found


def _behaviour(value: Any) -> Any:
    """What a code object does, without its place in a file."""
    if type(value) is CodeType:
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        constants = value.co_consts
        if "__firstlineno__" in value.co_names:  # A class body holds its line number.
            constants = tuple(c for c in constants if c != value.co_firstlineno)
        return value.co_code, names, value.co_argcount, _behaviour(constants)
    if type(value) in (tuple, frozenset):
        return type(value)(map(_behaviour, value))
    return type(value), repr(value) if type(value) in (float, complex) else value


def _best(
    options: list[tuple[Function, ast.AST | None]], code: CodeType
) -> tuple[Function, ast.AST | None] | None:
    """The definition that made the code, among those on its line."""
    if len(options) < 2:
        return next(iter(options), None)
    best = max(options, key=lambda option: _overlap(option[0], code))
    if _overlap(best[0], code)[0]:
        return best
    # Python 3.12 gives no position to a lambda that only returns a constant.
    for lambda_, outer in options:
        with contextlib.suppress(*_UNPARSABLE, TypeError), warnings.catch_warnings(action="ignore"):
            alone = compile(ast.Expression(cast(ast.expr, lambda_)), "<source>", "eval")
            if any(_behaviour(inner) == _behaviour(code) for inner in codes_in(alone)):
                return lambda_, outer
    return None


def _overlap(node: Function, code: CodeType) -> tuple[int, int]:
    """Ranks the lambdas of one line: most instructions inside the body, then the innermost."""
    if not isinstance(node, ast.Lambda):
        return 0, 0
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    inside = sum(
        start <= (line or 0, column or 0) and (last or 0, last_column or 0) <= end
        for line, last, column, last_column in code.co_positions()
    )
    return inside, node.col_offset


@lru_cache(maxsize=512)
def source_of_text(text: str) -> SourceText:
    """The one `SourceText` for a text, so that it is parsed once."""
    return SourceText(text)


def read_file(path: str, namespace: Mapping[str, Any] | None = None) -> str:
    """The text of a module's file, or "" if there is none."""
    try:
        with open(path, "rb") as file:
            return _decode(file.read(MAX_SOURCE_CHARACTERS + 1))
    except (OSError, ValueError):
        # Cells, doctests and modules inside a zip file.
        with contextlib.suppress(Exception):
            return "".join(linecache.getlines(path, dict(namespace or {})))
        return ""


def _decode(data: bytes) -> str:
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, ValueError):
        # Python imports a file whose comments are in cp1252. Each byte must still count.
        return data.decode("latin-1")


# The text of each module when it was first seen, with the spec that marks that import of it.
_as_imported: dict[tuple[str, int], tuple[object, SourceText]] = {}


def module_source(
    namespace: Mapping[str, Any], newer: SourceText | None = None
) -> SourceText | None:
    """A module's source, as close to the time of its import as it could be read."""
    path = namespace.get("__file__")
    if type(path) is not str or not path.endswith(".py"):
        return None
    spec = namespace.get("__spec__")
    key = path, id(namespace if spec is None else spec)
    known = _as_imported.get(key)
    if known is None or newer is not None:
        known = _as_imported[key] = spec, newer or SourceText(read_file(path, namespace))
        if len(_as_imported) > _MAX_MODULES:
            _as_imported.pop(next(iter(_as_imported)), None)
    return known[1]


def remember_loaded_sources() -> None:
    """Read the user's modules now, before a deploy replaces the files under this process."""
    _users_sources.cache_clear()
    users_sources(frozenset())


def users_sources(packages: frozenset[str]) -> list[tuple[SourceText, Any]]:
    """The user's modules, each with its namespace."""
    return _users_sources(len(sys.modules), packages)


@lru_cache(maxsize=8)
def _users_sources(module_count: int, packages: frozenset[str]) -> list[tuple[SourceText, Any]]:
    """`module_count` only expires the cache."""
    found, modules = [], sys.modules.copy()
    # There are thousands. Those inside an installed package need not be looked at one by one.
    installed = dict.fromkeys((*packages, "__main__"), False)
    for name, module in modules.items():
        package = package_of(name)
        if package not in installed:
            path = attributes_of(modules.get(package)).get("__file__")
            installed[package] = type(path) is str and is_library_file(path)
        if installed[package]:
            continue
        namespace = attributes_of(module)
        if package in packages or not is_library(name, namespace):
            source = module_source(namespace)
            if source is not None:
                found.append((source, namespace))
    return found


def locate(
    code: CodeType, namespace: Mapping[str, Any]
) -> tuple[SourceText, Function, ast.AST | None] | None:
    """The source, definition and enclosing function of a code object."""
    first = module_source(namespace)
    if first is not None:
        found = first.find(code)
        if found:
            return first, *found
    for text in filter(None, _other_texts(code.co_filename, namespace)):
        source = source_of_text(text)
        found = source.find(code)
        if found:
            if code.co_filename == namespace.get("__file__"):
                module_source(namespace, newer=source)
            return source, *found
    return None


def _other_texts(path: str, namespace: Mapping[str, Any]) -> Iterator[str]:
    """Where else a function's source may be: its file as it is now, a cell, or `python -c`."""
    yield read_file(path, namespace)
    cached = linecache.cache.get(path, ())
    if len(cached) == 4:
        yield "".join(cached[2])
    if path == "<string>" and "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
