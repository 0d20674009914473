"""Choose one spelling where Python has several, as linters and formatters change between them."""

from __future__ import annotations

import ast
from typing import Any

from .inert import is_pure
from .syntax import blocks_of, last_name, statements_in, text_of
from .temporaries import inline_temporaries
from .trees import Rewriter

_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_OPPOSITES = {ast.In: ast.NotIn, ast.NotIn: ast.In, ast.Is: ast.IsNot, ast.IsNot: ast.Is}


def respell(function: Any, keeps_variables: bool) -> None:
    """Rewrite a cleaned function in place."""
    for node in reversed([function, *statements_in(function, nested=True)]):
        for block in blocks_of(node):
            block[:] = [flat for statement in block for flat in _without_else(statement)]
    while function.body and isinstance(last := function.body[-1], ast.Return) and not last.value:
        function.body.pop()
    if not keeps_variables:
        inline_temporaries(function)
    speller = _Speller()
    speller.visit(function)
    function.body[:0] = [ast.Import([ast.alias(name, f"<{name}>")]) for name in speller.imported]


def _without_else(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Pass):
        return []
    if not isinstance(statement, ast.If) or not statement.orelse:
        return [statement]
    otherwise = statement.orelse
    if not statement.body:
        return [ast.If(ast.UnaryOp(ast.Not(), statement.test), otherwise, [])]
    if isinstance(statement.body[-1], _LEAVES):
        return [ast.If(statement.test, statement.body, []), *otherwise]
    return [statement]


def _is_not(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


class _Speller(Rewriter):
    def __init__(self) -> None:
        self.imported: list[str] = []

    def visit_If(self, node: Any) -> Any:
        while _is_not(node.test) and _is_not(node.test.operand):
            node.test = node.test.operand.operand
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        inner = node.operand
        if _is_not(node) and isinstance(inner, ast.Compare) and len(inner.ops) == 1:
            opposite = _OPPOSITES.get(type(inner.ops[0]))
            return ast.Compare(inner.left, [opposite()], inner.comparators) if opposite else node
        number = inner.value if isinstance(inner, ast.Constant) else None
        if isinstance(node.op, ast.USub) and isinstance(number, int | float):
            return ast.Constant(-number)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        choices = node.comparators[-1]
        is_membership = isinstance(node.ops[-1], ast.In | ast.NotIn)
        if is_membership and isinstance(choices, ast.List | ast.Tuple):
            node.comparators[-1] = ast.Set(choices.elts)
        return self.generic_visit(node)

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if all(isinstance(item, ast.Constant) for item in node.elts):
            node.elts.sort(key=ast.dump)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        left, right = text_of(node.left), text_of(node.right)
        if isinstance(node.op, ast.Add) and left is not None and right is not None:
            return ast.Constant(left + right)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        # Python 3.12 splits the text of an f-string at other places than 3.11 and 3.13 do.
        pieces: list[Any] = []
        for piece in map(self.visit, node.values):
            if text_of(piece) is not None and pieces and text_of(pieces[-1]) is not None:
                pieces[-1].value += text_of(piece)
            elif text_of(piece) != "":
                pieces.append(piece)
        if all(isinstance(piece, ast.Constant) for piece in pieces):
            return pieces[0] if pieces else ast.Constant("")
        return ast.JoinedStr(pieces)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        value, is_bare = node.value, node.conversion in (-1, ord("s")) and not node.format_spec
        if is_bare and text_of(value) is not None:
            return value
        if is_bare and isinstance(value, ast.Call) and _is_call_to(value, "str", 1):
            node.value, node.conversion = value.args[0], ord("s")
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        if (literal := _as_literal(node)) is not None:
            return self.visit(literal)
        module = text_of(node.args[0]) if len(node.args) == 1 else None
        if module and last_name(node.func) == "import_module" and not node.keywords:
            self.imported.append(module)
            return ast.Name(f"<{module}>", ast.Load())
        movable = node.keywords[1:] and sum(not is_pure(k.value) for k in node.keywords) <= 1
        if movable and last_name(node.func) not in ("dict", "OrderedDict"):
            node.keywords.sort(key=lambda k: (getattr(k, "position", 1000), k.arg or "~"))
        return self.generic_visit(node)


def _is_call_to(call: ast.Call, name: str, arguments: int) -> bool:
    return isinstance(call.func, ast.Name) and (call.func.id, len(call.args)) == (name, arguments)


def _as_literal(call: ast.Call) -> ast.expr | None:
    """`dict(a=1)`, `list()` and `"{}".format(a)` as the literals that they stand for."""
    if _is_call_to(call, "dict", 0):
        keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
        return ast.Dict([*keys], [keyword.value for keyword in call.keywords])
    if _is_call_to(call, "list", 0):
        return ast.List([], ast.Load())
    if not isinstance(call.func, ast.Attribute) or call.func.attr != "format" or call.keywords:
        return None
    texts = (text_of(call.func.value) or "{").split("{}")
    if len(texts) != len(call.args) + 1 or any("{" in text or "}" in text for text in texts):
        return None
    pieces: list[ast.expr] = [ast.Constant(texts[0])]
    for argument, text in zip(call.args, texts[1:], strict=True):
        pieces += [ast.FormattedValue(argument, -1, None), ast.Constant(text)]
    return ast.JoinedStr(pieces)
