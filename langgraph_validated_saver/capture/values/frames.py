"""What the names in a function stand for right now, and which values its code writes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from ..code.analysis import analyse
from ..code.origins import absolute
from ..code.references import ANY, CALL, CLASS, Analysis, Chain, Step, Write
from ..ownership import import_root
from ..peek import MISSING, attributes_of, bases_of, is_a
from .attributes import Instance, bound, class_of, inherited, stores_of, take
from .constructors import mutates_argument
from .data import ATOMS, is_container, size_of
from .walk import Walk

_MAX_TARGETS = 1000


@dataclass
class Frame:
    """A function with its globals, its closure and the parameters whose values are known."""

    analysis: Analysis
    namespace: Mapping[str, Any]
    cells: dict[str, CellType] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    # The arguments that are bound to it. The others are defaults, which a caller can replace.
    bound: frozenset[str] = frozenset()

    @property
    def home(self) -> str:
        return import_root(self.namespace)


def frame_of(walk: Walk, function: FunctionType, arguments: Mapping[str, Any]) -> Frame:
    code = walk.watch.attribute(function, "__code__")
    positional = code.co_varnames[: code.co_argcount]
    defaults = walk.watch.attribute(function, "__defaults__") or ()
    known = dict(zip(reversed(positional), reversed(defaults), strict=False)) if defaults else {}
    if keyword_defaults := walk.watch.attribute(function, "__kwdefaults__"):
        known.update({name: walk.watch.item(keyword_defaults, name) for name in keyword_defaults})
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    known.update(arguments)
    return Frame(analyse(function), function.__globals__, cells, known, frozenset(arguments))


def loaded_module(walk: Walk, name: str) -> Any:
    return walk.watch.item(sys.modules, name) or MISSING


def start_of(walk: Walk, frame: Frame, chain: Chain) -> tuple[Any, tuple[Step, ...]]:
    """The value at a chain's root, or MISSING, and the steps that are left to take."""
    if chain.scope == "global":
        return walk.watch.item(frame.namespace, chain.root), chain.steps
    if chain.scope == "free" and chain.root in frame.cells:
        return walk.watch.cell(frame.cells[chain.root]), chain.steps
    if chain.scope == "param":
        return frame.arguments.get(chain.root, MISSING), chain.steps
    if chain.scope == "import":
        return loaded_module(walk, absolute(chain.root, frame.namespace)), chain.steps
    if chain.scope == "super" and chain.steps and "__class__" in frame.cells:
        return _from_super(walk, frame, chain.steps[0].key), chain.steps[1:]
    return MISSING, chain.steps


def value_of(walk: Walk, frame: Frame, chain: Chain) -> Any:
    """What a chain leads to, or MISSING where that takes running code."""
    value, steps = start_of(walk, frame, chain)
    for step in steps:
        found = take(walk, value, step)
        value = MISSING if found is None or found.computed else found.value
    return value


def _from_super(walk: Walk, frame: Frame, name: str) -> Any:
    here = walk.watch.cell(frame.cells["__class__"])
    instance = frame.arguments.get("self", frame.arguments.get("cls", here))
    instance = Instance(instance) if is_a(instance, type) else instance
    bases = bases_of(class_of(instance))
    after = bases[next((i for i, base in enumerate(bases) if base is here), -1) + 1 :]
    owner, member = inherited(walk, after, name)
    found = bound(walk, owner, name, member, instance) if owner else None
    return MISSING if found is None else found.value


def users_function(walk: Walk, value: Any) -> tuple[FunctionType, list[Any]] | None:
    """The user's plain function behind a callable, with the arguments that binding supplies."""
    given: list[Any] = []
    if type(value) is MethodType:
        value, given = value.__func__, [value.__self__]
    for _ in range(20):
        if type(value) is not FunctionType or not walk.owns_function(value):
            return None
        if (inner := forwarded_by(walk, value)) is MISSING:
            break
        value = inner
    return value, given


def callee_frame(
    walk: Walk, frame: Frame, callee: Chain, position: int | str, value: Any
) -> tuple[Frame, str] | None:
    """The frame of a user's function that is handed a value, and the parameter that gets it."""
    target = value_of(walk, frame, callee)
    if is_a(target, type) and is_container(value) and mutates_argument(walk, target, position):
        walk.watch.keep(value)
        walk.facts.add((id(value),))
    if (plain := users_function(walk, target)) is None:
        return None
    function, given = plain
    code = function.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if isinstance(position, int):
        position = next(iter(names[position + len(given) : code.co_argcount]), "")
    if position not in names or analyse(function).introspects:
        return None
    arguments = dict(zip(names, given, strict=False)) | {position: value}
    return frame_of(walk, function, arguments), position


def record_writes(walk: Walk, frame: Frame, parameter: str | None = None) -> None:
    """Note what the function assigns to or mutates, or only what it does to one parameter."""
    for write in frame.analysis.writes:
        chain = write.chain
        if chain.scope == "ambient":
            walk.ambient_writes.append(write)
        elif parameter is not None and (chain.scope, chain.root) != ("param", parameter):
            continue
        elif write.how == "rebind" and not chain.steps:
            if chain.scope == "global":
                walk.facts.add((id(frame.namespace), chain.root))
            elif chain.root in frame.cells:
                walk.facts.add((id(frame.cells[chain.root]), ""))
        elif not is_rebound(walk, frame, chain):
            record_write(walk, *start_of(walk, frame, chain), write)


def is_rebound(walk: Walk, frame: Frame, chain: Chain) -> bool:
    """Whether the graph's code assigns to the variable at the chain's root."""
    if chain.scope == "global":
        return walk.knows(id(frame.namespace), chain.root)
    return chain.scope == "free" and walk.knows(id(frame.cells.get(chain.root)), "")


def record_write(walk: Walk, value: Any, steps: tuple[Step, ...], write: Write) -> None:
    last = steps[-1] if write.how == "rebind" else None
    for target in _targets(walk, value, steps[:-1] if last else steps):
        if type(target) in ATOMS or type(target) is Instance:
            continue
        walk.watch.keep(target)
        if last is None:
            # `registry.add(x)` on the user's own class is a method, whose body tells more.
            if write.how == "setattr" or is_container(target) or not walk.owns_class(type(target)):
                walk.facts.add((id(target),))
        elif is_a(target, ModuleType):
            walk.facts.add((id(attributes_of(target)), last.key))
        elif last.kind == "attr" or is_a(target, dict) or target is os.environ:
            walk.facts.update({(id(target), last.key), (id(target), ...)})
        else:
            walk.facts.add((id(target),))


def _targets(walk: Walk, value: Any, steps: tuple[Step, ...], depth: int = 0) -> list[Any]:
    values = [value]
    for step in steps:
        values = [target for value in values for target in _after(walk, value, step, depth)][
            :_MAX_TARGETS
        ]
    return [value for value in values if value is not MISSING]


def _after(walk: Walk, value: Any, step: Step, depth: int) -> Iterator[Any]:
    if value is MISSING:
        return
    if step == ANY or (step.kind != "attr" and is_a(value, dict) and type(value) is not dict):
        if is_a(value, dict) and stores_default(value):
            walk.facts.add((id(value),))
        elif is_container(value) and size_of(value) <= _MAX_TARGETS and not walk.knows(id(value)):
            yield from walk.watch.values(value) if is_a(value, dict) else walk.watch.elements(value)
    elif step == CALL:
        yield from _results(walk, value, depth)
    elif step == CLASS:
        yield class_of(value)
    elif step == ("attr", "__dict__"):
        walk.facts.add((id(value),))
        yield from stores_of(walk, value)
    elif (found := take(walk, value, step)) is not None:
        yield from _results(walk, found.value, depth) if found.computed else [found.value]


def stores_default(mapping: Any) -> bool:
    return any(base.__name__ == "defaultdict" for base in bases_of(type(mapping)))


def _results(walk: Walk, value: Any, depth: int) -> Iterator[Any]:
    """The existing objects that a call may return, as `def cache(): return CACHE` does."""
    if depth < 3 and (plain := users_function(walk, value)) is not None:
        function, given = plain
        frame = frame_of(
            walk, function, dict(zip(function.__code__.co_varnames, given, strict=False))
        )
        for chain in frame.analysis.returns:
            if not is_rebound(walk, frame, chain):
                yield from _targets(walk, *start_of(walk, frame, chain), depth + 1)


def forwarded_by(walk: Walk, wrapper: FunctionType) -> Any:
    """The function that a wrapper calls while adding nothing but logging, or MISSING."""
    if not wrapper.__closure__ or not (name := analyse(wrapper).forwards_to):
        return MISSING
    cell = wrapper.__closure__[wrapper.__code__.co_freevars.index(name)]
    inner = walk.watch.cell(cell)
    is_plain = type(inner) in (FunctionType, MethodType) and inner is not wrapper
    return inner if is_plain and not walk.knows(id(cell), "") else MISSING
