"""The code of one capture, with the rules applied to each function when it is first needed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cached_property

from ..capture.code.references import ANY_ATTRIBUTE, FORMATS
from ..capture.code.syntax import parameters_of
from ..capture.ignore import is_ignored
from ..capture.schema import Capture, Fact, Form, Item, reachable
from ..capture.secrets import words
from .code.binding import Binder, parse
from .code.effects import only_computes
from .code.function import Function
from .code.rewriting import Rewriter, Rule, handled_by
from .code.trees import Link, Outer, item_of, last_name, nodes_in
from .rules import RULES

# What harmless-looking code can raise. A caller that catches one by name may count on it.
_EVERYDAY_ERRORS = words(
    """ArithmeticError AttributeError IndexError KeyError LookupError TypeError ValueError
    ZeroDivisionError"""
)
_LOGGER_ASSIGNMENT = re.compile(r"\.(\w+) = [\w.]*(?:getLogger|get_logger)\(")
_COMPUTES_NAMES = words("attrgetter getattr getmembers methodcaller vars")
_FORMATTERS = words("ascii dumps format format_map pformat render repr str substitute")


class Program:
    """Gives the functions of a capture as the rules leave them.

    Args:
        ignore: The user's patterns for what does not count.
        unloaded: The modules that count by their source.
        writes_literals: Whether a name for a number or a text is replaced by that literal.
    """

    def __init__(
        self,
        capture: Capture,
        ignore: tuple[str, ...] = (),
        unloaded: Set[str] = frozenset(),
        writes_literals: bool = False,
        rules: Iterable[Rule] = RULES,
    ) -> None:
        self._rewriter = Rewriter(rules)
        self.items = capture.items()
        self._ignore, self._unloaded, self._writes_literals = ignore, unloaded, writes_literals
        self._functions: dict[Item, Function | None] = {}

    def is_ignored(self, item: Item) -> bool:
        """Whether the user has it left out. Code and tools go by their exact names."""
        if item.form is Form.IGNORED:
            return True
        if not self._ignore or not item.name:
            return False
        is_code = item.form in (Form.FUNCTION, Form.BYTECODE)
        if is_code or not item.facts.isdisjoint({Fact.CLASS, Fact.TOOL}):
            return item.name in self._ignore
        is_library_code = item.form is Form.LABEL and Fact.LIBRARY in item.facts
        return not (is_library_code and not item.members) and is_ignored(item.name, self._ignore)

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
        try:
            function = self.bound(item, self._handled.get(item, frozenset()))
            if function is not None:
                self._rewriter.rewrite(function)
                function.is_pure = only_computes(function)
        except RecursionError:
            return None
        return function

    def bound(self, item: Item, handled: frozenset[str] = frozenset()) -> Function | None:
        """The item's code as it is written, with its names bound."""
        if item.form not in (Form.FUNCTION, Form.STATEMENT):
            return None
        try:
            tree = parse(item)
            Binder(item, self.is_ignored, self._unloaded, self._writes_literals).bind(tree)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None  # As for syntax that only a later Python knows.
        return Function(item, tree, self, handled)

    def callee(self, item: Item) -> Function | None:
        """The rewritten function that runs when the item is called, if that is known."""
        seen = set()
        while item not in seen and not self.is_ignored(item):
            seen.add(item)
            function = self._functions.get(item)
            link = forwarded_by(function) if function else None
            if link is None:
                return function
            item = link.item.target
        return None

    def defines(self, name: str) -> bool:
        """Whether the user's code has a function or a method of this name."""
        return name in self._methods

    def has_only_empty(self, name: str) -> bool:
        """Whether the user's code has methods of this name, and the rules have emptied them all."""
        methods = [item for item in self.items if item.is_code and item.name.endswith(f".{name}")]
        functions = list(map(self.function, methods))
        return bool(functions) and all(one and not one.tree.body for one in functions)

    def holds_logger(self, attribute: str) -> bool:
        """Whether the user's code assigns a logger to an attribute of this name."""
        return attribute in self._logger_attributes

    @cached_property
    def _methods(self) -> frozenset[str]:
        code = [item for item in self.items if item.form in (Form.FUNCTION, Form.BYTECODE)]
        names = {item.name.rpartition(".")[2] for item in code if "." in item.name}
        inner = (re.findall(r"(?m)^ {8,}(?:async )?def (\w+)\(", item.text) for item in code)
        return frozenset(names.union(*inner))

    @cached_property
    def _logger_attributes(self) -> frozenset[str]:
        texts = (item.text for item in self.items if item.is_code)
        return frozenset(name for text in texts for name in _LOGGER_ASSIGNMENT.findall(text))

    @cached_property
    def _handled(self) -> dict[Item, frozenset[str]]:
        """The everyday errors that are caught by name around the calls of each function."""
        found: dict[Item, frozenset[str]] = defaultdict(frozenset)
        for item in self.items:
            if not item.is_code or not any(name in item.text for name in _EVERYDAY_ERRORS):
                continue
            function = self.bound(item)
            for node in function.variables.nodes if function else ():
                errors = handled_by(node) & _EVERYDAY_ERRORS
                for callee in filter(None, map(item_of, nodes_in(*node.body) if errors else ())):
                    for inner in reachable(callee):
                        found[inner] |= errors
        return found

    def _callees_first(self, first: Item) -> list[Item]:
        def callees(item: Item) -> Iterator[Item]:
            targets = (reference.item.target for reference in item.references.values())
            return (one for one in targets if one.form is Form.FUNCTION)

        order, seen, stack = [], {first}, [(first, callees(first))]
        while stack:
            item, waiting = stack[-1]
            callee = next(waiting, None)
            if callee is None:
                order.append(item)
                stack.pop()
            elif callee not in seen and callee not in self._functions:
                seen.add(callee)
                stack.append((callee, callees(callee)))
        return order


def _only_call(function: Function) -> tuple[ast.expr, list[str]] | None:
    """The callee and the arguments, if the function only returns the result of one call."""
    match function.tree.body, function.tree:
        case [ast.Return(ast.Call() as call)], ast.FunctionDef():
            pass
        case [ast.Return(ast.Await(ast.Call() as call))], _:
            pass
        case _:
            return None
    passed = []
    for index, one in enumerate([*call.args, *call.keywords]):
        match one:
            case ast.Name(name) | ast.keyword(str(), ast.Name(name)):
                is_in_place = getattr(one, "arg", f"#{index}") == f"#{index}"
                passed.append(name if is_in_place else "?")
            case ast.Starred(ast.Name(name)):
                passed.append(f"*{name}")
            case ast.keyword(None, ast.Name(name)):
                passed.append(f"**{name}")
            case _:
                passed.append("?")
    return call.func, passed


def forwarded_by(function: Function) -> Link | None:
    """`f` in `def wrapper(*args): return f(*args)`, all that a logging decorator leaves."""
    callee, passed = _only_call(function) or (None, [])
    signature = function.tree.args
    if not isinstance(callee, Outer) or callee.link is None or callee.defaults:
        return None
    if signature.defaults or signature.kwonlyargs or function.item.members:
        return None
    expected = [one.arg for one in signature.posonlyargs + signature.args]
    expected += [f"*{signature.vararg.arg}"] if signature.vararg else []
    expected += [f"**{signature.kwarg.arg}"] if signature.kwarg else []
    is_wrapper = function.item.form is Form.FUNCTION and callee.link.item.target.is_code
    return callee.link if is_wrapper and passed == expected and expected else None


def only_passes_on(function: Function) -> bool:
    """Whether a middleware's hook only returns `handler(request)`."""
    callee, passed = _only_call(function) or (None, [])
    names = [parameter.arg for parameter in parameters_of(function.tree)]
    return isinstance(callee, ast.Name) and [*passed, callee.id] == names[-2:]


def words_in(function: Function) -> set[str]:
    """What the code may pick from an object that it is given, with the scanner's marks."""
    found: set[str] = set()
    for node in nodes_in(function.tree):
        match node:
            case ast.Constant(str(word)) | ast.Attribute(_, word):
                found.add(word)
            case Outer():
                found.update(node.words)
            case ast.FormattedValue() | ast.BinOp(_, ast.Mod()):
                found.add(FORMATS)
            case ast.MatchClass():
                found.update(node.kwd_attrs)
            case ast.Call(callee) if last_name(callee) in _FORMATTERS:
                found.add(FORMATS)
            case ast.Call(callee, arguments) if last_name(callee) in _COMPUTES_NAMES:
                is_literal = len(arguments) > 1 and isinstance(arguments[1], ast.Constant)
                if not is_literal or last_name(callee) != "getattr":
                    found.add(ANY_ATTRIBUTE)
    return found
