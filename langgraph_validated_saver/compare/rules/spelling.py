"""Rules that choose one spelling where Python has several, as linters change between them."""

from __future__ import annotations

import ast
import string
from typing import Any

from ...capture.code.references import quoted
from ...capture.schema import Form
from ...capture.secrets import words
from ..code.effects import must_stay
from ..code.function import Function
from ..code.rewriting import rule
from ..code.trees import arguments_of, is_constant, item_of, negated, replace_children

_READS_ALL_ITEMS = words("frozenset join max min sorted sum tuple")
_CONVERSIONS = {None: -1, "a": ord("a"), "r": ord("r"), "s": ord("s")}


@rule(ast.UnaryOp)
def negations(node: ast.UnaryOp, function: Function) -> Any:
    """`not a in b` is `a not in b`, and likewise for `is` and `==`. `-1` is a literal."""
    match node:
        case ast.UnaryOp(ast.Not(), ast.Compare() as comparison):
            opposite = negated(comparison)
            if isinstance(opposite, ast.Compare):
                return opposite
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return ast.Constant(-number)
    return None


@rule(ast.Compare)
def membership(node: ast.Compare, function: Function) -> Any:
    """What `in` searches may be written as a list, a tuple or a set."""
    match node:
        case ast.Compare(item, [ast.In() | ast.NotIn()], [ast.List(choices) | ast.Tuple(choices)]):
            return ast.Compare(item, node.ops, [ast.Set(choices)])
    return None


@rule(ast.Set)
def set_order(node: ast.Set, function: Function) -> Any:
    """The order of a set of literals means nothing, unless two are equal, as `1` and `True` are."""
    values = [item.value for item in node.elts if isinstance(item, ast.Constant)]
    if len(set(values)) < len(node.elts):
        return None
    ordered = sorted(values, key=quoted)
    if ordered == values:
        return None
    return ast.Set([ast.Constant(value) for value in ordered])


@rule(ast.For, ast.comprehension, ast.Compare)
def dict_keys(node: Any, function: Function) -> Any:
    """To loop over `d.keys()`, or to search it, is to loop over `d` or to search that."""
    match node:
        case (
            ast.Compare(_, [ast.In() | ast.NotIn()], [keys])
            | ast.For(iter=keys)
            | ast.comprehension(iter=keys)
        ):
            pass
        case _:
            return None
    match keys:
        case ast.Call(ast.Attribute(table), [], []) if function.called(keys) == "keys":
            replace_children(node, {id(keys): table})
            return node
    return None


@rule(ast.For, ast.comprehension)
def looped_displays(node: ast.For | ast.comprehension, function: Function) -> Any:
    """`for x in [a, b]` is `for x in (a, b)`, since nothing but the loop can reach that list."""
    if not isinstance(node.iter, ast.List):
        return None
    node.iter = ast.Tuple(node.iter.elts, ast.Load())
    return node


@rule(ast.Slice)
def slice_from_zero(node: ast.Slice, function: Function) -> Any:
    """`x[0:n]` is `x[:n]`."""
    match node:
        case ast.Slice(lower, upper, None) if is_constant(lower, 0):
            return ast.Slice(None, upper, None)
    return None


@rule(ast.Call)
def default_arguments(node: ast.Call, function: Function) -> Any:
    """`range(0, n)`, `open(p, "r")` and `d.get("k", None)` spell out a default."""
    match function.library_name(node.func) or function.called(node), node.args:
        case "range", [start, kept] if is_constant(start, 0):
            pass
        case "open", [kept, ast.Constant("r")]:
            pass
        case "get", [ast.Constant(str()) as kept, ast.Constant(None)]:
            pass
        case _:
            return None
    return ast.Call(node.func, [kept], node.keywords)


@rule(ast.Call)
def type_unions(node: ast.Call, function: Function) -> Any:
    """`isinstance(x, A | B)` is `isinstance(x, (A, B))`."""
    match node:
        case ast.Call(callee, [value, ast.BinOp(_, ast.BitOr()) as union], []):
            if function.library_name(callee) == "isinstance":
                return ast.Call(
                    callee, [value, ast.Tuple(_operands(union, ast.BitOr), ast.Load())], []
                )
    return None


def _operands(node: ast.expr, operator: type) -> list[ast.expr]:
    """`a`, `b` and `c` in `a + b + c`."""
    match node:
        case ast.BinOp(left, used, right) if type(used) is operator:
            return _operands(left, operator) + _operands(right, operator)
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
    """`sum([…])` is `sum(…)`. `any` and `all` stop early, so their items must have no effect."""
    match function.library_name(node.func) or function.called(node), node.args:
        case name, [ast.ListComp() as items] if name in _READS_ALL_ITEMS:
            pass
        case "any" | "all", [ast.ListComp() as items] if not must_stay(items, function):
            pass
        case _:
            return None
    return ast.Call(node.func, [ast.GeneratorExp(items.elt, items.generators)], node.keywords)


@rule(ast.BinOp)
def joined_lists(node: ast.BinOp, function: Function) -> Any:
    """`[a] + rest` is `[a, *rest]`, since `rest` has to be a list. See `_is_plain_sum`."""
    sides = [node.left, node.right]
    if ast.List not in map(type, sides) or not _is_plain_sum(node, function):
        return None
    items: list[ast.expr] = []
    for side in sides:
        if isinstance(side, ast.List):
            items += side.elts
        else:
            items.append(ast.Starred(side, ast.Load()))
    return ast.List(items, ast.Load())


@rule(ast.BinOp)
def joined_texts(node: ast.BinOp, function: Function) -> Any:
    """`"a" + x` is `f"a{x}"`, since `x` has to be a text. See `_is_plain_sum`."""
    if not any(map(_is_text, (node.left, node.right))) or not _is_plain_sum(node, function):
        return None
    return ast.JoinedStr([ast.FormattedValue(term, -1, None) for term in _operands(node, ast.Add)])


def _is_plain_sum(node: ast.BinOp, function: Function) -> bool:
    """False if a `try` may count on its `TypeError`, or a captured object may define `+` itself."""
    if not isinstance(node.op, ast.Add) or function.catches("TypeError"):
        return False
    return not any(map(_is_an_object, _operands(node, ast.Add)))


def _is_an_object(node: ast.expr) -> bool:
    """Whether it is captured as something other than plain data, as a prompt is."""
    item = item_of(node)
    return item.form in (Form.LABEL, Form.OPAQUE) and item.text != "[…]"


def _is_text(node: ast.expr) -> bool:
    match node:
        case ast.JoinedStr() | ast.Constant(str()):
            return True
    return False


@rule(ast.Call)
def format_calls(node: ast.Call, function: Function) -> Any:
    """`"a{}".format(x)` is `f"a{x}"`, if it uses each argument once and in order."""
    match node.func:
        case ast.Attribute(ast.Constant(str(template)), "format"):
            parsed = _parsed_template(template)
        case _:
            return None
    fields = [field for _, field, _, _ in parsed if field is not None]
    expected = [""] * len(node.args) + [keyword.arg for keyword in node.keywords]
    if not parsed or fields != expected or ast.Starred in map(type, node.args):
        return None
    values = iter(arguments_of(node))
    pieces: list[ast.expr] = []
    for text, field, specification, conversion in parsed:
        pieces.append(ast.Constant(text))
        if field is not None:
            piece = ast.FormattedValue(next(values), _CONVERSIONS[conversion], None)
            if specification:
                piece.format_spec = ast.Constant(specification)
            pieces.append(piece)
    return ast.JoinedStr(pieces)


def _parsed_template(template: str) -> list[tuple[str, str | None, str | None, str | None]]:
    """The pieces of a template, or none if it is malformed or has a field inside a field."""
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        return []
    for _, _, specification, conversion in parsed:
        if "{" in str(specification) or conversion not in _CONVERSIONS:
            return []
    return parsed


@rule(ast.JoinedStr)
def text_pieces(node: ast.JoinedStr, function: Function) -> Any:
    """An f-string's literal pieces are one text, wherever Python or a formatter has split them."""
    pieces: list[ast.expr] = []
    for piece in (inner for value in node.values for inner in _unwrapped(value, function)):
        match pieces[-1:], piece:
            case _, ast.Constant(""):
                pass
            case [ast.Constant(str(before))], ast.Constant(str(text)):
                pieces[-1] = ast.Constant(before + text)
            case _:
                pieces.append(piece)
    match pieces:
        case []:
            return ast.Constant("")
        case [ast.Constant() as whole]:
            return whole
    if pieces == node.values:
        return None
    return ast.JoinedStr(pieces)


def _unwrapped(piece: ast.expr, function: Function) -> list[ast.expr]:
    """`{"a"}` is `a`, an f-string inside another is its pieces, and `{str(x)}` is `{x!s}`."""
    match piece:
        case ast.FormattedValue(value, conversion, None) if conversion in (-1, ord("s")):
            pass
        case _:
            return [piece]
    match value:
        case ast.Constant(str()):
            return [value]
        case ast.Constant(int(number)) if number.bit_length() < 64:
            return [ast.Constant(str(number))]
        case ast.JoinedStr(pieces):
            return pieces
        case ast.Call(_, [ast.Starred()]):
            pass
        case ast.Call(callee, [shown], []) if function.library_name(callee) == "str":
            return [ast.FormattedValue(shown, ord("s"), None)]
    return [piece]
