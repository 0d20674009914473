"""Write a cleaned function in a form free of names, and collect what it refers to.

Variables are numbered. Each chain that starts outside the function leaves a numbered hole, so
`clean(x)` and `helpers.tidy(x)` have one shape, and only what fills the hole tells them apart.
"""

from __future__ import annotations

import ast
from typing import Any

from .references import (
    MUTATING_FUNCTIONS,
    MUTATORS,
    Chain,
    Given,
    Reference,
    Role,
    Step,
    Write,
    ambient_chain,
    quoted,
)
from .scopes import Scope, split
from .source import FUNCTIONS
from .syntax import (
    COMPREHENSIONS,
    defaults_of,
    imports_of,
    last_name,
    parameters_of,
    text_of,
)
from .usage import ARGUMENT_ROLES, deeds_of, given, role_of_argument

_UNWRITTEN = frozenset({"ctx", "kind", "type_comment", "type_params", "simple"})
_Passed = tuple[Chain, int | str] | None


def _is_chain(node: ast.expr) -> bool:
    return type(node) in (ast.Name, ast.Attribute) or split(node)[0] is not node


class Writer:
    def __init__(
        self, function: Any, free: frozenset[str], class_name: str, nodes: list[Any]
    ) -> None:
        self.scope = self.top = Scope(function, None, free)
        self.private_prefix = "_" + class_name.lstrip("_") if class_name else ""
        self.has_private_names = bool(class_name) and any(
            type(node) is ast.Attribute and node.attr[:2] == "__" for node in nodes
        )
        self.out: list[str | Chain] = []
        self.numbers: dict[Any, int] = {}
        self.references: dict[tuple[Chain, bool], Reference] = {}
        self.ambient: dict[Chain, Reference] = {}
        self.writes: list[Write] = []
        self.returns: list[Chain] = []
        self.words: set[str] = set()
        self.introspects = False
        self.offered = {
            last_name(argument)
            for node in nodes
            if type(node) is ast.Call and ARGUMENT_ROLES.get(last_name(node.func)) is Role.OFFER
            for argument in node.args
        }
        read = [n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is ast.Load]
        self.offered_only = {name for name in self.offered if read.count(name) == 1}

    def variable(self, name: str) -> None:
        owner = self.scope.owner(name)
        named = owner is None or self.introspects or isinstance(owner.node, ast.ClassDef)
        self.out.append(
            name if named else f"v{self.numbers.setdefault((owner, name), len(self.numbers))}"
        )

    def function(self, node: Any, *, outermost: bool = False) -> None:
        taken = node.args
        self.out.append("async" if isinstance(node, ast.AsyncFunctionDef) else "def")
        self.out.append(f"{len(taken.args + taken.posonlyargs)},{bool(taken.vararg)}")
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

    def write(self, node: Any, role: Role = Role.READ, passed: _Passed = None) -> None:
        if type(node) is ast.Name or type(node) is ast.Attribute:
            self.chain(node, role, passed)
        elif type(node) is list:
            self.out.append("[")
            for item in node:
                self.write(item, role)
            self.out.append("]")
        elif not isinstance(node, ast.AST):
            self.out.append(quoted(node))
        elif not node._fields:
            self.out.append(type(node).__name__)
        elif isinstance(node, ast.Constant):
            self.out.append(quoted(node.value))
            if type(node.value) is str and len(node.value) < 80:
                self.words.add(node.value)
        elif isinstance(node, ast.expr) and _is_chain(node):
            self.chain(node, role, passed)
        elif isinstance(node, FUNCTIONS):
            self.function(node)
        elif isinstance(node, ast.Call):
            self.call(node)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            self.imports(node)
        elif isinstance(node, (ast.Subscript, ast.Compare)) and self.entry(node):
            return
        elif not isinstance(node, (ast.Global, ast.Nonlocal)):
            self.other(node, role)

    def entry(self, node: ast.Subscript | ast.Compare) -> bool:
        """`table[key]` and `"key" in state` need only one entry. False for anything else."""
        if isinstance(node, ast.Subscript):
            if not isinstance(node.ctx, ast.Load) or not _is_chain(node.value):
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

    def other(self, node: ast.AST, role: Role) -> None:
        outer = self.scope
        if isinstance(node, ast.ClassDef):
            self.variable(node.name)
        if isinstance(node, (*COMPREHENSIONS, ast.ClassDef)):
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

    def role_in(self, node: ast.AST, field: str, role: Role) -> Role:
        if type(node) in (ast.List, ast.Tuple, ast.Starred, ast.BinOp):
            return role if role is not Role.READ and role & (Role.OFFER | Role.CALL) else Role.READ
        if isinstance(node, ast.Assign) and field == "value":
            target = node.targets[0]
            if len(node.targets) == 1 and isinstance(target, ast.Name):
                if target.id in self.scope.bindings and self.scope.alias_of(target.id):
                    return Role.NONE  # Its uses count instead.
                if target.id in self.offered:
                    return Role.OFFER if target.id in self.offered_only else Role.OFFER | Role.READ
        if field == "iter":
            return Role.READ | Role.ITERATE
        if isinstance(node, ast.FormattedValue):
            return Role.READ | Role.SPREAD | Role.ITERATE
        return Role.CALL if field in ("type", "exc", "cls") else Role.READ

    def note_effects(self, node: ast.AST) -> None:
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self.changes(node.value, "mutate")
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.changes(node.target, "mutate")
            self.note(self.scope.chain(node.target), False, Role.READ)
        elif isinstance(node, ast.AugAssign) and _is_chain(node.target):
            root, steps, _ = split(node.target)
            if (chain := self.scope.chain(root)).scope == "param":
                self.note(self.mangled(chain.then(*steps)), False, Role.READ)
        elif isinstance(node, ast.Return) and node.value and self.scope is self.top:
            self.returns += self.scope.may_be(node.value)

    def changes(self, node: ast.expr, how: str) -> None:
        for chain in self.scope.may_be(node):
            chain = ambient_chain(chain) or self.mangled(chain)
            if chain.scope != "local":
                self.writes.append(Write(chain, how))

    def mangled(self, chain: Chain) -> Chain:
        if not self.has_private_names:
            return chain

        def mangle(step: Step) -> Step:
            private = step.kind == "attr" and step.key[:2] == "__" and step.key[-2:] != "__"
            return Step("attr", self.private_prefix + step.key) if private else step

        return chain._replace(steps=tuple(map(mangle, chain.steps)))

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
            is_plain = role is Role.READ and not (starred and type(position) is int)
            passed = (
                (callee.chain, position) if callee and is_plain and position is not None else None
            )
            self.write(argument, role, passed)
        self.out.append(")")

    def arguments(self, call: ast.Call) -> dict[int | str, Given]:
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            return {}
        named = [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
        pairs: list[tuple[int | str, ast.expr]] = [*enumerate(call.args), *named]
        return {position: given(value, self.scope) for position, value in pairs}

    def chain(self, node: ast.expr, role: Role, passed: _Passed) -> Reference:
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
            self.out += map(str, steps)
        if defaults:
            self.write(defaults)
        if steps and type(node) is ast.Attribute:
            self.words.update(deeds_of(node, self.scope))
        for step in steps:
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

    def note(self, chain: Chain, is_slot: bool, role: Role, passed: _Passed = None) -> Reference:
        if chain.steps and (ambient := ambient_chain(chain)) is not None and role:
            self.ambient.setdefault(ambient, Reference(ambient, False)).role |= (
                Role.READ if role is Role.INDEX else role
            )
        if chain.scope == "local":
            return Reference(chain, False)
        if (reference := self.references.get((chain, is_slot))) is None:
            reference = self.references[chain, is_slot] = Reference(chain, is_slot)
        if passed is None:
            reference.role |= role
        elif passed not in reference.passed:
            reference.passed.append(passed)
        return reference
