"""Follow one chain, such as `settings.llm.temperature`, to the value that counts."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..._langgraph import structure
from ..code.origins import Origin, narrow
from ..code.references import Chain, Position, Role, Step, Steps, Usage, spell, usages_of
from ..code.syntax import makes_a_logger, text_of
from ..code.taints import Taint, taints
from ..ignore import is_plumbing_name
from ..ownership import can_be_adopted, package_of
from ..peek import MISSING, attributes_of, is_a, unwrapped
from ..schema import Fact, Form, When
from ..secrets import words
from . import data
from .attributes import WRITTEN_VALUE, Instance, class_of, is_settings, take
from .chosen import describe_chosen
from .constructors import attribute_origins
from .environment import describe_environment, is_environment
from .expressions import describe_by_expression
from .frames import Frame, callee_frame, record_writes, unlogged, value_of
from .names import describe_library_name
from .provenance import one_step_on, origins_of_attribute, with_provenance
from .spots import Privacy, Spot
from .stand_ins import behind_stand_in
from .start_up import may_be_filled_later, may_be_set_later, start_up_calls
from .walk import Walk

_READS_THE_GRAPH = words(
    "get_state aget_state get_state_history aget_state_history get_graph checkpointer"
)
_FILLS_A_TEMPLATE = words("format_messages format_prompt render render_async substitute")
# These give their argument, or a copy of it, back to the user's code without reading it.
_HANDS_BACK = words("cast copy deepcopy partial replace run_in_executor submit to_thread")
_MAX_HAND_OVERS = 24


def describe_library_table(walk: Walk, module: str, name: str, value: Any, spot: Spot) -> bool:
    """A library's tables and texts change with its version, so only their names count."""
    if type(value) not in (str, bytes, *data.CONTAINERS) or walk.owns(module):
        return False
    if not can_be_adopted(module) and type(value) is str and len(value) < 40:
        return False  # `END` is `"__end__"`, however it is written.
    describe_library_name(walk, module, name, spot)
    return True


class Route:
    """Follows one chain from its root, as far as its steps are plain.

    Args:
        frame: The code that holds the chain, if any does.
        usage: What is done with the value at the chain's end.
    """

    def __init__(self, walk: Walk, frame: Frame | None, usage: Usage) -> None:
        self.walk, self.frame, self.usage = walk, frame, usage
        # The steps that have not been taken.
        self.rest: Steps = ()

    def follow(
        self, word: object, value: Any, steps: Steps, origins: Sequence[Origin], spot: Spot
    ) -> Steps:
        """Describe what the steps lead to, and return those that could not be taken.

        Args:
            word: The value's own name, if it has one.
            origins: The expressions that made the value.
        """
        self.rest = steps
        if origins:
            spot = spot.but(made_by=tuple(origins))
        self.walk.guarded(partial(self._follow, word, value, origins, spot), spot)
        return self.rest

    def _follow(self, word: object, value: Any, origins: Sequence[Origin], spot: Spot) -> None:
        """Take one step after another, until `_stops_at` or `_arrive` has described a value."""
        walk = self.walk
        if may_be_filled_later(walk, word, value):
            spot.item.facts |= {Fact.UNSET}
        while not self._stops_at(word, behind_stand_in(value), origins, spot):
            holder, step = behind_stand_in(value), self.rest[0]
            found = take(walk, holder, step)
            if found is None:
                self._arrive(word, holder, spot)
                return
            if data.is_container(holder):  # An entry of `SECRETS` is one, whatever its key.
                spot = walk.under_name(word, holder, spot)
            word, value, self.rest = step.key, found.value, self.rest[1:]
            origins = origins_of_attribute(walk, holder, step, value)
            spot = one_step_on(spot, holder, step, value, origins)
            if found.computed:
                walk.value(value, spot.but(role=Role.CALL))
                return
            if is_a(holder, ModuleType):
                namespace = attributes_of(holder)
                if describe_library_table(walk, str(namespace["__name__"]), step.key, value, spot):
                    return
                if found.written:
                    spot.made_by += start_up_calls(walk, step.key, namespace)
            if _awaits_start_up(walk, holder, step, value):
                spot.item.facts |= {Fact.UNSET}

    def _stops_at(self, word: object, value: Any, origins: Sequence[Origin], spot: Spot) -> bool:
        """Describe the value, unless a step is to be taken from it."""
        walk, steps = self.walk, self.rest
        if is_environment(value):
            self.rest = describe_environment(walk, steps, self.usage, spot)
        elif walk.ignores(value, spot):
            walk.put(spot, Form.IGNORED)
        elif value is MISSING:
            walk.absent(spot)
        elif value is WRITTEN_VALUE:
            made_by = [narrow(origin, steps) for origin in spot.made_by]
            walk.value(value, walk.under_name(word, "", spot.but(made_by=tuple(made_by))))
        elif self._is_unsteady(value, origins, self._named(word, value, spot)):
            pass
        elif not steps:
            self._arrive(word, value, spot)
        else:
            return is_a(value, ModuleType) and self._stays_outside(value, spot)
        return True

    def _is_unsteady(self, value: Any, origins: Sequence[Origin], spot: Spot) -> bool:
        """Describe the value if it, or a part of it, is new in each process."""
        if type(value) is dict and self._splits(value, origins, spot):
            return True
        return describe_by_expression(self.walk, value, origins, self.rest, spot)

    def _named(self, word: object, value: Any, spot: Spot) -> Spot:
        """The spot with what the value's name and use say about its privacy."""
        if type(value) not in data.ATOMS and not data.is_container(value):
            return spot if self.rest else self.walk.under_name(word, value, spot)
        if self.usage.is_secret:
            spot = spot.at_least(Privacy.SECRET)
        return self.walk.under_name(word, value, spot)

    def _splits(self, table: dict[Any, Any], origins: Sequence[Origin], spot: Spot) -> bool:
        """Follow each entry of a dict that is used whole, if some are new in each process."""
        if self.rest and self.rest[0].kind != "attr":
            return False
        unsteady = [one.expression for one in origins if taints(one) & Taint.VOLATILE]
        has_keys = all(isinstance(e, ast.Dict) and all(map(text_of, e.keys)) for e in unsteady)
        if not unsteady or not has_keys or self.walk.is_mutated(table):
            return False
        keys = self.walk.watch.keys(table)
        if any(type(key) is not str for key in keys):
            return False
        for key in keys:
            at = spot.entry(key).but(name=spot.name)
            follow(self.walk, table, (Step("key", key),), at, origins)
        return True

    def _stays_outside(self, module: Any, spot: Spot) -> bool:
        """A library may load a name on first use. Then what counts is the path as it is written."""
        namespace, first = attributes_of(module), self.rest[0].key
        name = str(namespace.get("__name__"))
        if self.walk.owns(name, namespace):
            return False
        if _has_steady_attribute(module, name, first):
            return False
        describe_library_name(self.walk, name, str(first), spot)
        self.rest = self.rest[1:]
        return True

    def _arrive(self, word: object, value: Any, spot: Spot) -> None:
        """Describe the value from which no further step can be taken, by what is done with it."""
        walk, usage, steps = self.walk, self.usage, self.rest
        if type(value) is Instance and steps:
            self._describe_future_attribute(value.cls, spot)
            return
        spot = with_provenance(self._named(word, value, spot), value)
        if self.frame and describe_chosen(walk, self.frame, usage, value, steps, spot):
            return
        role = usage.role
        if usage.keys:
            role = role & ~Role.INDEX | Role.READ
        if steps:
            role = self._role_before(steps[0], value, spot)
        else:
            for index, (callee, position) in enumerate(dict.fromkeys(usage.passed)):
                if not self._hand_over(value, callee, position, spot.child(f"to{index}")):
                    role |= self._role_as_argument(value, callee)
        if role:
            walk.value(value, spot.but(role=role))

    def _role_as_argument(self, value: Any, callee: Chain) -> Role:
        """A template or a library may read any field of an object, though no code here names it."""
        walk, cls = self.walk, type(value)
        name = callee.steps[-1].key if callee.steps else callee.root
        if callee.steps and name in _FILLS_A_TEMPLATE:
            return Role.READ | Role.PUBLISH
        if self.frame is None or name in _HANDS_BACK or not is_settings(walk, cls):
            return Role.READ
        if walk.owns_class(cls) and _is_in_a_library(walk, self.frame, callee):
            return Role.READ | Role.LEND
        return Role.READ

    def _describe_future_attribute(self, cls: type, spot: Spot) -> None:
        """Of an object that a node will make, only a logger can be told from its class."""
        name = str(self.rest[0].key)
        self.walk.words.add(name)
        made = [one.expression for one in attribute_origins(self.walk, cls, name)]
        if made and all(map(makes_a_logger, made)):
            self.walk.label(spot, "logger", Fact.LOGGER)
            self.rest = self.rest[1:]

    def _role_before(self, step: Step, value: Any, spot: Spot) -> Role:
        """How an object is used when a step that cannot be followed is taken from it."""
        walk = self.walk
        if structure.is_graph(value) and step.key in _READS_THE_GRAPH:
            return Role.NONE
        walk.words.add(str(step.key))
        if step.kind != "attr":
            walk.mention(["get"])
        if step.key == "__subclasses__" and is_a(value, type) and walk.owns_class(value):
            _describe_subclasses(walk, value, spot)
        if step.key == "model_fields" and is_a(value, type) and is_settings(walk, value):
            return Role.CALL
        return _role_after(step)

    def _hand_over(self, value: Any, callee: Chain, position: Position, spot: Spot) -> bool:
        """Count only what the user's function does with a value that is passed to it."""
        walk = self.walk
        if self.frame is None or type(value) in data.ATOMS or type(value) is FunctionType:
            return False
        handed = callee_frame(walk, self.frame, callee, position, value)
        if handed is None:
            return False
        frame, parameter = handed
        key = id(frame.analysis), parameter, id(value)
        if key in walk.active or spot.depth > _MAX_HAND_OVERS:
            return False
        walk.active.add(key)
        if not spot.is_start_up:
            record_writes(walk, frame, parameter)
        uses = [use for use in frame.analysis.scan.uses if use.chain.is_parameter(parameter)]
        for usage in usages_of(unlogged(walk, frame, uses)):
            steps = frame.mangled(usage.chain.steps)
            Route(walk, frame, usage).follow(None, value, steps, [], _spot_after(spot, steps))
        walk.active.discard(key)
        return True


def follow(
    walk: Walk, holder: Any, steps: Steps, spot: Spot, origins: Sequence[Origin] = ()
) -> None:
    """Describe a piece of something that code uses whole."""
    usage = Usage(Chain("local", ""), Role.READ | (spot.role & Role.SPREAD))
    Route(walk, None, usage).follow(None, holder, steps, origins, spot)


def _is_in_a_library(walk: Walk, frame: Frame, callee: Chain) -> bool:
    """Whether a call goes to a library's function or class, or to a method of its object."""
    target = value_of(walk, frame, callee)
    while target is MISSING and callee.steps:
        callee = callee._replace(steps=callee.steps[:-1])
        target = value_of(walk, frame, callee)
    if type(target) is MethodType:
        target = target.__func__
    target = unwrapped(target)
    if target is MISSING or target is None or structure.is_graph(target):
        return False
    if type(target) is FunctionType:
        return not walk.owns_function(target)
    if is_a(target, ModuleType):
        return not walk.owns(str(attributes_of(target).get("__name__")), attributes_of(target))
    return not walk.owns_class(target if is_a(target, type) else class_of(target))


def _has_steady_attribute(module: Any, name: str, attribute: object) -> bool:
    """Whether a library's module holds the same thing under this name in every process."""
    namespace = attributes_of(module)
    if module is sys or attribute == "__version__" or attribute not in namespace:
        return False
    if package_of(name) in sys.stdlib_module_names:
        return True
    return type(module) is ModuleType and "__getattr__" not in namespace


def _awaits_start_up(walk: Walk, holder: Any, step: Step, value: Any) -> bool:
    """Whether the value is empty, and code that may not have run yet would set or fill it."""
    if value is None or value is MISSING:
        return step.kind == "attr" and may_be_set_later(walk, step.key, holder)
    return may_be_filled_later(walk, step.key, value)


def _spot_after(spot: Spot, steps: Steps) -> Spot:
    """Where a helper's use of its parameter is filed. A setting counts if code still names it."""
    plain = tuple(step.plain for step in steps)
    if not plain:
        return spot.child("all")
    last = plain[-1].key
    if type(last) is str and is_plumbing_name(last):
        return spot.child(f"~{spell(plain[:-1])}").child(last, when=When.NAMED)
    return spot.child(spell(plain))


def _describe_subclasses(walk: Walk, base: type, spot: Spot) -> None:
    """Plug-ins that the code finds through their base class."""
    walk.watch.equal((id(base), "subclasses"), lambda: [*map(id, type.__subclasses__(base))])
    found: list[type] = type.__subclasses__(base)
    for index, cls in enumerate(found):
        walk.watch.keep(cls)
        walk.value(cls, spot.child(f"subclass{index}", role=Role.CALL))


def _role_after(step: Step) -> Role:
    """What a library's method of this name does with its object."""
    if step.key in ("model_json_schema", "schema", "schema_json", "model_fields"):
        return Role.OFFER
    if step.key in ("invoke", "ainvoke", "run", "arun") or "validate" in str(step.key):
        return Role.CALL
    if step.key in ("model_dump", "model_dump_json", "dict", "json", "_asdict", "__dict__"):
        return Role.READ | Role.SPREAD
    return Role.READ | Role.ITERATE if step.key in ("items", "keys", "values") else Role.READ
