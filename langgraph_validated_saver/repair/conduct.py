"""What a node's code does around its question, as far as its fingerprint's text tells.

To run a node again is safe if it asks before it acts. That has to be known before it runs.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..fingerprint.model import Fingerprint, Part
from ..fingerprint.parts import INPUT

_INTERRUPT = "langgraph.interrupt"
_RUNS_A_GRAPH = frozenset(["invoke", "ainvoke", "stream", "astream"])
_HARMLESS_FUNCTIONS = frozenset([*vars(builtins), "cast"]) - {"open", "exec", "eval", "setattr"}
_HARMLESS_METHODS = frozenset(vars(str)) - {"replace"} | {
    *("get", "keys", "values", "items", "result", "gather", "loads", "dumps"),
    *("model_dump", "model_copy", "model_validate"),
}
_HARMLESS_ON_LOCALS = frozenset(["append", "extend", "pop", "setdefault", "copy", "replace"])
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Conduct(NamedTuple):
    # Whether a question is in the code at all, and whether every way through it meets one.
    may_ask: bool = False
    is_sure_to_ask: bool = False
    # Whether it does more than compute, other than on its way to the question. What comes on
    # that way is repeated by every resume, so it has to be safe to repeat.
    may_act: bool = False


def conduct_of(
    body: Fingerprint, asks_inside: bool = False, tools: Collection[str] = ()
) -> Conduct:
    """With `asks_inside`, a call of a subgraph or a task is the question.

    `tools` are those that a ToolNode has been told to run, if that is known.
    """
    code = _functions(body.parts)
    reader = _Reader(body.parts, asks_inside)
    found = [
        reader.function(part)
        for part in code
        if not any(part.place.startswith(f"{other.place}/") for other in code)
        and not _is_idle_tool(part, tools)
    ]
    return Conduct(*map(any, zip(*found, strict=True)))


def _functions(parts: Sequence[Part]) -> list[Part]:
    code = (part for part in parts if part.compiled or part.kind in ("code", "router"))
    return [p for p in code if not (p.text.startswith("class ") or p.place.startswith(INPUT))]


def _is_idle_tool(part: Part, called: Collection[str]) -> bool:
    tool = part.place.partition("/tools/")[2].partition("/")[0]
    return bool(called) and tool.isidentifier() and tool not in called


def _last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


class _Reader:
    def __init__(self, parts: Sequence[Part], asks_inside: bool) -> None:
        uses = [part for part in parts if part.kind == "use"]
        self._asks_inside = asks_inside
        self._questions = {part.name for part in uses if part.text == _INTERRUPT}
        # These run as tasks of their own, which are judged one by one.
        self._inner = {
            part.name for part in uses if part.text.startswith("task ") or part.text == "a subgraph"
        }
        self._helpers: dict[str, list[Part]] = {}
        for part in _functions(parts):
            self._helpers.setdefault(_last_name(part.name), []).append(part)
        self._read: dict[Part, Conduct] = {}

    def function(self, part: Part) -> Conduct:
        if part not in self._read:
            self._read[part] = Conduct()  # What a recursive call adds.
            self._read[part] = self._of_text(part.text)
        return self._read[part]

    def _of_text(self, text: str) -> Conduct:
        try:
            tree = ast.parse(text.replace("def <lambda>", "def _", 1)).body[0]
        except (SyntaxError, ValueError, IndexError, RecursionError):
            tree = None
        if not isinstance(tree, Function):  # There was no source, and these are instructions.
            asks = bool(self._questions or (self._asks_inside and self._inner))
            return Conduct(asks, asks, text.count("\nCALL") > asks)
        own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        own |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and _is_stored(n)}
        before = False
        for index, statement in enumerate(tree.body):
            found = self._of_statement(statement, own, has_asked=False)
            if found.may_ask or _may_leave(statement):
                rest = [self._of_statement(s, own, found.may_ask) for s in tree.body[index + 1 :]]
                asks = any(one.may_ask for one in (found, *rest))
                acts = any(one.may_act for one in (found, *rest)) or (before and not asks)
                return Conduct(asks, found.is_sure_to_ask, acts)
            before |= found.may_act
        return Conduct(may_act=before)

    def _of_statement(self, statement: ast.stmt, own: set[str], has_asked: bool) -> Conduct:
        certain, found = set(_always_reached(statement)), [Conduct()]
        todo: list[ast.AST] = [statement]
        for node in todo:
            if isinstance(node, ast.Call):
                one = self._of_call(node.func, own, has_asked)
                found.append(one._replace(is_sure_to_ask=one.is_sure_to_ask and node in certain))
                if one.may_ask:  # Its arguments come before the question.
                    continue
            elif isinstance(node, ast.Attribute | ast.Subscript) and _is_stored(node):
                found.append(Conduct(may_act=not _is_local(node, own)))
            todo += ast.iter_child_nodes(node)
        return Conduct(*map(any, zip(*found, strict=True)))

    def _of_call(self, callee: ast.expr, own: set[str], has_asked: bool) -> Conduct:
        dotted = ast.unparse(callee)
        receiver, _, name = dotted.rpartition(".")
        question = Conduct(may_ask=True, is_sure_to_ask=True)
        if dotted in self._questions or dotted == "interrupt":
            return question
        if dotted in self._inner or receiver in self._inner:
            return question if self._asks_inside else Conduct()
        if self._asks_inside and name in _RUNS_A_GRAPH and not has_asked:
            return question  # A graph that is built here has no name to be known by.
        if name in self._helpers:
            asks, is_sure, acts = zip(*map(self.function, self._helpers[name]), strict=True)
            return Conduct(any(asks), all(is_sure), any(acts))
        is_harmless = (
            name in _HARMLESS_METHODS or (name in _HARMLESS_ON_LOCALS and _is_local(callee, own))
            if receiver
            else name in _HARMLESS_FUNCTIONS and name not in own
        )
        is_class = name[:1].isupper() and not name.isupper()
        return Conduct(may_act=not (is_harmless or is_class))


def _is_stored(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _is_local(node: ast.expr, own: set[str]) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name) and node.id in own - {"self"}


def _may_leave(statement: ast.stmt) -> bool:
    leaves = (ast.Return, ast.Break)
    return not isinstance(statement, Function) and any(
        isinstance(node, leaves) for node in ast.walk(statement)
    )


def _always_reached(node: ast.AST) -> Iterator[ast.AST]:
    """What is evaluated whenever `node` is, short of an exception."""
    yield node
    parts: list[ast.AST]
    match node:
        case ast.While(test=ast.Constant(value=True)) | ast.With() | ast.AsyncWith() | ast.Try():
            exits = (index for index, one in enumerate(node.body) if _may_leave(one))
            parts = [*node.body[: next(exits, len(node.body)) + 1]]
        case ast.If(test=first) | ast.IfExp(test=first) | ast.While(test=first):
            parts = [first]
        case ast.BoolOp(values=[first, *_]) | ast.Match(subject=first):
            parts = [first]
        case ast.For(iter=first) | ast.AsyncFor(iter=first):
            parts = [first]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            parts = [node.generators[0].iter]
        case ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            parts = []
        case _:
            parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from _always_reached(part)
