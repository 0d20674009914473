"""Show a function's tree as text for a diff, several times faster than `ast.unparse` does.

Only common syntax is written here. The rest is left to `ast.unparse`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

# How tightly each kind of expression binds.
_TUPLE, _TEST, _OR, _AND, _NOT, _COMPARE, _BITS, _SUM, _PRODUCT, _AWAIT, _ATOM = range(11)
_OPERATORS = {
    ast.Add: ("+", _SUM), ast.Sub: ("-", _SUM), ast.Mult: ("*", _PRODUCT), ast.Div: ("/", _PRODUCT),
    ast.Mod: ("%", _PRODUCT), ast.FloorDiv: ("//", _PRODUCT), ast.BitOr: ("|", _BITS),
}  # fmt: skip
_COMPARISONS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_LEFT_OUT = {ast.Lambda: _TEST, ast.BinOp: _COMPARE, ast.UnaryOp: _AWAIT, ast.Constant: _AWAIT}
_BRACKETS = {ast.ListComp: "[]", ast.GeneratorExp: "()"}


def text_of_code(node: ast.AST) -> str:
    if isinstance(node, ast.expr):
        return _text(node)
    lines: list[str] = []
    _statement(node, "", lines)
    return "\n".join(lines)


def _statement(node: Any, indent: str, lines: list[str]) -> None:
    cls = type(node)
    if cls is ast.Assign:
        lines.append(indent + " = ".join(map(_text, (*node.targets, node.value))))
    elif cls is ast.Expr:
        lines.append(indent + _text(node.value))
    elif cls is ast.Return:
        lines.append(f"{indent}return {_text(node.value)}" if node.value else f"{indent}return")
    elif cls is ast.Raise and node.exc:
        cause = f" from {_text(node.cause)}" if node.cause else ""
        lines.append(f"{indent}raise {_text(node.exc)}{cause}")
    elif clauses := _clauses(node):
        for head, block in clauses:
            if block or head not in ("else", "finally"):
                lines.append(f"{indent}{head}:")
                for statement in block or [ast.Pass()]:
                    _statement(statement, indent + "    ", lines)
    else:
        for inner in ast.walk(node):
            vars(inner).setdefault("lineno", 0)
            if getattr(inner, "body", None) == []:
                vars(inner)["body"] = [ast.Pass()]
        lines += [indent + line for line in ast.unparse(node).split("\n")]


def _clauses(node: Any) -> list[tuple[str, list[Any]]]:
    """Each heading of a compound statement, with its block."""
    cls = type(node)
    lead = "async " if cls in (ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith) else ""
    if cls in (ast.FunctionDef, ast.AsyncFunctionDef) and not node.decorator_list:
        return [(f"{lead}def {node.name}({_parameters(node.args)})", node.body)]
    if cls is ast.If:
        found = [(f"if {_text(node.test)}", node.body)]
        while len(node.orelse) == 1 and type(node.orelse[0]) is ast.If:
            node = node.orelse[0]
            found.append((f"elif {_text(node.test)}", node.body))
        return [*found, ("else", node.orelse)]
    if cls in (ast.For, ast.AsyncFor):
        head = f"{lead}for {_text(node.target, _TUPLE)} in {_text(node.iter)}"
        return [(head, node.body), ("else", node.orelse)]
    if cls in (ast.With, ast.AsyncWith):
        items = [
            _named(i.context_expr, i.optional_vars and _text(i.optional_vars)) for i in node.items
        ]
        return [(f"{lead}with {', '.join(items)}", node.body)]
    if cls is ast.Try:
        caught = [
            (f"except {_named(h.type, h.name)}" if h.type else "except", h.body)
            for h in node.handlers
        ]
        return [("try", node.body), *caught, ("else", node.orelse), ("finally", node.finalbody)]
    return []


def _named(value: ast.expr, name: str | None) -> str:
    return f"{_text(value)} as {name}" if name else _text(value)


def _parameters(given: ast.arguments) -> str:
    is_plain = not any(p.annotation for p in given.args) and not given.defaults
    if not is_plain or given.posonlyargs or given.vararg or given.kwonlyargs or given.kwarg:
        return ast.unparse(given)
    return ", ".join([parameter.arg for parameter in given.args])


def _text(node: Any, least: int = _TEST) -> str:
    """In brackets if it binds less tightly than its place needs."""
    cls = type(node)
    if cls is ast.Name:
        return str(node.id)
    if cls is ast.Constant and type(node.value) is str:
        return repr(node.value)
    if cls is ast.Attribute:
        return f"{_text(node.value, _ATOM)}.{node.attr}"
    writer = _WRITERS.get(cls)
    if written := writer(node) if writer else None:
        return written[0] if written[1] >= least else f"({written[0]})"
    text = ast.unparse(node)
    return text if _LEFT_OUT.get(cls, _ATOM) >= least else f"({text})"


def _listed(items: list[Any]) -> str:
    return ", ".join(map(_text, items))


def _call(node: ast.Call) -> tuple[str, int]:
    named = [f"{k.arg}={_text(k.value)}" if k.arg else f"**{_text(k.value)}" for k in node.keywords]
    return f"{_text(node.func, _ATOM)}({', '.join([*map(_text, node.args), *named])})", _ATOM


def _dict(node: ast.Dict) -> tuple[str, int]:
    pairs = zip(node.keys, node.values, strict=True)
    entries = [f"{_text(k)}: {_text(v)}" if k else f"**{_text(v, _BITS)}" for k, v in pairs]
    return f"{{{', '.join(entries)}}}", _ATOM


def _comprehension(node: Any) -> tuple[str, int]:
    is_dict = type(node) is ast.DictComp
    pieces = [f"{_text(node.key)}: {_text(node.value)}" if is_dict else _text(node.elt)]
    for clause in node.generators:
        pieces += ["async for" if clause.is_async else "for", _text(clause.target, _TUPLE)]
        pieces += ["in", _text(clause.iter, _OR), *(f"if {_text(t, _OR)}" for t in clause.ifs)]
    brackets = _BRACKETS.get(type(node), "{}")
    return brackets[0] + " ".join(pieces) + brackets[1], _ATOM


def _operation(node: ast.BinOp) -> tuple[str, int] | None:
    if type(node.op) not in _OPERATORS:
        return None
    sign, level = _OPERATORS[type(node.op)]
    return f"{_text(node.left, level)} {sign} {_text(node.right, level + 1)}", level


def _logic(node: ast.BoolOp) -> tuple[str, int]:
    word, level = (" and ", _AND) if type(node.op) is ast.And else (" or ", _OR)
    return word.join([_text(value, level + 1) for value in node.values]), level


def _comparison(node: ast.Compare) -> tuple[str, int]:
    pairs = zip(node.ops, node.comparators, strict=True)
    rest = [f" {_COMPARISONS[type(op)]} {_text(side, _BITS)}" for op, side in pairs]
    return _text(node.left, _BITS) + "".join(rest), _COMPARE


def _f_string(node: ast.JoinedStr) -> tuple[str, int]:
    text = _formatted(node)
    return ('f"' + _formatted(node, '"') + '"' if "'" in text else f"f'{text}'"), _ATOM


def _formatted(node: Any, quote: str = "") -> str:
    if type(node) is ast.JoinedStr:
        return "".join([_formatted(piece, quote) for piece in node.values])
    if type(node) is ast.Constant:
        escaped = "'".join([repr(piece)[1:-1] for piece in str(node.value).split("'")])
        escaped = escaped.replace(quote, "\\" + quote) if quote else escaped
        return escaped.replace("{", "{{").replace("}", "}}")
    value = _text(node.value, _OR)
    conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
    form = f":{_formatted(node.format_spec)}" if node.format_spec else ""
    return f"{{{' ' * value.startswith('{')}{value}{conversion}{form}}}"


def _is_short(value: object) -> bool:
    return value is None or (isinstance(value, int) and value.bit_length() < 64)


def _choice(node: ast.IfExp) -> tuple[str, int]:
    return f"{_text(node.body, _OR)} if {_text(node.test, _OR)} else {_text(node.orelse)}", _TEST


_WRITERS: dict[type, Callable[[Any], tuple[str, int] | None]] = {
    ast.Call: _call,
    ast.Dict: _dict,
    ast.BinOp: _operation,
    ast.BoolOp: _logic,
    ast.Compare: _comparison,
    ast.IfExp: _choice,
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _comprehension),
    ast.JoinedStr: _f_string,
    ast.List: lambda n: (f"[{_listed(n.elts)}]", _ATOM),
    ast.Tuple: lambda n: (_listed(n.elts), _TUPLE) if len(n.elts) > 1 else None,
    ast.Subscript: lambda n: (f"{_text(n.value, _ATOM)}[{_text(n.slice, _TUPLE)}]", _ATOM),
    ast.Await: lambda n: (f"await {_text(n.value, _ATOM)}", _AWAIT),
    ast.UnaryOp: lambda n: (
        (f"not {_text(n.operand, _NOT)}", _NOT) if type(n.op) is ast.Not else None
    ),
    ast.Constant: lambda n: (repr(n.value), _AWAIT) if _is_short(n.value) else None,
}
