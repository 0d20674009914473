"""The code of one capture, with the rules applied to each function when it is first needed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from ..capture.ignore import is_ignored
from ..capture.schema import Capture, Fact, Form, Item, reachable
from ..capture.secrets import words
from .code.binding import Binder, parse
from .code.effects import only_computes, passes_iterator
from .code.function import Function
from .code.rewriting import Rewriter, Rule, handled_by
from .code.trees import Outer, item_of, nodes_of
from .code.wrappers import forwarded_by, wrapped_by
from .rules import RULES

# What harmless-looking code can raise. A caller that catches one by name may count on it.
_EVERYDAY_ERRORS = words(
    """ArithmeticError AttributeError IndexError KeyError LookupError TypeError ValueError
    ZeroDivisionError"""
)
_LOGGER_ASSIGNMENT = re.compile(r"\.(\w+) = [\w.]*(?:getLogger|get_logger)\(")
# A method of a class that is defined inside a function.
_INNER_METHOD = re.compile(r"(?m)^ {8,}(?:async )?def (\w+)\(")


class Terms(NamedTuple):
    """The terms on which a capture is read. Both sides of a comparison have the same."""

    # The user's patterns for what does not count.
    ignore: tuple[str, ...] = ()
    # The tools that were called. None is all of them.
    tools: frozenset[str] | None = None
    # The modules that count by their source, because one side had not imported them.
    unloaded: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = RULES

    def ignores(self, item: Item) -> bool:
        """Whether the user has an item left out. Code and tools go by their exact names."""
        if item.form is Form.IGNORED:
            return True
        if not (self.ignore and item.name):
            return False
        if item.form in (Form.FUNCTION, Form.BYTECODE) or item.facts & {Fact.CLASS, Fact.TOOL}:
            return item.name in self.ignore
        if is_library_code(item):
            return False
        return is_ignored(item.name, self.ignore)


def is_library_code(item: Item) -> bool:
    """Whether it only names a library's function, class or module."""
    return item.form is Form.LABEL and Fact.LIBRARY in item.facts and not item.members


class Codebase:
    """Gives the functions of a capture as the rules leave them.

    Args:
        writes_literals: Whether a name for a number or a text is replaced by that literal.
    """

    def __init__(self, capture: Capture, terms: Terms, writes_literals: bool = False) -> None:
        self.items = capture.items()
        self._terms, self._writes_literals = terms, writes_literals
        self._rewriter = Rewriter(terms.rules)
        self._functions: dict[Item, Function | None] = {}

    def function(self, item: Item) -> Function | None:
        """The item's code after the rules. It is None if there is no source that can be read."""
        if item not in self._functions:
            # A rule may ask about a callee, so those come first. A cycle leaves one unknown.
            for waiting in self._callees_first(item):
                self._functions[waiting] = None
                self._functions[waiting] = self.rewritten(waiting)
        return self._functions[item]

    def rewritten(self, item: Item) -> Function | None:
        """Apply the rules to an item, which need not be one of the capture's."""
        function = self.as_written(item, self._handled.get(item, frozenset()))
        if function is None:
            return None
        try:
            self._rewriter.rewrite(function)
            function.is_pure = only_computes(function.tree.body, function)
        except RecursionError:
            return None
        return function

    def as_written(self, item: Item, handled: frozenset[str] = frozenset()) -> Function | None:
        """The item's code before the rules, with its names bound."""
        if item.form not in (Form.FUNCTION, Form.STATEMENT):
            return None
        try:
            tree = parse(item)
            terms = self._terms
            Binder(tree, item, terms.ignores, terms.unloaded, self._writes_literals).bind()
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None  # As for syntax that only a later Python knows.
        return Function(item, tree, self, handled)

    # What the rules ask

    def callee(self, item: Item) -> Function | None:
        """The rewritten function that runs when the item is called, if that is known."""
        return self._innermost(item, forwarded_by)

    def receiver(self, item: Item) -> Function | None:
        """The rewritten function that makes use of the arguments, if that is known."""
        return self._innermost(item, lambda one: forwarded_by(one) or wrapped_by(one))

    def _innermost(self, item: Item, inside: Callable[[Function], Item | None]) -> Function | None:
        seen = set()
        while item.target.form is Form.FUNCTION and item not in seen:
            seen.add(item)
            function = self._functions.get(item.target)
            if function is None or self._terms.ignores(item.target):
                return None
            inner = inside(function)
            if inner is None:
                return function
            item = inner
        return None

    def defines(self, name: str) -> bool:
        """Whether the user's code has a method of this name."""
        return name in self._methods

    def has_only_empty(self, name: str) -> bool:
        """Whether the user's code has methods of this name, and the rules have emptied them all."""
        methods = [self.function(item) for item in self._code if item.name.endswith(f".{name}")]
        return {one is not None and not one.tree.body for one in methods} == {True}

    def holds_logger(self, attribute: str) -> bool:
        """Whether the user's code assigns a logger to an attribute of this name."""
        return attribute in self._logger_attributes

    def is_given_iterators(self, item: Item) -> bool:
        """Whether the user's code passes this function something that can be read only once."""
        return item in self._given_iterators

    @cached_property
    def reads_stdout(self) -> bool:
        """Whether what is printed may become a result."""
        return any("redirect_std" in item.text for item in self._code)

    @cached_property
    def _given_iterators(self) -> set[Item]:
        found = set()
        for function in filter(None, map(self.as_written, self._code)):
            calls = nodes_of(ast.Call, function.tree)
            found |= {item_of(one.func).target for one in calls if passes_iterator(one, function)}
        return found

    @cached_property
    def _code(self) -> list[Item]:
        return [item for item in self.items if item.is_code]

    @cached_property
    def _methods(self) -> frozenset[str]:
        functions = [item for item in self._code if item.form is not Form.STATEMENT]
        names = {item.name.rpartition(".")[2] for item in functions if "." in item.name}
        return frozenset(names.union(*(_INNER_METHOD.findall(item.text) for item in functions)))

    @cached_property
    def _logger_attributes(self) -> frozenset[str]:
        return frozenset(
            name for one in self._code for name in _LOGGER_ASSIGNMENT.findall(one.text)
        )

    @cached_property
    def _handled(self) -> dict[Item, frozenset[str]]:
        """The everyday errors that are caught by name around the calls of each function."""
        found: dict[Item, frozenset[str]] = defaultdict(frozenset)
        catching = [one for one in self._code if any(e in one.text for e in _EVERYDAY_ERRORS)]
        for function in filter(None, map(self.as_written, catching)):
            for statement in function.variables.nodes:
                errors = handled_by(statement) & _EVERYDAY_ERRORS
                if not errors:
                    continue
                for named in nodes_of(Outer, *statement.body):
                    for inner in reachable(item_of(named)):
                        found[inner] |= errors
        return found

    def _callees_first(self, first: Item) -> list[Item]:
        """The item and the unread functions that it names, with no recursion however deep."""

        def callees(item: Item) -> Iterator[Item]:
            targets = (reference.item.target for reference in item.references.values())
            functions = (one for one in targets if one.form is Form.FUNCTION)
            return (one for one in functions if one not in self._functions)

        order, seen, stack = [], {first}, [(first, callees(first))]
        while stack:
            item, waiting = stack[-1]
            callee = next(waiting, None)
            if callee is None:
                order.append(item)
                stack.pop()
            elif callee not in seen:
                seen.add(callee)
                stack.append((callee, callees(callee)))
        return order
