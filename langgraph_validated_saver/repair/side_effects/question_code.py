"""What a node's code does around its question, as far as its captured source tells.

It is safe to run a node again if it asks before it acts. That has to be known before it runs, so
no trace can say it.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...capture import Capture
from ...capture.schema import Fact, Form, Item, reachable
from .captured_code import outermost, root_of, tree_of
from .syntax import (
    Function,
    always_reached,
    assigned_names,
    changes_a_shared_object,
    is_harmless,
    may_leave,
)

_INTERRUPT = "langgraph.interrupt"
_RUNS_A_GRAPH = frozenset(["invoke", "ainvoke", "stream", "astream"])


class QuestionBehavior(NamedTuple):
    """What a piece of code does around `interrupt()`.

    Attributes:
        may_ask: Whether a question is in the code at all.
        is_sure_to_ask: Whether every way through the code meets one.
        may_act: Whether it does more than compute, other than on its way to the question. What
            comes on that way is repeated by every resume, so it has to be safe to repeat.
    """

    may_ask: bool = False
    is_sure_to_ask: bool = False
    may_act: bool = False


_NOTHING = QuestionBehavior()
_QUESTION = QuestionBehavior(may_ask=True, is_sure_to_ask=True)
_ACT = QuestionBehavior(may_act=True)


def _all_of(parts: Iterable[QuestionBehavior]) -> QuestionBehavior:
    """The behavior of code that does each of these things."""
    asks, is_sure, acts = zip(_NOTHING, *parts, strict=True)
    return QuestionBehavior(any(asks), any(is_sure), any(acts))


def _one_of(candidates: Iterable[QuestionBehavior]) -> QuestionBehavior:
    """The behavior of code that does one of these things, and it is not known which."""
    asks, is_sure, acts = zip(*candidates, strict=True)
    return QuestionBehavior(any(asks), all(is_sure), any(acts))


def behavior_of(
    body: Capture, asks_inside: bool = False, tools: Collection[str] = ()
) -> QuestionBehavior:
    """What a node, or its routers, do around their question.

    Args:
        asks_inside: Whether its call of a subgraph or of a `@task` is the question.
        tools: The tools that it has been told to run, if that is known.
    """
    root = root_of(body)
    reader = _Reader(root, asks_inside)
    return _all_of(map(reader.of_function, outermost(root, tools or None)))


class _Scope(NamedTuple):
    """What the names in one function stand for.

    Attributes:
        variables: Its parameters and locals.
        nested: The functions that it defines, by name.
        captured: What the capture has found each dotted name to be.
        unnamed: What a name may be that the capture does not link, as in a fingerprint of 0.1.0:
            a decorator's wrapped function, or an import's alias.
    """

    variables: set[str]
    nested: dict[str, Function]
    captured: dict[str, Item]
    unnamed: list[QuestionBehavior]


class _Reader:
    """Reads the functions of one capture, each once."""

    def __init__(self, root: Item, asks_inside: bool) -> None:
        items = reachable(root)
        labels = [item for item in items if item.form is Form.LABEL]
        self._asks_inside = asks_inside
        self._functions = list(filter(_is_function, items))
        self._library_names = {_last_name(label.name) for label in labels}
        self._questions = [label for label in labels if label.text == _INTERRUPT]
        self._inner_tasks = {label.name for label in labels if _is_inner_task(label)}
        self._read: dict[Item, QuestionBehavior] = {}

    def of_function(self, item: Item) -> QuestionBehavior:
        """The behavior of a function, with that of the helpers which it calls."""
        if item not in self._read:
            self._read[item] = _NOTHING  # What a recursive call adds.
            tree = tree_of(item)
            if tree is not None:
                self._read[item] = self._of_block(tree.body, self._scope_of(item, tree))
            elif _is_function(item):
                self._read[item] = self._of_instructions(item)
        return self._read[item]

    def _of_instructions(self, item: Item) -> QuestionBehavior:
        """A function with no source is taken to ask if it names a question at all."""
        asks = bool(self._questions or (self._asks_inside and self._inner_tasks))
        calls = item.text.count("\nCALL")
        return QuestionBehavior(asks, asks, may_act=calls > int(asks))

    def _scope_of(self, item: Item, tree: Function) -> _Scope:
        nodes = list(ast.walk(tree))[1:]
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        calls = (node for node in nodes if isinstance(node, ast.Call))
        called = {_last_name(ast.unparse(call.func)) for call in calls}
        links = {
            chain: to.item for chain, to in item.references.items() if chain.scope != "unloaded"
        }
        reached = [*links.values(), *(member.item for member in item.members.values())]
        uncalled = [one for one in reached if _last_name(one.name) not in called]
        unnamed = [self.of_function(one) for one in uncalled if _is_function(one)]
        unnamed += [_QUESTION for one in uncalled if one in self._questions]
        return _Scope(
            variables=parameters | assigned_names(tree),
            nested={node.name: node for node in nodes if isinstance(node, Function)},
            captured={str(chain): target for chain, target in links.items()},
            unnamed=unnamed,
        )

    def _of_block(self, body: list[ast.stmt], scope: _Scope) -> QuestionBehavior:
        on_the_way = _NOTHING
        for index, statement in enumerate(body):
            first = self._of_statement(statement, scope, has_asked=False)
            if not first.may_ask and not may_leave(statement):
                on_the_way = _all_of([on_the_way, first])
                continue
            rest = [self._of_statement(one, scope, first.may_ask) for one in body[index + 1 :]]
            found = _all_of([first, *rest])._replace(is_sure_to_ask=first.is_sure_to_ask)
            if found.may_ask:
                return found
            return _all_of([on_the_way, found])
        return on_the_way

    def _of_statement(
        self, statement: ast.stmt, scope: _Scope, has_asked: bool
    ) -> QuestionBehavior:
        certain = set(always_reached(statement))
        parts = []
        to_visit: list[ast.AST] = [statement]
        for node in to_visit:
            if isinstance(node, Function):  # It counts where it is called.
                continue
            part = _NOTHING
            if isinstance(node, ast.Call):
                part = self._of_call(node.func, scope, has_asked)
            elif changes_a_shared_object(node, scope.variables):
                part = _ACT
            if node not in certain:
                part = part._replace(is_sure_to_ask=False)
            parts.append(part)
            if not part.may_ask:  # A question's arguments come before it.
                to_visit += ast.iter_child_nodes(node)
        return _all_of(parts)

    def _of_call(self, callee: ast.expr, scope: _Scope, has_asked: bool) -> QuestionBehavior:
        dotted = ast.unparse(callee)
        receiver, _, name = dotted.rpartition(".")
        if dotted in ("interrupt", *(label.name for label in self._questions)):
            return _QUESTION
        if self._inner_tasks & {dotted, receiver}:  # Such a task is judged by itself.
            return _QUESTION if self._asks_inside else _NOTHING
        if self._asks_inside and name in _RUNS_A_GRAPH and not has_asked:
            return _QUESTION  # A graph that is built here has no name to be known by.
        if dotted in scope.nested:
            others = {key: one for key, one in scope.nested.items() if key != dotted}
            return self._of_block(scope.nested[dotted].body, scope._replace(nested=others))
        helpers = self._helpers_called(dotted, scope)
        if helpers:
            return _one_of(map(self.of_function, helpers))
        if _only_reports(scope.captured.get(dotted)) or is_harmless(callee, scope.variables):
            return _NOTHING
        if scope.unnamed and not receiver and name not in self._library_names:
            return _one_of(scope.unnamed)
        return _ACT

    def _helpers_called(self, dotted: str, scope: _Scope) -> list[Item]:
        """The user's functions that a name may stand for."""
        known = scope.captured.get(dotted)
        if known is not None and _is_function(known.target):
            return [known.target]
        if known is not None and Fact.LIBRARY in known.facts:
            return []
        return [one for one in self._functions if _last_name(one.name) == _last_name(dotted)]


def _is_function(item: Item) -> bool:
    return item.form in (Form.FUNCTION, Form.BYTECODE)


def _is_inner_task(label: Item) -> bool:
    return label.text.startswith("task ") or label.text == "a subgraph"


def _only_reports(callee: Item | None) -> bool:
    """Whether it writes to a log or a tracer."""
    if callee is None:
        return False
    return bool(callee.facts & {Fact.LOGGER, Fact.REPORTER}) or callee.text.startswith("logging.")


def _last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]
