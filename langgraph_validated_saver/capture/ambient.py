"""The `context` fields and `configurable` keys that a node's code names."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from .code.references import Chain, Reference, Role, Step, Write
from .ignore import is_ignored_by_default
from .parts import Spot
from .peek import MISSING, attributes_of, is_a
from .secrets import is_secret_name
from .values import data
from .values.attributes import take
from .values.classes import attribute_names
from .values.constructors import attribute_origins
from .values.dispatch import describe
from .values.following import Route
from .values.frames import record_write
from .values.schemas import fields_of
from .values.walk import Trace, Walk

# The place of a context field that was not passed, and so has its schema's default.
DEFAULTS = "defaults"


@dataclass(frozen=True, eq=False)
class Needs:
    """What one node asks of a run's context and config."""

    references: tuple[Reference, ...]
    # Where the code hands on the whole context or config, its words stand for what it reads.
    words: frozenset[str]
    ignore: tuple[str, ...]

    @property
    def keys(self) -> frozenset[str]:
        """Every `configurable` key that can matter."""
        chains = [r.chain for r in self.references if r.chain.root == "configurable"]
        if any(not chain.steps or chain.steps[0].kind == "attr" for chain in chains):
            return self.words | {str(chain.steps[0].key) for chain in chains if chain.steps}
        return frozenset(str(chain.steps[0].key) for chain in chains)


def needs_of(traces: Iterable[Trace], ignore: tuple[str, ...]) -> Needs | None:
    references: dict[Chain, Reference] = {}
    words: set[str] = set()
    for trace in traces:
        words |= trace.words
        for reference in trace.ambient:
            known = references.setdefault(reference.chain, Reference(reference.chain, False))
            known.role |= reference.role
    return Needs(tuple(references.values()), frozenset(words), ignore) if references else None


class Ambient:
    """One run's context and config."""

    def __init__(self, context: Any, configurable: Mapping[str, Any] | None, schema: Any) -> None:
        self.schema = schema if is_a(schema, type) and is_a(context, dict) else None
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
                if type(value) not in (str, int, bool, type(None), float):
                    objects.append(value)
                    found.append((kind, name, id(value)))
                elif type(value) is str and " " not in value and _never_counts(name):
                    found.append((kind, name))
                else:
                    found.append((kind, name, type(value), value))
        return tuple(found), objects

    def trace(self, needs: Needs, writes: Iterable[Write], packages: tuple[str, ...]) -> Trace:
        walk = Walk(describe, ignore=needs.ignore, packages=packages)
        for write in writes:
            steps = self._steps(write.chain)
            if steps or write.how != "rebind":
                record_write(walk, self.holders[write.chain.root], steps, write)
        for reference in needs.references:
            kind = reference.chain.root
            if (holder := self.holders[kind]) is None:
                continue
            steps = self._steps(reference.chain)
            found = take(walk, holder, steps[0]) if steps else None
            if found is not None or (steps and self._default(kind, steps[0]) is not MISSING):
                self._describe(walk, kind, steps, reference)
                continue
            everything = kind == "context" and (bool(steps) or reference.role & Role.SPREAD)
            is_mapping = is_a(holder, dict)
            names = walk.watch.keys(holder) if is_mapping else attribute_names(walk, holder)
            for name in sorted(n for n in names if _is_public(n)):
                if everything or name in needs.words:
                    step = Step("key" if is_mapping else "attr", name)
                    self._describe(
                        walk, kind, (step,), Reference(reference.chain, False, Role.READ)
                    )
            if kind == "context" and (not names or data.scalar(holder)) and not is_mapping:
                walk.value(holder, Spot("context/context", "context", kind))
        return walk.finish()

    def _steps(self, chain: Chain) -> tuple[Step, ...]:
        """LangGraph turns a dict into the context's schema, where its keys are attributes."""
        holder, steps = self.holders[chain.root], chain.steps
        if not steps or steps[0].kind != "attr" or not is_a(holder, dict):
            return steps
        is_key = not hasattr(dict, steps[0].key) or dict.__contains__(holder, steps[0].key)
        return (Step("key", steps[0].key), *steps[1:]) if is_key else steps

    def _default(self, kind: str, step: Step) -> Any:
        fields = fields_of(self.schema) if self.schema and kind == "context" else None
        return fields[step.key].default if fields and step.key in fields else MISSING

    def _describe(
        self, walk: Walk, kind: str, steps: tuple[Step, ...], reference: Reference
    ) -> None:
        first, rest = steps[0], steps[1:]
        if not _is_public(first.key):
            return
        found = take(walk, self.holders[kind], first)
        value, root = MISSING if found is None else found.value, kind
        if value is MISSING and not (found and found.written):
            value, root = self._default(kind, first), DEFAULTS
            if value is MISSING:
                return
        field = Spot(root, "", kind).attribute(str(first.key))
        if found is not None and found.written:
            return walk.skip(field, data.WRITTEN)
        spot = field.child("".join(map(str, rest)) or "all")
        route = Route(walk, None, reference)
        origins = attribute_origins(walk, self.schema or type(self.holders[kind]), str(first.key))
        walk.guarded(partial(route.follow, first.key, value, rest, origins, spot), spot)


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith(("__", "checkpoint_", "langgraph_"))


def _never_counts(name: object) -> bool:
    return type(name) is str and (is_secret_name(name) or is_ignored_by_default(name))
