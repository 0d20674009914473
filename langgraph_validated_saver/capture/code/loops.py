"""Write a loop that only fills a new list or dict as a comprehension."""

from __future__ import annotations

import ast
from typing import Any

from .syntax import assigned, is_plain_if, last_name
from .trees import nodes_in

# These would mean something else inside a comprehension.
_TIED_TO_SCOPE = (ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Lambda)


def gather_loops(block: list[Any], function: Any) -> None:
    for index in range(len(block) - 1, 0, -1):
        loop = block[index]
        if type(loop) is ast.For and not loop.orelse and (name := assigned(block[index - 1])):
            made = _comprehension(name, block[index - 1].value, loop)
            if made is not None and _is_self_contained(name, made, loop, function):
                block[index - 1].value = made
                del block[index]


def _comprehension(name: str, empty: Any, loop: ast.For) -> ast.expr | None:
    body: list[Any] = loop.body
    tests = []
    if len(body) == 1 and is_plain_if(body[0]):
        tests, body = [body[0].test], body[0].body
    if len(body) != 1:
        return None
    clauses, step = [ast.comprehension(loop.target, loop.iter, tests, 0)], body[0]
    match empty, step:
        case (
            ast.List([]) | ast.Call(ast.Name("list"), [], []),
            ast.Expr(ast.Call(ast.Attribute(ast.Name(holder), "append"), [item], [])),
        ) if holder == name and type(item) is not ast.Starred:
            return ast.ListComp(item, clauses)
        case ast.Dict([]) | ast.Call(ast.Name("dict"), [], []), ast.Assign(
            [ast.Subscript(ast.Name(holder), key)], item
        ) if holder == name and not any(type(node) is ast.Call for node in nodes_in(key)):
            return ast.DictComp(key, item, clauses)
    return None


def _is_self_contained(name: str, made: ast.expr, loop: ast.For, function: Any) -> bool:
    """Whether nothing can see the unfinished container, or the loop's variables after it."""
    inside, everything = nodes_in(made), nodes_in(function)
    if any(isinstance(node, _TIED_TO_SCOPE) or last_name(node) == name for node in inside):
        return False
    if any(type(node) not in (ast.Name, ast.Tuple) for node in nodes_in(loop.target)):
        return False
    variables = {last_name(node) for node in nodes_in(loop.target)}
    # Another loop over the same variables sets them before it reads them.
    own: set[int] = set()
    for node in everything:
        if type(node) in (ast.Try, ast.TryStar, ast.With, ast.AsyncWith):
            if loop in (held := nodes_in(node)) and _mentions(name, everything, held):
                return False
        elif type(node) in (ast.Global, ast.Nonlocal) and not {name, *variables}.isdisjoint(
            node.names
        ):
            return False
        clauses = [node] if type(node) is ast.For else getattr(node, "generators", ())
        if clauses and (node is loop or loop not in nodes_in(node)):
            bound = {last_name(n) for clause in clauses for n in nodes_in(clause.target)}
            first = set(map(id, nodes_in(clauses[0].iter)))
            own.update(
                id(n) for n in nodes_in(node) if last_name(n) in bound and id(n) not in first
            )
    return all(id(n) in own for n in everything if type(n) is ast.Name and n.id in variables)


def _mentions(name: str, everything: list[Any], held: list[Any]) -> bool:
    """Whether the variable may be read after an error has ended the statement that is `held`."""
    body = {id(node) for statement in held[0].body for node in nodes_in(statement)}
    return any(type(n) is ast.Name and n.id == name and id(n) not in body for n in everything)
