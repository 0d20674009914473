"""Rules that choose one spelling where Python has several, as linters change between them."""

from __future__ import annotations

import ast
import string
from typing import Any

from ...capture.code.references import quoted
from ...capture.code.syntax import text_of
from ...capture.schema import Fact
from ...capture.secrets import words
from ..code.effects import is_pure
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import is_constant, item_of, negated

_READS_ALL_ITEMS = words("frozenset join max min sorted sum tuple")


@rule(ast.UnaryOp)
def negations(node: ast.UnaryOp, function: Function) -> Any:
    """`not a in b` is `a not in b`, and likewise for `is` and `==`. `-1` is a literal."""
    match node:
        case ast.UnaryOp(ast.Not(), ast.Compare() as comparison):
            opposite = negated(comparison)
            return opposite if isinstance(opposite, ast.Compare) else None
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return ast.Constant(-number)
    return None


@rule(ast.Compare)
def membership(node: ast.Compare, function: Function) -> Any:
    """What `in` searches may be a list, a tuple or a set, and its literals may be in any order."""
    choices = node.comparators[-1]
    if not isinstance(node.ops[-1], ast.In | ast.NotIn):
        return None
    if not isinstance(choices, ast.List | ast.Tuple):
        return None
    node.comparators[-1] = ast.Set(choices.elts)
    return node


@rule(ast.Set)
def set_order(node: ast.Set, function: Function) -> Any:
    """The order of a set of texts means nothing."""
    if not all(isinstance(item, ast.Constant) for item in node.elts):
        return None
    values = [getattr(item, "value", None) for item in node.elts]
    ordered = sorted(values, key=quoted)
    if ordered == values or len(set(values)) < len(values):
        return None
    return ast.Set([ast.Constant(value) for value in ordered])


@rule(ast.For, ast.comprehension, ast.Compare)
def dict_keys(node: Any, function: Function) -> Any:
    """To loop over `d.keys()`, or to search it, is to loop over `d` or to search that."""
    is_search = isinstance(node, ast.Compare)
    if is_search and not isinstance(node.ops[-1], ast.In | ast.NotIn):
        return None
    match node.comparators[-1] if is_search else node.iter:
        case ast.Call(ast.Attribute(table, "keys"), [], []) as call if function.called(call):
            if is_search:
                node.comparators[-1] = table
            else:
                node.iter = table
            return node
    return None


@rule(ast.Slice, ast.Call)
def default_arguments(node: Any, function: Function) -> Any:
    """`x[0:n]`, `range(0, n)`, `open(p, "r")` and `d.get(k, None)` spell out a default."""
    match node:
        case ast.Slice(lower, upper, None) if is_constant(lower, 0):
            return ast.Slice(None, upper, None)
        case ast.Call(callee, [first, second], keywords):
            name = function.library_name(callee)
            if name == "range" and is_constant(first, 0):
                return ast.Call(callee, [second], keywords)
            if name == "open" and is_constant(second, "r"):
                return ast.Call(callee, [first], keywords)
            if function.called(node) == "get" and text_of(first) and is_constant(second, None):
                return ast.Call(callee, [first], keywords)
    return None


@rule(ast.Call)
def type_unions(node: ast.Call, function: Function) -> Any:
    """`isinstance(x, A | B)` is `isinstance(x, (A, B))`."""
    match node:
        case ast.Call(callee, [value, ast.BinOp(_, ast.BitOr()) as union], []):
            if function.library_name(callee) == "isinstance":
                return ast.Call(callee, [value, ast.Tuple(_alternatives(union), ast.Load())], [])
    return None


def _alternatives(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return [*_alternatives(node.left), *_alternatives(node.right)]
    return [node]


@rule(ast.Call)
def container_calls(node: ast.Call, function: Function) -> Any:
    """`dict(a=1)`, `list()` and `list(x for x in xs)` are the displays that they stand for."""
    match function.library_name(node.func), node.args, node.keywords:
        case "dict", [], keywords:
            keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in keywords]
            return ast.Dict([*keys], [keyword.value for keyword in keywords])
        case "list", [], []:
            return ast.List([], ast.Load())
        case "list", [ast.GeneratorExp(item, clauses) | ast.ListComp(item, clauses)], []:
            return ast.ListComp(item, clauses)
        case "set", [ast.GeneratorExp(item, clauses) | ast.ListComp(item, clauses)], []:
            return ast.SetComp(item, clauses)
    return None


@rule(ast.Call)
def consumed_lists(node: ast.Call, function: Function) -> Any:
    """`sum([…])` is `sum(…)`. `any` and `all` stop early, so their items must be pure."""
    if len(node.args) != 1 or not isinstance(node.args[0], ast.ListComp):
        return None
    items = node.args[0]
    name = function.library_name(node.func) or function.called(node)
    stops_early = name in ("any", "all") and is_pure(items, function) and not function.handled
    if name not in _READS_ALL_ITEMS and not stops_early:
        return None
    node.args = [ast.GeneratorExp(items.elt, items.generators)]
    return node


@rule(ast.BinOp)
def joined_lists(node: ast.BinOp, function: Function) -> Any:
    """`[a] + rest` is `[a, *rest]`, unless `rest` is known to be no list or a `try` may care."""
    sides = (node.left, node.right)
    if not isinstance(node.op, ast.Add) or not any(isinstance(one, ast.List) for one in sides):
        return None
    if "TypeError" in function.handled or any(map(_is_an_object, sides)):
        return None
    items: list[ast.expr] = []
    for side in sides:
        items += side.elts if isinstance(side, ast.List) else [ast.Starred(side, ast.Load())]
    return ast.List(items, ast.Load())


def _is_an_object(node: ast.expr) -> bool:
    """Whether it is captured as something that may define `+` for itself, as a prompt does."""
    item = item_of(node)
    if item is None or Fact.LITERAL in item.facts:
        return False
    return not item.facts.isdisjoint({Fact.LIBRARY, Fact.OBJECT})


@rule(ast.BinOp)
def joined_texts(node: ast.BinOp, function: Function) -> Any:
    """`"a" + x` is `f"a{x}"`, since `x` has to be a text. The same limits hold as for lists."""
    if not isinstance(node.op, ast.Add) or not (_is_text(node.left) or _is_text(node.right)):
        return None
    terms = _terms(node)
    if "TypeError" in function.handled or any(map(_is_an_object, terms)):
        return None
    pieces: list[ast.expr] = []
    for term in terms:
        if isinstance(term, ast.JoinedStr):
            pieces += term.values
        else:
            pieces.append(term if _is_text(term) else ast.FormattedValue(term, -1, None))
    return ast.JoinedStr(pieces)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or text_of(node) is not None


def _terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [*_terms(node.left), *_terms(node.right)]
    return [node]


@rule(ast.Call)
def format_calls(node: ast.Call, function: Function) -> Any:
    """`"a{}".format(x)` is `f"a{x}"`, if it uses each argument once and in order."""
    match node:
        case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), arguments, keywords):
            pass
        case _:
            return None
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        return None
    fields = [field for _, field, _, _ in parsed if field is not None]
    if fields != [""] * len(arguments) + [keyword.arg for keyword in keywords]:
        return None
    values = arguments + [keyword.value for keyword in keywords]
    if any(isinstance(one, ast.Starred) for one in values):
        return None
    if any("{" in (specification or "") for _, _, specification, _ in parsed):
        return None
    pieces: list[ast.expr] = []
    for text, field, specification, conversion in parsed:
        pieces.append(ast.Constant(text))
        if field is not None:
            form = ast.JoinedStr([ast.Constant(specification)]) if specification else None
            pieces.append(ast.FormattedValue(values.pop(0), ord(conversion or "\0") or -1, form))
    return ast.JoinedStr(pieces)


@rule(ast.JoinedStr)
def text_pieces(node: ast.JoinedStr, function: Function) -> Any:
    """An f-string's literal pieces are one text, wherever Python or a formatter has split them."""
    pieces: list[ast.expr] = []
    for value in node.values:
        for piece in _unwrapped(value, function):
            text, before = text_of(piece), text_of(pieces[-1]) if pieces else None
            if text is not None and before is not None:
                pieces[-1] = ast.Constant(before + text)
            elif text != "":
                pieces.append(piece)
    if all(isinstance(piece, ast.Constant) for piece in pieces):
        return pieces[0] if pieces else ast.Constant("")
    return None if pieces == node.values else ast.JoinedStr(pieces)


def _unwrapped(piece: ast.expr, function: Function) -> list[ast.expr]:
    """`{"a"}` is `a`, an f-string inside another is its pieces, and `{str(x)}` is `{x!s}`."""
    if not isinstance(piece, ast.FormattedValue) or piece.format_spec:
        return [piece]
    if piece.conversion not in (-1, ord("s")):
        return [piece]
    match piece.value:
        case ast.Constant(str(value) | int(value)) if len(quoted(value)) < 80 or type(value) is str:
            return [ast.Constant(str(value))]
        case ast.JoinedStr(values):
            return values
        case ast.Call(callee, [value], []) if function.library_name(callee) == "str":
            if not isinstance(value, ast.Starred):
                return [ast.FormattedValue(value, ord("s"), None)]
    return [piece]
