"""Capture the `context` fields and `configurable` keys that a node's code names."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .code.references import Chain, Role, Step, Steps, Usage, Write, spell, usages_of
from .ignore import is_id_of_one_call
from .peek import MISSING, attributes_of, is_a
from .schema import Capture, Fact, Sight, When
from .secrets import is_secret_name, looks_random
from .values import data
from .values.attributes import take
from .values.classes import attribute_names
from .values.constructors import attribute_origins
from .values.dispatch import describe
from .values.following import Route
from .values.frames import record_write
from .values.schemas import Field, fields_of
from .values.spots import Privacy, Spot
from .values.walk import Walk, Walked

_BY_VALUE = (str, int, bool, float, type(None))


@dataclass(frozen=True, eq=False)
class Needs:
    """What one node asks of a run's context and config."""

    usages: tuple[Usage, ...]
    # Where the code hands on the whole context or config, its words stand for what it reads.
    words: frozenset[str]
    ignore: tuple[str, ...]
    # The graph's `context_schema`, and the code that asks.
    schema: Any
    read_by: tuple[Capture, ...]

    @property
    def keys(self) -> frozenset[str]:
        """Every `configurable` key that can matter."""
        chains = [one.chain for one in self.usages if one.chain.root == "configurable"]
        named = frozenset(str(chain.steps[0].key) for chain in chains if chain.steps)
        if any(not chain.steps or chain.steps[0].kind == "attr" for chain in chains):
            return named | self.words
        return named


def needs_of(walks: list[Walked], ignore: tuple[str, ...], schema: Any) -> Needs | None:
    """What the code that these walks met asks for, or None if it asks for nothing."""
    usages = usages_of(use for walked in walks for use in walked.reach.ambient)
    if not usages:
        return None
    words = frozenset(word for walked in walks for word in walked.reach.words)
    return Needs(tuple(usages), words, ignore, schema, tuple(one.capture for one in walks))


class RunValues:
    """The context and the `configurable` dict that a caller passed."""

    def __init__(self, context: Any, configurable: Mapping[str, Any] | None) -> None:
        if configurable is not None and not is_a(configurable, dict):
            configurable = dict(configurable)
        self.holders = {"context": context, "configurable": configurable}

    def key(self, wanted: frozenset[str]) -> tuple[Hashable, list[Any]]:
        """Stands for the values that nodes can see, and lists those that it knows only by id."""
        found: list[Any] = [type(self.holders["context"])]
        objects = []
        for kind, holder in self.holders.items():
            held = holder if type(holder) is dict else attributes_of(holder)
            if not held and holder is not None and type(holder) is not dict:
                held = {"": holder}
            for name, value in held.items():
                if kind == "configurable" and name and name not in wanted:
                    continue
                if _never_counts(name, value):
                    found.append((kind, name))
                elif type(value) in _BY_VALUE:
                    found.append((kind, name, type(value), value))
                else:
                    objects.append(value)
                    found.append((kind, name, id(value)))
        return tuple(found), objects

    def walk(self, needs: Needs, writes: Iterable[Write], packages: tuple[str, ...]) -> Walked:
        """Capture what one node reads of them."""
        walk = Walk(describe, ignore=needs.ignore, packages=packages)
        reader = _Reader(walk, needs, self.holders)
        for write in writes:
            steps = reader.steps_of(write.chain)
            if steps or write.how != "rebind":
                record_write(walk, self.holders[write.chain.root], steps, write)
        for usage in needs.usages:
            reader.read(usage)
        walked = walk.finish()
        return replace(walked, capture=replace(walked.capture, read_by=needs.read_by))


def _never_counts(name: object, value: object) -> bool:
    if type(name) is not str:
        return False
    if is_id_of_one_call(name):
        return True
    return type(value) is str and is_secret_name(name) and looks_random(value)


class _Reader:
    """Describes the fields that one node reads, each as a member such as "context.style"."""

    def __init__(self, walk: Walk, needs: Needs, holders: dict[str, Any]) -> None:
        self.walk, self.needs, self.holders = walk, needs, holders
        context = holders["context"]
        self.schema = needs.schema if context is None or is_a(context, dict) else type(context)
        self.fields: dict[str, Field] = {}
        if is_a(self.schema, type):
            self.fields = fields_of(self.schema) or {}

    def steps_of(self, chain: Chain) -> Steps:
        """LangGraph turns a dict into the context's schema, where its keys are attributes."""
        holder, steps = self.holders[chain.root], chain.steps
        if not steps or steps[0].kind != "attr" or not is_a(holder, dict):
            return steps
        is_key = not hasattr(dict, steps[0].key) or dict.__contains__(holder, steps[0].key)
        return (Step("key", steps[0].key), *steps[1:]) if is_key else steps

    def read(self, usage: Usage) -> None:
        """Describe what one usage can reach."""
        kind, steps = usage.chain.root, self.steps_of(usage.chain)
        holder = self.holders[kind]
        defaults = self.fields if kind == "context" else {}
        if steps and (steps[0].key in defaults or take(self.walk, holder, steps[0]) is not None):
            self._describe(kind, steps, usage)
            return
        is_mapping = is_a(holder, dict)
        names = self.walk.watch.keys(holder) if is_mapping else attribute_names(self.walk, holder)
        everything = kind == "context" and bool(steps or usage.role & Role.SPREAD)
        for name in sorted({*filter(_is_public, names), *defaults}):
            if everything or name in self.needs.words:
                step = Step("key" if is_mapping else "attr", name)
                self._describe(kind, (step,), Usage(usage.chain, Role.READ))
        is_one_value = not is_mapping and (not names or data.scalar(holder) is not None)
        if kind == "context" and holder is not None and is_one_value:
            self.walk.value(holder, self._spot(kind, "context").at_least(Privacy.TEXT))

    def _spot(self, kind: str, name: str) -> Spot:
        # With no context at all, a node sees no default either. But an earlier run may have.
        when = When.SHARED if self.holders[kind] is None else When.ALWAYS
        return self.walk.root.child(f"{kind}.{name}", when=when).but(name=name, kind=kind)

    def _describe(self, kind: str, steps: Steps, usage: Usage) -> None:
        name, rest, holder = steps[0].key, steps[1:], self.holders[kind]
        if not _is_public(name) or is_id_of_one_call(name):
            return
        found = take(self.walk, holder, steps[0])
        given = MISSING if found is None else found.value
        default = _default_of(self.fields.get(name)) if kind == "context" else MISSING
        if given is MISSING and default is MISSING:
            return
        field = self._spot(kind, name)
        holds_default = given is default or data.is_same_atom(given, default)
        if given is MISSING:
            field.item.facts |= {Fact.DEFAULT}
            field.item.sight = Sight.CONTEXT_DEFAULTS
        elif holds_default and not is_a(holder, dict):
            field.item.facts |= {Fact.DEFAULT, Fact.PASSED}
        elif not holds_default:
            field = field.at_least(Privacy.TEXT)
        field.item.kind, field.item.name = kind, name
        origins = attribute_origins(self.walk, self.schema, name) if self.fields else []
        if given is not MISSING and not holds_default:
            origins = [one for one in origins if _is_new_each_time(self.fields.get(name))]
        spot = field.child(spell(tuple(step.plain for step in rest)) or "all")
        value = default if given is MISSING else given
        Route(self.walk, None, usage).follow(name, value, rest, origins, spot)


def _default_of(field: Field | None) -> Any:
    return MISSING if field is None else field.default


def _is_new_each_time(field: Field | None) -> bool:
    """Whether a factory may have made the value, such as a time, and not the caller."""
    return field is not None and field.factory is not MISSING


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith(("__", "checkpoint_", "langgraph_"))
