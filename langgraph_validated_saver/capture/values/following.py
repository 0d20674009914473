"""Follow one reference, such as `settings.llm.temperature`, to the value that counts."""

from __future__ import annotations

import ast
import sys
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..._langgraph import structure
from ..code.origins import Origin, assignments
from ..code.references import Reference, Role, Step
from ..code.syntax import text_of
from ..code.taints import taints
from ..ownership import can_be_adopted, package_of
from ..parts import USE, Spot
from ..peek import MISSING, attributes_of, is_a
from ..words import word_set
from . import data
from .attributes import Instance, class_of, is_settings, take
from .chosen import describe_chosen
from .constructors import attribute_origins
from .environment import describe_environment, is_environment
from .expressions import describe_by_expression
from .frames import Frame, callee_frame, record_writes
from .unloaded import describe_statically
from .walk import Walk

_READS_THE_GRAPH = word_set(
    "get_state aget_state get_state_history aget_state_history get_graph checkpointer"
)


def describe_library_data(
    walk: Walk, module: str, name: str, value: Any, steps: tuple[Step, ...], spot: Spot
) -> bool:
    """A library's tables and texts change with its version, so only their names count."""
    if type(value) not in (str, bytes, *data.CONTAINERS) or walk.owns(module):
        return False
    if not can_be_adopted(module) and type(value) is str and len(value) < 40:
        return False  # `END` is `"__end__"`, however it is written.
    walk.add(spot, f"{package_of(module)}.{name}", kind=USE)
    walk.add_use(spot, steps)
    return True


class Route:
    """Follows one reference from its root, as far as its steps are plain."""

    def __init__(self, walk: Walk, frame: Frame | None, reference: Reference) -> None:
        self.walk, self.frame, self.reference = walk, frame, reference

    def follow(
        self, word: object, value: Any, steps: tuple[Step, ...], origins: list[Origin], spot: Spot
    ) -> None:
        walk = self.walk
        while True:
            if is_environment(value):
                return describe_environment(walk, steps, self.reference, spot)
            if walk.excludes(word, value, spot):
                walk.skip(spot)
                return walk.add_use(spot, steps)
            if type(value) is dict and self._splits(value, steps, origins, spot):
                return walk.add_use(spot, steps)
            if describe_by_expression(walk, value, origins, steps, spot):
                return walk.add_use(spot, steps)
            if is_a(value, ModuleType) and steps and not self._enters(value, steps, spot):
                return None
            found = take(walk, value, steps[0]) if steps else None
            if found is None:
                return self._arrive(value, steps, spot)
            holder, step, steps = value, steps[0], steps[1:]
            word, value = step.key, found.value
            shown = str(step._replace(kind="key") if step.kind == "get" else step)
            spot = spot.but(name=(spot.name + shown).removeprefix("."))
            is_code = type(value) in (FunctionType, MethodType, ModuleType) or is_a(value, type)
            origins = [] if is_code else _origins_in(walk, holder, step)
            if found.written:
                walk.skip(spot, data.WRITTEN)
                return walk.add_use(spot, steps)
            if value is MISSING:
                unloaded = is_a(holder, ModuleType)
                hidden = unloaded or walk.excludes(word, None, spot)
                return walk.skip(spot) if hidden else walk.add(spot, "(not set)")
            home = attributes_of(holder).get("__name__") if is_a(holder, ModuleType) else None
            if home and describe_library_data(walk, home, step.key, value, steps, spot):
                return None
            if found.computed:
                walk.value(value, spot.but(role=Role.CALL))
                return walk.add_use(spot, steps)

    def _splits(
        self, table: dict[Any, Any], steps: tuple[Step, ...], origins: list[Origin], spot: Spot
    ) -> bool:
        """Follow each entry of a dict that is used whole, if some are new in each process."""
        is_whole = not steps or steps[0].kind == "attr"
        unsteady = [o.expression for o in origins if is_whole and "volatile" in taints(o)]
        has_keys = all(isinstance(e, ast.Dict) and all(map(text_of, e.keys)) for e in unsteady)
        if not unsteady or not has_keys or self.walk.knows(id(table)):
            return False
        keys = self.walk.watch.keys(table)
        if any(type(key) is not str for key in keys):
            return False
        route = Route(self.walk, None, Reference(self.reference.chain, False, Role.READ))
        for key in keys:
            at = spot.entry(key).but(name=spot.name)
            self.walk.guarded(
                partial(route.follow, None, table, (Step("key", key),), origins, at), at
            )
        return True

    def _enters(self, module: Any, steps: tuple[Step, ...], spot: Spot) -> bool:
        """A library may load a name on first use, so what counts is the path as it is written."""
        namespace = attributes_of(module)
        name = str(namespace.get("__name__"))
        if self.walk.owns(name, namespace):
            return True
        if module is sys or steps[0].key == "__version__":
            self.walk.add(spot, name + "".join(map(str, steps)), kind=USE)
            return False
        is_standard = package_of(name) in sys.stdlib_module_names
        if not is_standard or steps[0].key not in namespace:
            describe_statically(self.walk, name, steps, spot)
        if not is_standard and ("__getattr__" in namespace or type(module) is not ModuleType):
            self.walk.add(spot, f"{package_of(name)}.{steps[0].key}", kind=USE)
            self.walk.add_use(spot, steps[1:])
            return False
        return True

    def _arrive(self, value: Any, steps: tuple[Step, ...], spot: Spot) -> None:
        walk, reference = self.walk, self.reference
        walk.add_use(spot, steps)
        role = reference.role
        if role & Role.SECRET and not callable(value):
            return walk.skip(spot)
        if type(value) is Instance and steps:
            return None
        if self.frame and describe_chosen(walk, self.frame, reference, value, steps, spot):
            return None
        if reference.keys:
            role = role & ~Role.INDEX | Role.READ
        if (
            steps
            and steps[0].key == "__subclasses__"
            and is_a(value, type)
            and walk.owns_class(value)
        ):
            _describe_subclasses(walk, value, spot)
        if steps:
            if structure.is_graph(value) and steps[0].key in _READS_THE_GRAPH:
                return None
            walk.words.update(str(step.key) for step in steps)
            walk.words.update({"get"} if steps[0].kind == "get" else ())
            is_listing = steps[0].key == "model_fields" and is_a(value, type)
            role = (
                Role.CALL
                if is_listing and is_settings(walk, value)
                else _role_after(steps[0], role)
            )
        else:
            for index, (callee, position) in enumerate(reference.passed):
                if not self._hand_over(value, callee, position, spot.child(f"to{index}")):
                    role |= Role.READ
        if role:
            walk.value(value, spot.but(role=role))
            if spot.place in walk.literals:
                walk.literals[spot.place] += "".join(f" {step}" for step in steps)

    def _hand_over(self, value: Any, callee: Any, position: int | str, spot: Spot) -> bool:
        """Count only what the user's function does with a value that is passed to it."""
        walk = self.walk
        if self.frame is None or type(value) in data.ATOMS or type(value) is FunctionType:
            return False
        if (handed := callee_frame(walk, self.frame, callee, position, value)) is None:
            return False
        frame, parameter = handed
        key = id(frame.analysis), parameter, id(value)
        if key in walk.active or spot.depth > 8:
            return False
        walk.active.add(key)
        try:
            record_writes(walk, frame, parameter)
            uses = [r for r in frame.analysis.references if r.chain[:2] == ("param", parameter)]
            for index, use in enumerate(uses):
                at = spot.child(index)
                route = Route(walk, frame, use)
                walk.guarded(partial(route.follow, None, value, use.chain.steps, [], at), at)
        finally:
            walk.active.discard(key)
        return True


def _describe_subclasses(walk: Walk, base: type, spot: Spot) -> None:
    """Plug-ins that the code finds through their base class."""
    walk.watch.equal((id(base), "subclasses"), lambda: [*map(id, type.__subclasses__(base))])
    found: list[type] = type.__subclasses__(base)
    for index, cls in enumerate(found):
        walk.watch.keep(cls)
        walk.value(cls, spot.child(f"subclass{index}", role=Role.CALL))


def _role_after(step: Step, role: int) -> int:
    """How an object is used when a method that cannot be followed is called on it."""
    if step.key in ("model_json_schema", "schema", "schema_json", "model_fields"):
        return Role.OFFER
    if step.key in ("invoke", "ainvoke", "run", "arun") or "validate" in str(step.key):
        return Role.CALL
    if step.key in ("model_dump", "model_dump_json", "dict", "json", "_asdict", "__dict__"):
        return Role.READ | Role.SPREAD
    ordered = step.key in ("items", "keys", "values")
    return Role.READ | (Role.ITERATE if ordered else Role.NONE)


def _origins_in(walk: Walk, holder: Any, step: Step) -> list[Origin]:
    if step.kind != "attr":
        return []
    if is_a(holder, ModuleType):
        namespace = attributes_of(holder)
        owned = walk.owns(str(namespace.get("__name__")), namespace)
        return assignments(step.key, namespace) if owned else []
    return attribute_origins(walk, holder if is_a(holder, type) else class_of(holder), step.key)
