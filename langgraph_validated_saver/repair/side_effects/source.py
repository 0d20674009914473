"""What a node's code does around its question, as far as its fingerprint's text tells.

To run a node again is safe if it asks before it acts. That has to be known before it runs.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import NamedTuple

from ...capture import Capture
from ...capture.schema import (
    Fact,
    Form,
    Item,
    reachable,
)
from .captured_code import outermost, root_of, tree_of
from .syntax import Function, always_reached, assigned, is_harmless, is_local, is_stored, may_leave

_INTERRUPT = "langgraph.interrupt"
_RUNS_A_GRAPH = frozenset(["invoke", "ainvoke", "stream", "astream"])


class QuestionBehavior(NamedTuple):
    # Whether a question is in the code at all, and whether every way through it meets one.
    may_ask: bool = False
    is_sure_to_ask: bool = False
    # Whether it does more than compute, other than on its way to the question. What comes on
    # that way is repeated by every resume, so it has to be safe to repeat.
    may_act: bool = False


def conduct_of(
    body: Capture, asks_inside: bool = False, tools: Collection[str] = ()
) -> QuestionBehavior:
    """With `asks_inside`, a call of a subgraph or a task is the question.

    `tools` are those that a ToolNode has been told to run, if that is known.
    """
    root = root_of(body)
    reader = _Reader(root, asks_inside)
    found = [reader.function(code) for code in outermost(root, tools or None)]
    return QuestionBehavior(*map(any, zip(*found, strict=True)))


def _only_reports(code: Item) -> set[str]:
    """The callees in this code that write to a log or a tracer."""
    return {
        str(chain)
        for chain, to in code.references.items()
        if to.item.facts & {Fact.LOGGER, Fact.REPORTER} or to.item.text.startswith("logging.")
    }


def _last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


_QUESTION = QuestionBehavior(may_ask=True, is_sure_to_ask=True)


class _Names(NamedTuple):
    """What the names in one function stand for."""

    own: set[str]
    nested: dict[str, Function]
    # What a name that no part has may be: a decorator's wrapped function, or an import's alias.
    unnamed: list[QuestionBehavior]
    reports: set[str]


class _Reader:
    def __init__(self, root: Item, asks_inside: bool) -> None:
        parts = reachable(root)
        uses = [part for part in parts if part.form is Form.LABEL]
        self._asks_inside = asks_inside
        self._functions = [part for part in parts if part.form in (Form.FUNCTION, Form.BYTECODE)]
        self._known = {_last_name(part.name) for part in uses}
        self._questions = [part for part in uses if part.text == _INTERRUPT]
        # These run as tasks of their own, which are judged one by one.
        self._inner = {
            part.name for part in uses if part.text.startswith("task ") or part.text == "a subgraph"
        }
        self._read: dict[Item, QuestionBehavior] = {}

    def function(self, part: Item) -> QuestionBehavior:
        if part not in self._read:
            self._read[part] = QuestionBehavior()  # What a recursive call adds.
            self._read[part] = self._of_part(part)
        return self._read[part]

    def _of_part(self, part: Item) -> QuestionBehavior:
        tree = tree_of(part)
        if part.form is Form.STATEMENT:  # It ran as the program started.
            return QuestionBehavior()
        if not isinstance(tree, Function):  # There was no source, and these are instructions.
            asks = bool(self._questions or (self._asks_inside and self._inner))
            return QuestionBehavior(asks, asks, part.text.count("\nCALL") > asks)
        nodes = list(ast.walk(tree))[1:]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)} | assigned(tree)
        nested = {node.name: node for node in nodes if isinstance(node, Function)}
        called = {_last_name(ast.unparse(n.func)) for n in nodes if isinstance(n, ast.Call)}

        reached = {to.item for chain, to in part.references.items() if chain.scope != "unloaded"}
        reached.update(member.item for member in part.members.values())

        def is_unnamed(other: Item) -> bool:
            return other in reached and _last_name(other.name) not in called

        unnamed = [self.function(other) for other in self._functions if is_unnamed(other)]
        unnamed += [_QUESTION for other in self._questions if is_unnamed(other)]
        return self._of_body(tree.body, _Names(own, nested, unnamed, _only_reports(part)))

    def _of_body(self, body: list[ast.stmt], names: _Names) -> QuestionBehavior:
        before = False
        for index, statement in enumerate(body):
            found = self._of_statement(statement, names, has_asked=False)
            if found.may_ask or may_leave(statement):
                rest = [self._of_statement(s, names, found.may_ask) for s in body[index + 1 :]]
                asks = any(one.may_ask for one in (found, *rest))
                acts = any(one.may_act for one in (found, *rest)) or (before and not asks)
                return QuestionBehavior(asks, found.is_sure_to_ask, acts)
            before |= found.may_act
        return QuestionBehavior(may_act=before)

    def _of_statement(
        self, statement: ast.stmt, names: _Names, has_asked: bool
    ) -> QuestionBehavior:
        certain, found = set(always_reached(statement)), [QuestionBehavior()]
        todo: list[ast.AST] = [statement]
        for node in todo:
            if isinstance(node, Function):  # It counts where it is called.
                continue
            if isinstance(node, ast.Call):
                one = self._of_call(node.func, names, has_asked)
                found.append(one._replace(is_sure_to_ask=one.is_sure_to_ask and node in certain))
                if one.may_ask:  # Its arguments come before the question.
                    continue
            elif isinstance(node, ast.Attribute | ast.Subscript) and is_stored(node):
                found.append(QuestionBehavior(may_act=not is_local(node, names.own)))
            todo += ast.iter_child_nodes(node)
        return QuestionBehavior(*map(any, zip(*found, strict=True)))

    def _of_call(self, callee: ast.expr, names: _Names, has_asked: bool) -> QuestionBehavior:
        dotted = ast.unparse(callee)
        receiver, _, name = dotted.rpartition(".")
        if dotted == "interrupt" or any(part.name == dotted for part in self._questions):
            return _QUESTION
        if dotted in self._inner or receiver in self._inner:
            return _QUESTION if self._asks_inside else QuestionBehavior()
        if self._asks_inside and name in _RUNS_A_GRAPH and not has_asked:
            return _QUESTION  # A graph that is built here has no name to be known by.
        if dotted in names.nested:
            others = {key: one for key, one in names.nested.items() if key != dotted}
            return self._of_body(names.nested[dotted].body, names._replace(nested=others))
        if helpers := [part for part in self._functions if _last_name(part.name) == name]:
            return _one_of([self.function(part) for part in helpers])
        if dotted in names.reports or is_harmless(callee, names.own):
            return QuestionBehavior()
        if names.unnamed and not receiver and name not in self._known:
            return _one_of(names.unnamed)
        return QuestionBehavior(may_act=True)


def _one_of(candidates: list[QuestionBehavior]) -> QuestionBehavior:
    asks, is_sure, acts = zip(*candidates, strict=True)
    return QuestionBehavior(any(asks), all(is_sure), any(acts))
