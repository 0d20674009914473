"""What the expressions that made a value say about it: that it is fixed, or that it is private."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..code.origins import Origin, assignments, narrow
from ..code.references import Step
from ..code.taints import Taint, taints
from ..peek import attributes_of, class_attribute, has_base, is_a
from . import data
from .attributes import class_of
from .constructors import attribute_origins
from .spots import Privacy, Spot
from .walk import Walk


def is_definition(value: object) -> bool:
    """Whether it is a function, a class or a module, for which no expression need be found."""
    return type(value) in (FunctionType, MethodType, ModuleType) or is_a(value, type)


def taints_of(origins: Iterable[Origin]) -> Taint:
    """All that flows into any of these expressions."""
    found = Taint.NONE
    for origin in origins:
        found |= taints(origin)
    return found


def origins_of_attribute(walk: Walk, holder: Any, step: Step, value: Any) -> list[Origin]:
    """The expressions that set an attribute of a module, a class or an object."""
    if step.kind != "attr" or is_definition(value):
        return []
    if is_a(holder, type):
        return attribute_origins(walk, holder, step.key)
    if not is_a(holder, ModuleType):
        return attribute_origins(walk, class_of(holder), step.key)
    namespace = attributes_of(holder)
    if walk.owns(str(namespace.get("__name__")), namespace):
        return assignments(step.key, namespace)
    return []


def one_step_on(spot: Spot, holder: Any, step: Step, value: Any, origins: Sequence[Origin]) -> Spot:
    """The spot of what a step leads to. `origins` are those that set it inside the holder."""
    parts = _parts_for(step, spot.made_by)
    after = spot.but(name=f"{spot.name}{step.plain}".removeprefix("."), is_fixed=False)
    after.made_by = (*parts, *origins)
    if _is_from_settings_source(holder, step, value):
        return after.at_least(Privacy.TEXT)
    if not parts and Taint.ENVIRONMENT in taints_of(spot.made_by):
        return after.at_least(Privacy.ENVIRONMENT)
    return after


def _parts_for(step: Step, wholes: Iterable[Origin]) -> list[Origin]:
    """The parts of a holder's expressions that made one of its entries or attributes."""
    parts = []
    for whole in wholes:
        part = narrow(whole, [step])
        match part.expression:
            case ast.Tuple([]):  # The dict has no such key.
                pass
            case _ if part != whole or step.kind != "attr":
                parts.append(part)
    return parts


def _is_from_settings_source(holder: Any, step: Step, value: Any) -> bool:
    """Whether pydantic-settings has filled the field, from the environment or a `.env` file."""
    if not has_base(type(holder), "pydantic_settings", "BaseSettings"):
        return False
    field = class_attribute(type(holder), "__pydantic_fields__").get(step.key)
    return field is not None and not data.is_same_atom(value, field.default)


def with_provenance(spot: Spot, value: Any) -> Spot:
    """The spot with what the value's origins say: that it is fixed, or from the environment."""
    if not spot.made_by or is_definition(value):
        return spot
    found = taints_of(spot.made_by)
    if Taint.ENVIRONMENT in found:
        return spot.at_least(Privacy.ENVIRONMENT)
    if found & (Taint.VOLATILE | Taint.UNKNOWN):
        return spot
    if not data.is_container(value) and data.scalar(value) is None:
        return spot  # An object's attributes have origins of their own.
    return spot.but(is_fixed=all(_may_have_made(one.expression, value) for one in spot.made_by))


def _may_have_made(expression: ast.expr, value: Any) -> bool:
    """False for a placeholder, such as `None` or `{}`, that other code has since replaced."""
    match expression:
        case ast.Constant(str(literal)) if literal:  # It may have been masked in the tree.
            return type(value) is str
        case ast.Constant(literal):
            return data.is_same_atom(value, literal)
        case ast.Dict([]) | ast.List([]):
            return False
    return True
