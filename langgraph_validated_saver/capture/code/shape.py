"""Write a cleaned function in a form free of names, and collect what it refers to.

Variables are numbered. Each chain that starts outside the function leaves a numbered hole, so
`clean(x)` and `helpers.tidy(x)` have one shape, and only what fills the hole tells them apart.
"""

from __future__ import annotations

import ast
from typing import Any

from .notes import Notes, Passed
from .references import (
    MORE,
    MUTATING_FUNCTIONS,
    MUTATORS,
    Chain,
    Given,
    Reference,
    Role,
    Step,
    quoted,
    spelt,
)
from .scopes import Scope, is_chain, split
from .source import FUNCTIONS
from .syntax import (
    COMPREHENSIONS,
    defaults_of,
    imports_of,
    last_name,
    parameters_of,
    text_of,
)
from .usage import ARGUMENT_ROLES, RUNS_A_TOOL, deeds_of, given, role_of_argument

_UNWRITTEN = frozenset({"ctx", "kind", "type_comment", "type_params", "simple"})
_SPECIAL = frozenset(
    {*FUNCTIONS, ast.Call, ast.Subscript, ast.BoolOp, ast.Compare, ast.Await, ast.JoinedStr}
    | {ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal}
)


def _is_ainvoke(node: ast.expr) -> bool:
    return type(node) is ast.Call and getattr(node.func, "attr", "") == "ainvoke"


class Writer(Notes):
    def __init__(
        self, function: Any, free: frozenset[str], class_name: str, nodes: list[Any]
    ) -> None:
        super().__init__(function, free, class_name, nodes)
        self.out: list[str | Chain] = []
        self.numbers: dict[Any, int] = {}
        self.words: set[str] = set()
        self.introspects = False
        self.offered = {
            last_name(argument)
            for node in nodes
            if type(node) is ast.Call and ARGUMENT_ROLES.get(last_name(node.func)) == Role.OFFER
            for argument in node.args
        }
        names = nodes if self.offered else []
        read = [n.id for n in names if type(n) is ast.Name and type(n.ctx) is ast.Load]
        self.offered_only = {name for name in self.offered if read.count(name) == 1}

    def variable(self, name: str) -> None:
        owner = self.scope.owner(name)
        named = owner is None or self.introspects or isinstance(owner.node, ast.ClassDef)
        self.out.append(
            name if named else f"v{self.numbers.setdefault((owner, name), len(self.numbers))}"
        )

    def function(self, node: Any, *, outermost: bool = False) -> None:
        taken = node.args
        self.out.append("async" if type(node) is ast.AsyncFunctionDef and not outermost else "def")
        # Making a parameter keyword-only changes no call that still works, unless there is `*args`.
        before_rest = len(taken.args + taken.posonlyargs) if taken.vararg else None
        self.out.append(f"{before_rest},{bool(taken.kwarg)}")
        if not outermost:
            self.write(getattr(node, "decorator_list", []))
            for default in defaults_of(node).values():
                self.write(default)
            self.write([parameter.annotation for parameter in parameters_of(node)])
            if hasattr(node, "name"):
                self.variable(node.name)
                if any(parameter.annotation for parameter in parameters_of(node)):
                    self.out += [node.name, *(p.arg for p in parameters_of(node))]
            self.scope = Scope(node, self.scope, self.scope.free)
        for name in self.scope.parameters:
            self.variable(name)
        self.write(node.body)
        self.scope = self.scope.parent or self.scope

    def write(self, node: Any, role: int = Role.READ, passed: Passed = None) -> None:
        cls = type(node)
        if cls is ast.Name or cls is ast.Attribute:
            self.chain(node, role, passed)
        elif cls is ast.Constant:
            self.out.append(quoted(node.value))
            if type(node.value) is str and len(node.value) < 80:
                self.words.add(node.value)
        elif cls is list:
            self.out.append("[")
            for item in node:
                self.write(item, role)
            self.out.append("]")
        elif not isinstance(node, ast.AST):
            self.out.append(quoted(node))
        elif not node._fields:
            self.out.append(cls.__name__)
        elif cls not in _SPECIAL:
            self.other(node, role)
        else:
            self.special(node, role, passed)

    def special(self, node: Any, role: int, passed: Passed) -> None:
        cls = type(node)
        if is_chain(node):
            self.chain(node, role, passed)
        elif cls is ast.Call:
            self.out += ["unawaited"] if _is_ainvoke(node) else []
            self.call(node)
        elif cls in FUNCTIONS:
            self.function(node)
        elif cls is ast.Await and _is_ainvoke(node.value):
            self.call(node.value)
        elif cls is ast.JoinedStr and any(map(text_of, node.values)):
            self.text(node.values)
        elif cls in (ast.Import, ast.ImportFrom):
            self.imports(node)
        elif cls in (ast.Subscript, ast.Compare) and self.entry(node):
            return
        elif cls not in (ast.Global, ast.Nonlocal):
            self.other(node, role)

    def text(self, pieces: list[Any]) -> None:
        """An f-string, written as the sum of its pieces would be."""
        self.out += ["(BinOp", "left"] * (len(pieces) - 1)
        for index, piece in enumerate(pieces):
            self.out += ["op", "Add", "right"] if index else []
            is_bare = type(piece) is ast.FormattedValue and piece.conversion == -1
            if is_bare and not piece.format_spec and type(piece.value) is not ast.BinOp:
                self.write(piece.value, self.role_in(piece, "value", Role.READ))
            else:
                self.write(piece)
            self.out += [")"] if index else []

    def entry(self, node: ast.Subscript | ast.Compare) -> bool:
        """`table[key]` and `"key" in state` need only one entry. False for anything else."""
        if isinstance(node, ast.Subscript):
            if not isinstance(node.ctx, ast.Load) or not is_chain(node.value):
                return False
            self.out.append("(Entry")
            self.chain(node.value, Role.INDEX, None).keys.append(given(node.slice, self.scope))
            self.write(node.slice)
            return True
        key, holder = text_of(node.left), node.comparators[0]
        tests = len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn)
        if not tests or key in (None, "configurable") or not isinstance(holder, ast.Name):
            return False
        if self.scope.chain(holder) != Chain("param", holder.id):
            return False
        self.out.append(f"({type(node.ops[0]).__name__}")
        self.chain(ast.Subscript(holder, node.left, ast.Load()), Role.READ, None)
        return True

    def other(self, node: ast.AST, role: int) -> None:
        outer = self.scope
        if type(node) is ast.ClassDef:
            self.variable(node.name)
        if type(node) is ast.ClassDef or type(node) in COMPREHENSIONS:
            self.scope = Scope(node, outer, outer.free)
        if type(node) in (ast.Subscript, ast.AugAssign, ast.Return):
            self.note_effects(node)
        self.out.append(f"({type(node).__name__}")
        for field in node._fields:
            value = getattr(node, field, None)
            if field in _UNWRITTEN or value is None or value == []:
                continue
            self.out.append(field)
            if field in ("name", "rest") and not isinstance(node, ast.ClassDef):
                self.variable(value)
            else:
                self.write(value, self.role_in(node, field, role))
        self.out.append(")")
        self.scope = outer

    def role_in(self, node: ast.AST, field: str, role: int) -> int:
        if (
            type(node) in (ast.List, ast.Tuple, ast.Starred, ast.BinOp, ast.IfExp)
            and field != "test"
        ):
            return role if role != Role.READ and role & (Role.OFFER | Role.CALL) else Role.READ
        if type(node) is ast.Assign and field == "value":
            target = node.targets[0]
            if len(node.targets) == 1 and isinstance(target, ast.Name):
                if target.id in self.scope.bindings and self.scope.alias_of(target.id):
                    return Role.NONE  # Its uses count instead.
                if target.id in self.offered:
                    return Role.OFFER if target.id in self.offered_only else Role.OFFER | Role.READ
        if field == "iter":
            return Role.READ | Role.ITERATE
        if type(node) is ast.FormattedValue:
            return Role.READ | Role.SPREAD | Role.ITERATE
        return Role.CALL if field in ("type", "exc", "cls") else Role.READ

    def imports(self, node: ast.Import | ast.ImportFrom) -> None:
        for name, module, path in imports_of(node):
            if not self.scope.is_import(name):
                self.variable(name)
                chain = Chain("import", module, tuple(Step("attr", key) for key in path))
                self.out += ["import", chain]
                self.note(chain, True, Role.READ)

    def call(self, node: ast.Call) -> None:
        name = last_name(node.func)
        self.out.append("(Call")
        callee = None
        if isinstance(node.func, ast.Name) or split(node.func)[1]:
            callee = self.chain(node.func, Role.CALL, None)
            callee.calls.append(self.arguments(node))
        else:
            self.write(node.func)
        if name in MUTATING_FUNCTIONS and node.args:
            self.changes(node.args[0], "setattr" if name.endswith("attr") else "mutate")
        self.words.update(deeds_of(node, self.scope))
        starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        arguments: list[tuple[int | str | None, Any, ast.expr]] = [
            *((index, index, argument) for index, argument in enumerate(node.args)),
            *((k.arg, getattr(k, "position", k.arg), k.value) for k in node.keywords),
        ]
        for position, label, argument in arguments:
            self.out.append(f"{label}=")
            role = role_of_argument(node, name, position)
            is_plain = role == Role.READ and not (starred and type(position) is int)
            passed = (
                (callee.chain, position) if callee and is_plain and position is not None else None
            )
            self.write(argument, role, passed)
        self.out.append(")")

    def arguments(self, call: ast.Call) -> dict[int | str, Given]:
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            return {MORE: None}
        named = [(keyword.arg or MORE, keyword.value) for keyword in call.keywords]
        pairs: list[tuple[int | str, ast.expr]] = [*enumerate(call.args), *named]
        return {position: given(value, self.scope) for position, value in pairs}

    def chain(self, node: ast.expr, role: int, passed: Passed) -> Reference:
        root, steps, defaults = split(node)
        chain = self.mangled(self.scope.chain(root).then(*steps))
        name = root.id if isinstance(root, ast.Name) else ""
        owner = self.scope.owner(name) if name else None
        is_self = owner is self.top and name in ("self", "cls") and chain.scope == "param"
        outside = bool(name) and (owner is None or owner.is_import(name) or is_self)
        is_slot = outside or (chain.scope == "super" and not name)
        if is_slot:
            self.out.append(chain)
        else:
            self.variable(name) if name else self.write(root)
            self.out += spelt(steps) if steps else ()
        if defaults:
            self.write(defaults)
        if type(node) is ast.Attribute and node.attr in RUNS_A_TOOL:
            self.words.update(deeds_of(node, self.scope))
        # What `self.name` reaches is looked up, so that the name of a method need not count.
        for step in steps[is_self:]:
            if type(step.key) is str:
                self.words.add(step.key)
        if type(getattr(node, "ctx", None)) in (ast.Store, ast.Del):
            role = Role.NONE
            if steps or owner is None:
                self.changes(node, "rebind")
            if not is_slot:
                return Reference(chain, False)
        elif isinstance(node, ast.Attribute) and node.attr in MUTATORS:
            self.changes(node.value, "mutate")
        if getattr(node, "secret", False) or getattr(root, "secret", False):
            role, passed = role | Role.SECRET, None
        return self.note(chain, is_slot, role, passed)
