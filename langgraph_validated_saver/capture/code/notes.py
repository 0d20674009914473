"""Collect what a function refers to and what it changes, while its shape is written."""

from __future__ import annotations

import ast
from typing import Any

from .references import Chain, Reference, Role, Step, Write, ambient_chain
from .scopes import Scope, is_chain, split

# The function that a value is handed to, with a position or a keyword.
Passed = tuple[Chain, int | str] | None


class Notes:
    def __init__(
        self, function: Any, free: frozenset[str], class_name: str, nodes: list[Any]
    ) -> None:
        self.scope = self.top = Scope(function, None, free, ast.NamedExpr in map(type, nodes))
        self.private_prefix = "_" + class_name.lstrip("_") if class_name else ""
        self.has_private_names = bool(class_name) and "__" in {
            node.attr[:2] for node in nodes if type(node) is ast.Attribute
        }
        self.references: dict[tuple[Chain, bool], Reference] = {}
        self.ambient: dict[Chain, Reference] = {}
        self.writes: list[Write] = []
        self.returns: list[Chain] = []

    def note_effects(self, node: ast.AST) -> None:
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self.changes(node.value, "mutate")
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.changes(node.target, "mutate")
            self.note(self.scope.chain(node.target), False, Role.READ)
        elif isinstance(node, ast.AugAssign) and is_chain(node.target):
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

    def note(self, chain: Chain, is_slot: bool, role: int, passed: Passed = None) -> Reference:
        if chain.steps and (ambient := ambient_chain(chain)) is not None and role:
            self.ambient.setdefault(ambient, Reference(ambient, False)).role |= (
                Role.READ if role == Role.INDEX else role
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
