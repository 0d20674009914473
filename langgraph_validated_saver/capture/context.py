"""Capture the `context` fields and `configurable` keys that a node's code names."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .code.references import Chain, Role, Step, Steps, Usage, Write, spell, usages_of
from .ignore import is_id_of_one_call
from .peek import MISSING, attributes_of, class_attribute, is_a
from .schema import Capture, Fact, Sight, When
from .secrets import is_secret_name, looks_random
from .values import data
from .values.attributes import take
from .values.classes import attribute_names
from .values.constructors import attribute_origins
from .values.dispatch import describe
from .values.following import Route
from .values.frames import record_write
from .values.schemas import SchemaField, fields_of
from .values.spots import Privacy, Spot
from .values.walk import Walk, Walked

_BY_VALUE = (str, int, bool, float, type(None))
_NO_FIELD = SchemaField(Any)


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
            for name, value in _held_by(holder).items():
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
        readers = {kind: _Reader(walk, needs, kind, one) for kind, one in self.holders.items()}
        for write in writes:
            readers[write.chain.root].note(write)
        for usage in needs.usages:
            readers[usage.chain.root].read(usage)
        walked = walk.finish()
        return replace(walked, capture=replace(walked.capture, read_by=needs.read_by))


def _held_by(holder: Any) -> dict[Any, Any]:
    """A context's values by name. One without attributes is its own value, under no name."""
    if holder is None:
        return {}
    if type(holder) is dict:
        return holder
    return attributes_of(holder) or {"": holder}


def _never_counts(name: object, value: object) -> bool:
    """Whether it is the id of one call, or a credential that will be masked."""
    if type(name) is not str:
        return False
    if is_id_of_one_call(name):
        return True
    return type(value) is str and is_secret_name(name) and looks_random(value)


class _Reader:
    """Describes the fields that one node reads, each as a member such as "context.style".

    Args:
        kind: "context" or "configurable".
        holder: What the caller passed as that. It is None if nothing was passed.
    """

    def __init__(self, walk: Walk, needs: Needs, kind: str, holder: Any) -> None:
        self.walk, self.needs, self.kind, self.holder = walk, needs, kind, holder
        self.is_mapping = is_a(holder, dict)
        self.schema = type(holder)
        if holder is None or self.is_mapping:  # LangGraph turns a dict into the graph's schema.
            self.schema = needs.schema
        self.fields: dict[str, SchemaField] = {}
        if kind == "context" and is_a(self.schema, type):
            self.fields = fields_of(self.schema) or {}

    def steps_of(self, chain: Chain) -> Steps:
        """The chain's steps. Where a dict was passed, the node reads its keys as attributes."""
        match chain.steps:
            case (Step("attr", name), *rest) if self.is_mapping:
                if not hasattr(dict, name) or dict.__contains__(self.holder, name):
                    return Step("key", name), *rest
        return chain.steps

    def note(self, write: Write) -> None:
        """Take in that some node changes what was passed."""
        steps = self.steps_of(write.chain)
        if steps or write.how != "rebind":
            record_write(self.walk, self.holder, steps, write)

    def read(self, usage: Usage) -> None:
        """Describe what one usage can reach."""
        steps = self.steps_of(usage.chain)
        if steps and self._has(steps[0]):
            self._describe(steps, usage)
        else:
            self._read_whole(usage)

    def _has(self, step: Step) -> bool:
        return step.key in self.fields or take(self.walk, self.holder, step) is not None

    def _read_whole(self, usage: Usage) -> None:
        """The code hands on all of it, so it may read each field that it mentions anywhere."""
        if self.is_mapping:
            names, step = self.walk.watch.keys(self.holder), partial(Step, "key")
        else:
            names, step = attribute_names(self.walk, self.holder), partial(Step, "attr")
        wanted = {*filter(_is_public, names), *self.fields}
        is_spread = bool(usage.chain.steps or usage.role & Role.SPREAD)
        if self.kind != "context" or not is_spread:
            wanted &= self.needs.words
        for name in sorted(wanted):
            self._describe((step(name),), Usage(usage.chain, Role.READ))
        if self.holder is None or self.is_mapping:
            return
        if not names or data.scalar(self.holder) is not None:  # As in `context="acme"`.
            self.walk.value(self.holder, self._spot("context").at_least(Privacy.TEXT))

    def _spot(self, name: str) -> Spot:
        # With no context at all, a node sees no default either. But an earlier run may have.
        when = When.SHARED if self.holder is None else When.ALWAYS
        spot = self.walk.root.child(f"{self.kind}.{name}", when=when)
        spot.item.kind, spot.item.name = self.kind, name
        return spot.but(name=name, kind=self.kind)

    def _describe(self, steps: Steps, usage: Usage) -> None:
        """Describe one field, or what the further steps pick from it."""
        name, rest = steps[0].key, steps[1:]
        found = take(self.walk, self.holder, steps[0])
        value = MISSING if found is None else found.value
        default = self.fields.get(name, _NO_FIELD).default
        if not _is_public(name) or is_id_of_one_call(name) or value is default is MISSING:
            return
        field = self._spot(name)
        is_default = value is MISSING or value is default or data.is_same_atom(value, default)
        if value is MISSING:
            value = default
            field.item.facts |= {Fact.DEFAULT}
            field.item.sight = Sight.CONTEXT_DEFAULTS
        elif not is_default:
            field = field.at_least(Privacy.TEXT)
        elif not self.is_mapping:
            field.item.facts |= {Fact.DEFAULT, Fact.PASSED}
        origins = []
        if is_default or self._may_be_from_factory(name):
            origins = attribute_origins(self.walk, self.schema, name)
        spot = field.child(spell(tuple(step.plain for step in rest)) or "all")
        Route(self.walk, None, usage).follow(name, value, rest, origins, spot)

    def _may_be_from_factory(self, name: str) -> bool:
        """Whether the field's `default_factory` may have made it, such as a time."""
        if self.is_mapping or self.fields.get(name, _NO_FIELD).factory is MISSING:
            return False
        given = class_attribute(self.schema, "__pydantic_fields_set__")
        return given is MISSING or name not in given.__get__(self.holder)


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith(("__", "checkpoint_", "langgraph_"))
