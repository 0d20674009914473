"""What the names in a function stand for right now, and which values its code writes."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

from ..code.analysis import Analysis, analyse
from ..code.origins import absolute
from ..code.references import ANY, CALL, CLASS, Chain, Occurrence, Position, Step, Steps, Write
from ..ownership import import_root
from ..peek import MISSING, attributes_of, bases_of, has_base, is_a
from .attributes import Instance, bound, class_of, inherited, stores_of, take
from .constructors import mutates_argument
from .data import ATOMS, is_container, size_of
from .stand_ins import behind_stand_in
from .walk import Walk

_MAX_TARGETS = 1000
_MAX_WRAPPERS = 20


@dataclass
class Frame:
    """Code, with its globals, its closure and the parameters whose values are known."""

    analysis: Analysis
    namespace: Mapping[str, Any]
    cells: dict[str, CellType] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    # The arguments that are bound to it. The others are defaults, which a caller can replace.
    bound: frozenset[str] = frozenset()
    # Variables of the closure that stand for something else, such as a method bound to `self`.
    overrides: dict[str, Any] = field(default_factory=dict)
    # For a statement: the function or class in which it stands.
    scope: ast.AST | None = None

    @property
    def home(self) -> str:
        """The folder that holds the code's top-level package."""
        return import_root(self.namespace)

    def is_global(self, chain: Chain) -> bool:
        """Whether the chain starts at a global or a builtin."""
        return chain.scope == "outer" and chain.root not in self.cells

    def mangled(self, steps: Steps) -> Steps:
        """The steps as Python takes them: inside a class, `.__total` is `._Cart__total`."""
        prefix = self.analysis.class_name.lstrip("_")
        if not prefix:
            return steps
        return tuple(
            Step("attr", f"_{prefix}{step.key}") if _is_private(step) else step for step in steps
        )


def _is_private(step: Step) -> bool:
    return step.kind == "attr" and step.key.startswith("__") and not step.key.endswith("__")


def parameter_names(function: FunctionType) -> tuple[str, ...]:
    """The named parameters, the positional ones first."""
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def frame_of(walk: Walk, function: FunctionType, arguments: Mapping[str, Any]) -> Frame:
    """The frame of a function to which these arguments are bound."""
    code = walk.watch.attribute(function, "__code__")
    positional = code.co_varnames[: code.co_argcount]
    defaults = walk.watch.attribute(function, "__defaults__") or ()
    known = dict(zip(reversed(positional), reversed(defaults), strict=False))
    keyword_defaults = walk.watch.attribute(function, "__kwdefaults__") or {}
    for name in keyword_defaults:
        known[name] = walk.watch.item(keyword_defaults, name)
    known.update(arguments)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    return Frame(analyse(function), function.__globals__, cells, known, frozenset(arguments))


def start_of(walk: Walk, frame: Frame, chain: Chain) -> tuple[Any, Steps]:
    """The value at a chain's root, or MISSING, and the steps that are left to take."""
    scope, root, steps = chain.scope, chain.root, frame.mangled(chain.steps)
    if frame.is_global(chain):
        return walk.watch.item(frame.namespace, root), steps
    if scope == "outer":
        return frame.overrides.get(root, walk.watch.cell(frame.cells[root])), steps
    if scope == "param":
        return frame.arguments.get(root, MISSING), steps
    if scope == "import":
        module = walk.watch.item(sys.modules, absolute(root, frame.namespace))
        return MISSING if module is None else module, steps
    if scope == "super" and steps and "__class__" in frame.cells:
        return _from_super(walk, frame, steps[0].key), steps[1:]
    return MISSING, steps


def value_of(walk: Walk, frame: Frame, chain: Chain) -> Any:
    """What a chain leads to, or MISSING where that takes running code."""
    value, steps = start_of(walk, frame, chain)
    for step in steps:
        found = take(walk, value, step)
        if found is None or found.computed or found.written:
            return MISSING
        value = found.value
    return value


def _from_super(walk: Walk, frame: Frame, name: str) -> Any:
    """What `super().name` leads to, or MISSING."""
    here = walk.watch.cell(frame.cells["__class__"])
    instance = frame.arguments.get("self", frame.arguments.get("cls", here))
    if is_a(instance, type):
        instance = Instance(instance)
    bases = bases_of(class_of(instance))
    after = bases[next((i for i, base in enumerate(bases) if base is here), -1) + 1 :]
    owner, member = inherited(walk, after, name)
    found = bound(walk, owner, name, member, instance)
    return MISSING if found is None else found.value


def is_logger(value: object) -> bool:
    """Whether it is a logger of the standard library, of loguru or of structlog."""
    cls = type(value)
    if has_base(cls, "logging", "Logger", "LoggerAdapter") or has_base(cls, "loguru", "Logger"):
        return True
    return has_base(cls, "structlog", "BoundLoggerLazyProxy", "BoundLoggerBase")


def unlogged(walk: Walk, frame: Frame, uses: Iterable[Occurrence]) -> Iterator[Occurrence]:
    """The uses, without the values that only `print` or a real logger is given to show."""
    for use in uses:
        shown_by = use.logged_by if use.arguments is None else None
        if shown_by is None or not _only_logs(walk, frame, shown_by):
            yield use


def _only_logs(walk: Walk, frame: Frame, callee: Chain) -> bool:
    """Whether the callee is the real `print`, or a method of a real logger."""
    if callee == Chain("outer", "print"):
        return frame.is_global(callee) and "print" not in frame.namespace
    owner = value_of(walk, frame, callee._replace(steps=callee.steps[:-1]))
    return is_logger(owner) or owner is sys.modules["logging"]


def users_function(walk: Walk, value: Any) -> tuple[FunctionType, list[Any]] | None:
    """The user's plain function behind a callable, with the arguments that binding supplies."""
    given: list[Any] = []
    value = behind_stand_in(value)
    if type(value) is MethodType:
        value, given = value.__func__, [value.__self__]
    for _ in range(_MAX_WRAPPERS):
        if type(value) is not FunctionType or not walk.owns_function(value):
            break
        inner = forwarded_by(walk, value)
        if inner is MISSING:
            return value, given
        value = inner
    return None


def forwarded_by(walk: Walk, wrapper: FunctionType) -> Any:
    """The function to which a decorator's wrapper hands its arguments unread, or MISSING."""
    if not wrapper.__closure__:
        return MISSING
    name = analyse(wrapper).scan.forwards_to
    if name not in wrapper.__code__.co_freevars:
        return MISSING
    cell = wrapper.__closure__[wrapper.__code__.co_freevars.index(name)]
    inner = walk.watch.cell(cell)
    if type(inner) not in (FunctionType, MethodType) or inner is wrapper:
        return MISSING
    return MISSING if walk.is_assigned(cell, "") else inner


def callee_frame(
    walk: Walk, frame: Frame, callee: Chain, position: Position, value: Any
) -> tuple[Frame, str] | None:
    """The frame of a user's function that is handed a value, and the parameter that gets it."""
    target = value_of(walk, frame, callee)
    if is_a(target, type) and is_container(value) and mutates_argument(walk, target, position):
        note_mutation(walk, value)
    plain = users_function(walk, target)
    if plain is None:
        return None
    function, given = plain
    names = parameter_names(function)
    if isinstance(position, int):
        position = next(iter(names[position + len(given) : function.__code__.co_argcount]), "")
    if position not in names or analyse(function).scan.introspects:
        return None
    arguments = dict(zip(names, given, strict=False)) | {position: value}
    return frame_of(walk, function, arguments), position


def note_mutation(walk: Walk, target: object) -> None:
    """Note that the graph's code changes this object in a way that cannot be narrowed."""
    if not is_a(target, tuple):  # `items += more` makes a new tuple.
        walk.watch.keep(target)
        walk.findings.add((id(target),))


def note_bound_mutator(walk: Walk, method: BuiltinFunctionType) -> None:
    """`SEEN.append` that is handed around will be called."""
    if method.__name__ in ("append", "add", "extend", "update", "pop"):
        note_mutation(walk, method.__self__)


def record_writes(walk: Walk, frame: Frame, parameter: str | None = None) -> None:
    """Note what the function assigns to or mutates, or only what it does to one parameter."""
    for write in frame.analysis.scan.writes:
        chain = write.chain
        if chain.scope == "ambient":
            walk.reach.ambient_writes.append(write)
        elif parameter is not None and not chain.is_parameter(parameter):
            continue
        elif write.how != "rebind" or chain.steps:
            if not is_rebound(walk, frame, chain):
                record_write(walk, *start_of(walk, frame, chain), write)
        elif frame.is_global(chain):
            walk.findings.add((id(frame.namespace), chain.root))
        elif chain.scope == "outer":
            walk.findings.add((id(frame.cells[chain.root]), ""))


def is_rebound(walk: Walk, frame: Frame, chain: Chain) -> bool:
    """Whether the graph's code assigns to the variable at the chain's root."""
    if frame.is_global(chain):
        return walk.is_assigned(frame.namespace, chain.root)
    return chain.scope == "outer" and walk.is_assigned(frame.cells[chain.root], "")


def record_write(walk: Walk, value: Any, steps: Steps, write: Write) -> None:
    """Note a write to what the steps lead to from a value."""
    last = None
    if write.how == "rebind":
        steps, last = steps[:-1], steps[-1]
    for target in _targets(walk, value, steps):
        if type(target) in ATOMS or type(target) is Instance:
            continue
        walk.watch.keep(target)
        if last is None:
            # `registry.add(x)` on the user's own class is a method, whose body tells more.
            if write.how == "setattr" or is_container(target) or not walk.owns_class(type(target)):
                note_mutation(walk, target)
        elif is_a(target, ModuleType):
            walk.findings.add((id(attributes_of(target)), last.key))
        elif last.kind == "attr" or is_a(target, dict) or target is os.environ:
            walk.findings.update({(id(target), last.key), (id(target), ...)})
        else:
            note_mutation(walk, target)


def _targets(walk: Walk, value: Any, steps: Steps, depth: int = 0) -> list[Any]:
    """All the existing objects that the steps may lead to."""
    values = [value]
    for step in steps:
        values = [target for value in values for target in _after(walk, value, step, depth)]
        del values[_MAX_TARGETS:]
    return [value for value in values if value is not MISSING]


def _after(walk: Walk, value: Any, step: Step, depth: int) -> Iterator[Any]:
    """All that one step may lead to from a value."""
    if value is MISSING:
        return
    if step == ANY or (step.kind != "attr" and is_a(value, dict) and type(value) is not dict):
        yield from _entries(walk, value)
    elif step == CALL:
        yield from _results(walk, value, depth)
    elif step == CLASS:
        yield class_of(value)
    elif step == ("attr", "__dict__"):
        note_mutation(walk, value)
        yield from stores_of(walk, value)
    else:
        found = take(walk, value, step)
        if found is None:
            return
        if found.computed:
            yield from _results(walk, found.value, depth)
        elif not found.written:
            yield found.value


def _entries(walk: Walk, value: Any) -> list[Any]:
    """The values of a container, any of which a computed key may pick."""
    if has_base(type(value), "collections", "defaultdict"):  # Asking it for an entry stores one.
        note_mutation(walk, value)
    if not is_container(value) or size_of(value) > _MAX_TARGETS or walk.is_mutated(value):
        return []
    return walk.watch.values(value) if is_a(value, dict) else walk.watch.elements(value)


def _results(walk: Walk, value: Any, depth: int) -> Iterator[Any]:
    """The existing objects that a call may return, as `def cache(): return CACHE` does."""
    plain = users_function(walk, value) if depth < 3 else None
    if plain is None:
        return
    function, given = plain
    frame = frame_of(walk, function, dict(zip(parameter_names(function), given, strict=False)))
    for chain in frame.analysis.scan.returns:
        if not is_rebound(walk, frame, chain):
            yield from _targets(walk, *start_of(walk, frame, chain), depth + 1)
