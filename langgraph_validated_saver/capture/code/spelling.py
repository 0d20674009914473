"""Choose one spelling where Python has several, as linters and formatters change between them."""

from __future__ import annotations

import ast
from typing import Any

from ..words import word_set
from .cleanup import MODEL_MAKER
from .flow import is_negative, is_not, negated, reshape, turn_branches
from .inert import is_pure
from .references import quoted
from .syntax import blocks_in, last_name, statements_in, text_of
from .temporaries import inline_temporaries
from .trees import Rewriter

# The first parameter of LangChain's and LangGraph's common callables.
_FIRST_PARAMETERS = {
    name: parameter
    for parameter, names in {
        "content": "AIMessage HumanMessage SystemMessage ToolMessage",
        "input": "ainvoke astream invoke stream",
        "messages": "from_messages",
        "model": "create_agent create_react_agent init_chat_model",
        "page_content": "Document",
        "schema": "with_structured_output",
        "template": "from_template",
        "tools": "ToolNode bind_tools",
        "value": "interrupt",
    }.items()
    for name in names.split()
}
_TAKES_MESSAGES = word_set("ainvoke astream from_messages invoke stream")
_ROLES = {"user": "human", "assistant": "ai"}
_CONSUMERS = word_set("frozenset join max min sorted sum tuple")


def respell(function: Any, keeps_variables: bool) -> None:
    """Rewrite a cleaned function in place."""
    reshape(function, keeps_variables)
    while function.body and isinstance(last := function.body[-1], ast.Return) and not last.value:
        function.body.pop()
    # Each of the two can make room for the other.
    while not keeps_variables and inline_temporaries(function) and reshape(function, False):
        pass
    speller = _Speller()
    speller.visit(function)
    for _, block in reversed(blocks_in(function)):
        turn_branches(block)
    function.body[:0] = [ast.Import([ast.alias(name, f"<{name}>")]) for name in speller.imported]


def sort_returned_keys(function: Any) -> str:
    """Their order means nothing in a node's update. Returns the order that they had, if another."""
    returned = (s.value for s in statements_in(function) if type(s) is ast.Return)
    return "".join([_sort_keys(value) for value in returned if type(value) is ast.Dict])


class _Speller(Rewriter):
    def __init__(self) -> None:
        self.imported: list[str] = []

    def visit_If(self, node: Any) -> Any:
        while is_not(node.test) and is_not(node.test.operand):
            node.test = node.test.operand.operand
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        is_turned = is_negative(node.test)
        return ast.IfExp(negated(node.test), node.orelse, node.body) if is_turned else node

    def visit_For(self, node: Any) -> Any:
        node.iter = _without_keys(node.iter)
        return self.generic_visit(node)

    visit_comprehension = visit_For

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
        node.lower = None if _is_zero(node.lower) else node.lower
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        inner = node.operand
        if is_not(node) and isinstance(inner, ast.Compare) and len(inner.ops) == 1:
            return negated(inner)
        number = inner.value if isinstance(inner, ast.Constant) else None
        if isinstance(node.op, ast.USub) and isinstance(number, int | float):
            return ast.Constant(-number)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        choices = node.comparators[-1]
        is_membership = isinstance(node.ops[-1], ast.In | ast.NotIn)
        if is_membership and isinstance(choices, ast.List | ast.Tuple):
            node.comparators[-1] = ast.Set(choices.elts)
        elif is_membership:
            node.comparators[-1] = _without_keys(choices)
        return self.generic_visit(node)

    def visit_Set(self, node: ast.Set) -> ast.AST:
        self.generic_visit(node)
        if all(isinstance(item, ast.Constant) for item in node.elts):
            node.elts.sort(key=lambda item: quoted(vars(item)["value"]))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        left, right = text_of(node.left), text_of(node.right)
        if isinstance(node.op, ast.Add) and left is not None and right is not None:
            return ast.Constant(left + right)
        if isinstance(node.op, ast.Add) and ast.List in (type(node.left), type(node.right)):
            return ast.List([*_items(node.left), *_items(node.right)], ast.Load())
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
        if last_name(node.func) == "ChatPromptTemplate" and len(node.args + node.keywords) == 1:
            node.func = ast.Attribute(node.func, "from_messages", ast.Load())
        _respell_arguments(node, last_name(node.func))
        movable = node.keywords[1:] and sum(not is_pure(k.value) for k in node.keywords) <= 1
        if movable and last_name(node.func) not in ("dict", "OrderedDict"):
            node.keywords.sort(key=lambda k: (getattr(k, "position", 1000), k.arg or "~"))
        return self.generic_visit(node)


def _sort_keys(update: ast.Dict) -> str:
    names = [text_of(key) or "" for key in update.keys]
    if names == sorted(names) or not all(names) or len(set(names)) < len(names):
        return ""
    if sum(not is_pure(value) for value in update.values) > 1:
        return ""
    order = sorted(range(len(names)), key=names.__getitem__)
    update.keys = [update.keys[index] for index in order]
    update.values = [update.values[index] for index in order]
    return repr(names)


def _items(side: ast.expr) -> list[ast.expr]:
    return side.elts if isinstance(side, ast.List) else [ast.Starred(side, ast.Load())]


def _is_zero(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value == 0


def _without_keys(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Attribute(table, "keys"), [], []):
            return table
    return node


def _respell_arguments(call: ast.Call, name: str) -> None:
    given: list[Any] = call.args
    for keyword in call.keywords:
        if keyword.arg == "model_name" and MODEL_MAKER.fullmatch(name):
            keyword.arg = "model"
    if not given:
        named = [k for k in call.keywords if k.arg == _FIRST_PARAMETERS.get(name, "")]
        # A keyword with a position is one of the user's own function.
        if named and not hasattr(named[0], "position"):
            given.append(named[0].value)
            call.keywords.remove(named[0])
    elif type(given[0]) is ast.ListComp:
        # `any` and `all` stop early, which matters if the items have effects.
        if name in _CONSUMERS or (name in ("any", "all") and is_pure(given[0])):
            given[0] = ast.GeneratorExp(given[0].elt, given[0].generators)
    elif len(given) == 2:
        if name == "range" and _is_zero(given[0]):
            del given[0]
        elif name == "open" and text_of(given[1]) == "r":
            del given[1]
        elif name == "isinstance" and type(given[1]) is ast.BinOp:
            given[1] = ast.Tuple(_alternatives(given[1]), ast.Load())
    if name in _TAKES_MESSAGES and given and type(given[0]) is ast.List:
        for message in given[0].elts:
            match message:
                case ast.Tuple([ast.Constant(str(role)), _]) if role in _ROLES:
                    message.elts[0] = ast.Constant(_ROLES[role])


def _alternatives(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return [*_alternatives(node.left), *_alternatives(node.right)]
    return [node]


def _is_call_to(call: ast.Call, name: str, arguments: int) -> bool:
    return isinstance(call.func, ast.Name) and (call.func.id, len(call.args)) == (name, arguments)


def _as_literal(call: ast.Call) -> ast.expr | None:
    """`dict(a=1)`, `list()` and `"{}".format(a)` as the literals that they stand for."""
    if _is_call_to(call, "dict", 0):
        keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
        return ast.Dict([*keys], [keyword.value for keyword in call.keywords])
    if _is_call_to(call, "list", 0):
        return ast.List([], ast.Load())
    if call.args and isinstance(items := call.args[0], ast.GeneratorExp | ast.ListComp):
        for name, kind in (("list", ast.ListComp), ("set", ast.SetComp)):
            if _is_call_to(call, name, 1):
                return kind(items.elt, items.generators)
    if not isinstance(call.func, ast.Attribute) or call.func.attr != "format" or call.keywords:
        return None
    texts = (text_of(call.func.value) or "{").split("{}")
    if len(texts) != len(call.args) + 1 or any("{" in text or "}" in text for text in texts):
        return None
    pieces: list[ast.expr] = [ast.Constant(texts[0])]
    for argument, text in zip(call.args, texts[1:], strict=True):
        pieces += [ast.FormattedValue(argument, -1, None), ast.Constant(text)]
    return ast.JoinedStr(pieces)
