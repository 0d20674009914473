"""Describe the user's functions, and follow their references to values."""

from __future__ import annotations

import ast
import builtins
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from ..._langgraph import structure
from ..code.analysis import analyse_fragment
from ..code.origins import Origin, absolute, assignments, index_of, narrow_through_calls, taints
from ..code.references import READS_FILES, Analysis, Chain, Reference, Role, Step, digest_of, sha256
from ..code.source import FUNCTIONS
from ..code.syntax import defaults_of
from ..parts import REPEAT, USE, Spot
from ..peek import MISSING, attributes_of, is_a
from ..words import word_set
from . import data
from .attributes import Instance, class_of, is_settings, take
from .chosen import describe_chosen
from .constructors import attribute_origins
from .environment import describe_environment, is_environment
from .frames import Frame, callee_frame, frame_of, is_rebound, record_writes, start_of
from .stamps import describe_dated_text
from .unloaded import describe_statically
from .walk import Walk

_ABOUT_THE_MODULE = word_set("__file__ __name__ __package__ __spec__ __path__")
_UNSEEN = word_set("__import__ eval exec globals")
_READS_THE_GRAPH = word_set(
    "get_state aget_state get_state_history aget_state_history get_graph checkpointer"
)


def describe_function(
    walk: Walk, function: FunctionType, arguments: Mapping[str, Any], spot: Spot
) -> None:
    """Queue one of the user's functions, given the arguments that are bound to it."""
    name = function.__code__.co_qualname.rpartition("<locals>.")[2]
    name = (spot.name or "lambda") if name.endswith("<lambda>") else name
    spot = spot._replace(name=name, only_offers_tools=False, role=Role.READ, depth=0)
    bound = [(key, id(class_of(v) if type(v) is Instance else v)) for key, v in arguments.items()]
    key = id(function), *bound
    if name in walk.ignore:
        walk.skip(spot)
    elif key in walk.described:
        first = walk.described[key][0]
        walk.add(spot, first, kind=REPEAT)
    else:
        walk.described[key] = spot.place, (function, arguments)
        walk.later(lambda: _describe_frame(walk, frame_of(walk, function, arguments), spot), spot)


def _describe_frame(walk: Walk, frame: Frame, spot: Spot, kind: str = "") -> None:
    analysis = frame.analysis
    record_writes(walk, frame)
    walk.words |= analysis.words
    walk.ambient += analysis.ambient
    # Holes that nothing fills are part of the code: builtins, and `self` without an object.
    unfilled: dict[int, Chain] = {}
    literals: dict[Chain, str] = {}
    kept = []
    for index, reference in enumerate(_ordered(analysis)):
        at = Spot(f"{spot.place}/{index}", "", "value", home=frame.home)
        if not _describe_reference(walk, frame, reference, at) and _fills_a_hole(reference):
            unfilled[index] = reference.chain
        if reference.is_slot and at.place in walk.literals:
            literals[reference.chain] = walk.literals[at.place]
        else:
            kept.append(index)
    names = {i: f"{chain.root}{''.join(map(str, chain.steps))}" for i, chain in unfilled.items()}
    content = " ".join([analysis.shape, *(f"{index}:{name}" for index, name in names.items())])
    walk.add(spot, content, analysis.text, kind or walk.code_kind)
    shape = digest_of(analysis.tokens, literals) if literals and analysis.tokens else analysis.shape
    folded = sha256(" ".join([shape, *(f"{kept.index(i)}:{name}" for i, name in names.items())]))
    form = "compiled" if analysis.source is None else "source"
    walk.parts[spot.place] = walk.parts[spot.place]._replace(
        compiled=analysis.bytecode and f"{form} {analysis.bytecode}",
        folded=" ".join([folded[:32], *map(str, kept)]),
    )
    if READS_FILES in analysis.words and not kind:
        walk.note(f"{spot.name} reads a file while it runs, whose contents are not compared")


def _ordered(analysis: Analysis) -> list[Reference]:
    return sorted(analysis.references, key=lambda reference: not reference.is_slot)


def _fills_a_hole(reference: Reference) -> bool:
    return reference.is_slot or reference.chain.scope == "global"


def _describe_reference(walk: Walk, frame: Frame, reference: Reference, spot: Spot) -> bool:
    """Returns False if the reference leads to nothing that could be described."""
    chain = reference.chain
    kind = "value" if chain.scope in ("global", "import") else "closure"
    spot = spot._replace(name=chain.root.lstrip("."), kind=kind)
    if is_rebound(walk, frame, chain):
        walk.skip(spot, data.WRITTEN)
        walk.add_use(spot, chain.steps)
        return True
    if chain.scope == "global" and chain.root in _ABOUT_THE_MODULE:
        return False
    value, steps = start_of(walk, frame, chain)
    if chain.scope == "import":
        module = absolute(chain.root, frame.namespace)
        describe_statically(walk, module, chain.steps, spot)
        if value is MISSING:
            walk.skip(spot)
            return True
    if value is MISSING:
        if chain.scope == "global" and chain.root in _UNSEEN:
            walk.note(f"what {chain.root}() reaches cannot be seen")
        if chain.scope == "free" and chain.root in frame.cells:
            walk.skip(spot, "has no value yet")
            return True
        if chain.scope == "global" and not hasattr(builtins, chain.root):
            walk.skip(spot, "has no value yet")
            return True
        return False
    word = chain.root if chain.scope != "import" else None
    route = Route(walk, frame, reference)
    walk.guarded(partial(route.follow, word, value, steps, _origins(frame, reference), spot), spot)
    return True


def _origins(frame: Frame, reference: Reference) -> list[Origin]:
    """The expressions that gave a variable its value."""
    analysis, (scope, name, _) = frame.analysis, reference.chain
    if scope == "global":
        return assignments(name, frame.namespace, analysis.source)
    if analysis.source is None:
        return []
    values: Sequence[ast.expr] = []
    if scope == "free" and analysis.enclosing is not None:
        values = index_of(analysis.source, analysis.enclosing).values.get(name, [])
    elif scope == "param" and isinstance(analysis.definition, FUNCTIONS):
        values = [v for key, v in defaults_of(analysis.definition).items() if key == name]
    return [Origin(value, analysis.source, frame.namespace, analysis.enclosing) for value in values]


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
            spot = spot._replace(name=(spot.name + shown).removeprefix("."))
            origins = _origins_in(walk, holder, step)
            if found.written:
                walk.skip(spot, data.WRITTEN)
                return walk.add_use(spot, steps)
            if value is MISSING:
                unloaded = is_a(holder, ModuleType)
                hidden = unloaded or walk.excludes(word, None, spot)
                return walk.skip(spot) if hidden else walk.add(spot, "(not set)")
            if found.computed:
                walk.value(value, spot._replace(role=Role.CALL))
                return walk.add_use(spot, steps)

    def _enters(self, module: Any, steps: tuple[Step, ...], spot: Spot) -> bool:
        """A library's modules load their contents lazily, so the written path is kept too."""
        namespace = attributes_of(module)
        name = str(namespace.get("__name__"))
        if self.walk.owns(name, namespace):
            return True
        if module is sys or steps[0].key == "__version__":
            self.walk.add(spot, name + "".join(map(str, steps)), kind=USE)
            return False
        if name.partition(".")[0] not in sys.stdlib_module_names or steps[0].key not in namespace:
            describe_statically(self.walk, name, steps, spot)
        return True

    def _arrive(self, value: Any, steps: tuple[Step, ...], spot: Spot) -> None:
        walk, reference = self.walk, self.reference
        walk.add_use(spot, steps)
        role = reference.role
        if Role.SECRET in role and not callable(value):
            return walk.skip(spot)
        if type(value) is Instance and steps:
            return None
        if self.frame and describe_chosen(walk, self.frame, reference, value, steps, spot):
            return None
        if Role.INDEX in role:
            role = role & ~Role.INDEX | Role.READ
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
            walk.value(value, spot._replace(role=role))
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


def _role_after(step: Step, role: Role) -> Role:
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


def describe_by_expression(
    walk: Walk, value: Any, origins: list[Origin], steps: Sequence[Step], spot: Spot
) -> bool:
    """A value that differs in every process counts by the code that makes it."""
    if not origins or type(value) is FunctionType or is_a(value, type) or structure.is_graph(value):
        return False
    origins = [part for origin in origins for part in narrow_through_calls(origin, steps)]
    found = frozenset().union(*map(taints, origins))
    text = data.as_text(value)
    is_path = "location" in found and text is not None and os.path.isabs(text)
    is_secret = "secret" in found and (type(value) in (str, bytes) or data.is_container(value))
    if not (is_path or is_secret or "volatile" in found):
        return False
    for index, origin in enumerate(origins):
        if origin.expression not in walk.active:
            local = index_of(origin.source, origin.scope).variables if origin.scope else frozenset()
            frame = Frame(
                analyse_fragment(origin.source, origin.expression, local), origin.namespace
            )
            walk.active.add(origin.expression)
            try:
                _describe_frame(walk, frame, spot.child(index) if index else spot, spot.kind)
            finally:
                walk.active.discard(origin.expression)
    if text is not None and found - {"location"} == {"volatile", "file"}:
        describe_dated_text(walk, text, spot.child("text"))
    return True
