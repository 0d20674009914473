"""Whether a node's code changes its input in place.

LangGraph hands a node the very objects that its channels hold. After `state["order"]["tax"] = 20`
later nodes see the tax, although no write says so. A recorded result cannot repeat that, so such a
node is never reused.

The analysis follows the input through assignments, loops and the user's helpers. A copy, such as
`list(x)`, `x.copy()`, `x[:]` or `x + y`, is the node's own to change.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from enum import Enum

from .captured_code import CapturedFunction

_MUTATING_METHODS = frozenset(
    {"append", "appendleft", "extend", "insert", "remove", "pop", "popleft", "popitem", "clear"}
    | {"sort", "reverse", "update", "setdefault", "add", "discard"}
)
# These return an item of their receiver.
_ITEM_METHODS = frozenset({"get", "pop", "setdefault"})
# These return a new container, or a view, with the same items.
_VIEW_METHODS = frozenset({"values", "items", "copy"})
_VIEW_FUNCTIONS = frozenset({"list", "dict", "tuple", "sorted", "reversed", "enumerate", "zip"})


class _Sharing(Enum):
    """How much of a value the state holds too."""

    NOTHING = 0
    # The container is the node's own, and its items are the state's. So is the state dict itself.
    ITEMS = 1
    WHOLE = 2


def changes_its_input(functions: Sequence[CapturedFunction]) -> bool:
    """Whether a node that consists of these functions may change a value of its input."""
    helpers = {function.name.rpartition(".")[2]: function for function in functions}
    visited: set[tuple[str, str, _Sharing]] = set()
    for function in functions:
        parameters = _parameters(function)
        if function.is_entry and parameters:
            scan = _FunctionScan({parameters[0]: _Sharing.ITEMS}, helpers, visited)
            if scan.finds_a_change(function):
                return True
    return False


def changes_shared_objects(functions: Sequence[CapturedFunction]) -> bool:
    """Whether these functions may change a global or a variable of a closure, such as an outbox."""
    for function in functions:
        nodes = list(ast.walk(function.tree))
        if any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes):
            return True
        names = [node for node in nodes if isinstance(node, ast.Name)]
        own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        own.update(node.arg for node in nodes if isinstance(node, ast.arg) and node.arg != "self")
        shared = {name.id: _Sharing.WHOLE for name in names if name.id not in own}
        if _FunctionScan(shared, {}, set()).finds_a_change(function):
            return True
    return False


def _parameters(function: CapturedFunction) -> list[str]:
    arguments = function.tree.args
    named = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    return [name for name in named if name not in ("self", "cls")]


def _in_order(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes below this one, in the order of the source, a comprehension's loops first."""
    yield node
    children = ast.iter_child_nodes(node)
    for child in sorted(children, key=lambda child: not isinstance(child, ast.comprehension)):
        yield from _in_order(child)


class _FunctionScan:
    """One pass over one function, which knows what each of its names shares with the state."""

    def __init__(
        self,
        names: dict[str, _Sharing],
        helpers: dict[str, CapturedFunction],
        visited: set[tuple[str, str, _Sharing]],
    ) -> None:
        self._names = names
        self._helpers = helpers
        self._visited = visited

    def finds_a_change(self, function: CapturedFunction) -> bool:
        for statement in function.tree.body:
            for node in _in_order(statement):
                if self._is_a_change(node):
                    return True
                self._follow_binding(node)
            self._forget_rebound(statement)
        return False

    def _is_a_change(self, node: ast.AST) -> bool:
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                return self._sharing(node.value) is _Sharing.WHOLE
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self._sharing(node.value) is _Sharing.WHOLE
            case ast.AugAssign(value=ast.List() | ast.ListComp() | ast.Dict() | ast.Set()):
                # `count += 1` makes a new number, but `items += [x]` extends the list.
                return self._sharing(node.target) is _Sharing.WHOLE
            case ast.Call(func=ast.Attribute(value=receiver, attr=method)) if (
                method in _MUTATING_METHODS and self._sharing(receiver) is _Sharing.WHOLE
            ):
                return True
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                return name in self._helpers and self._helper_changes(self._helpers[name], node)
        return False

    def _helper_changes(self, helper: CapturedFunction, call: ast.Call) -> bool:
        arguments = dict(zip(_parameters(helper), call.args, strict=False))
        arguments |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        for parameter, argument in arguments.items():
            sharing = self._sharing(argument)
            visit = helper.name, parameter, sharing
            if sharing is _Sharing.NOTHING or visit in self._visited:
                continue
            self._visited.add(visit)
            scan = _FunctionScan({parameter: sharing}, self._helpers, self._visited)
            if scan.finds_a_change(helper):
                return True
        return False

    def _follow_binding(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._bind(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._bind(target, value)
            case ast.NamedExpr(target=target, value=value):
                self._bind(target, value)
            case ast.For() | ast.AsyncFor() | ast.comprehension():
                self._share(node.target, self._item_of(node.iter))

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self._share(target, self._sharing(value))
        elif isinstance(value, ast.Tuple | ast.List):
            for one_target, one_value in zip(target.elts, value.elts, strict=False):
                self._bind(one_target, one_value)
        else:
            self._share(target, self._item_of(value))

    def _share(self, target: ast.expr, sharing: _Sharing) -> None:
        """A branch may not be taken, so here a name only ever comes to share more."""
        if isinstance(target, ast.Tuple | ast.List):
            for element in target.elts:
                self._share(element, sharing)
        elif isinstance(target, ast.Name) and sharing.value > self._sharing(target).value:
            self._names[target.id] = sharing

    def _forget_rebound(self, statement: ast.stmt) -> None:
        """An assignment outside any branch replaces what the name held: `x = list(x)`."""
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._names[name] = self._sharing(value)

    def _sharing(self, node: ast.expr) -> _Sharing:
        match node:
            case ast.Name(id=name):
                return self._names.get(name, _Sharing.NOTHING)
            case ast.Subscript(value=container, slice=ast.Slice()):
                return self._view_of(container)
            case ast.Subscript(value=container) | ast.Attribute(value=container):
                return self._item_of(container)
            case ast.Call(func=ast.Attribute(value=receiver, attr=name)) if name in _ITEM_METHODS:
                return self._item_of(receiver)
            case ast.Call(func=ast.Attribute(value=receiver, attr=name)) if name in _VIEW_METHODS:
                return self._view_of(receiver)
            case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in _VIEW_FUNCTIONS:
                return self._view_of(first)
            case ast.BoolOp(values=choices):
                return self._most_shared(choices)
            case ast.IfExp(body=one, orelse=other):
                return self._most_shared([one, other])
        return _Sharing.NOTHING

    def _most_shared(self, choices: Sequence[ast.expr]) -> _Sharing:
        return _Sharing(max(self._sharing(choice).value for choice in choices))

    def _item_of(self, container: ast.expr) -> _Sharing:
        if self._sharing(container) is _Sharing.NOTHING:
            return _Sharing.NOTHING
        return _Sharing.WHOLE

    def _view_of(self, container: ast.expr) -> _Sharing:
        if self._sharing(container) is _Sharing.NOTHING:
            return _Sharing.NOTHING
        return _Sharing.ITEMS
