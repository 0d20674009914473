"""`declare`: what a user says about a node, and how to find it again."""

from __future__ import annotations

import dataclasses
import inspect
import typing
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Literal, TypeVar

from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.runnables.base import RunnableBindingBase

from .._langgraph import structure
from ..errors import UsageError
from .ignore import names_of
from .peek import MISSING, attributes_of, bases_of, class_attribute, is_a

Target = TypeVar("Target")
OnStale = Literal["raise", "warn", "rerun", "ignore"]


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What a user said about a node or a tool. See `declare` for the fields."""

    config: Mapping[str, Any] | Callable[[], Any] | None = None
    version: Any = None
    ignore: tuple[str, ...] = ()
    side_effects: bool | None = None
    on_stale: OnStale | None = None
    auto: bool = True

    def __call__(self, node: Target) -> Target:
        """Decorate a node, a tool or a helper with this declaration."""
        return attach(self, node)


_ATTRIBUTE = "__validated_saver_declaration__"
# For objects other than functions, where a new attribute would change equality or copying.
_by_identity: dict[int, Declaration] = {}


def declare(
    config: Mapping[str, Any] | Callable[[], Any] | None = None,
    version: Any = None,
    ignore: Iterable[str] = (),
    side_effects: bool | None = None,
    on_stale: OnStale | None = None,
    auto: bool = True,
) -> Declaration:
    """Say what a node depends on. Use it as a decorator, or as a value in `nodes=`.

    Args:
        config: Values that count for this node, or a callable that returns them at each run.
        version: A label to raise by hand when the node's results should no longer be trusted.
        ignore: Patterns for the names of values that do not count.
        side_effects: Whether a repair must ask before it runs this node again.
        on_stale: This node's own policy, in place of the saver's.
        auto: If False, only `config` and `version` count.
    """
    if config is not None and not isinstance(config, Mapping):
        _check_reader(config)
    if not isinstance(side_effects, bool | None):
        raise UsageError(f"declare(side_effects=…) takes True or False, not {side_effects!r:.80}.")
    if not isinstance(auto, bool):
        raise UsageError(f"declare(auto=…) takes True or False, not {auto!r:.80}.")
    choices = typing.get_args(OnStale)
    if on_stale not in (None, *choices):
        raise UsageError(f"declare(on_stale=…) takes one of {choices}, not {on_stale!r:.80}.")
    return Declaration(config, version, names_of("ignore", ignore), side_effects, on_stale, auto)


def _check_reader(config: Any) -> None:
    """Refuse a `config=` that cannot be called at each run."""
    if not callable(config):
        raise UsageError(
            "declare(config=…) takes a mapping, or a callable that returns one, "
            f"not {type(config).__name__}."
        )
    if inspect.iscoroutinefunction(config):
        raise UsageError(
            "declare(config=…) cannot await. Pass a plain function; as a decorator, write "
            "@declare(…) with its parentheses."
        )
    try:
        inspect.signature(config).bind()
    except TypeError:
        raise UsageError(
            "declare(config=…) calls its callable without arguments. As a decorator, write "
            "@declare(…) with its parentheses."
        ) from None
    except ValueError:  # A builtin without a signature.
        return


def attach(declaration: Declaration, target: Target) -> Target:
    """Mark a node. A function is copied, so that two nodes can declare one function differently."""
    marked: Any = target
    if type(marked) is MethodType:
        marked = MethodType(attach(declaration, marked.__func__), marked.__self__)
    elif type(marked) in (staticmethod, classmethod):
        marked = type(marked)(attach(declaration, marked.__func__))
    elif type(marked) is FunctionType:
        marked = _copy(marked)
        vars(marked)[_ATTRIBUTE] = merged(declared_on(target), declaration)
    elif callable(marked) or isinstance(marked, Runnable):
        try:
            weakref.finalize(marked, _by_identity.pop, id(marked), None).atexit = False
        except TypeError:
            raise UsageError(
                f"A {type(marked).__name__} cannot be marked, because it takes no weak reference. "
                'Pass ValidatedSaver(nodes={"name": declare(…)}) instead.'
            ) from None
        _by_identity[id(marked)] = merged(declared_on(marked), declaration)
    else:
        raise UsageError(
            f"declare(…) decorates a function, callable or Runnable, not {type(marked).__name__}."
        )
    return typing.cast(Target, marked)


def _copy(function: FunctionType) -> FunctionType:
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    names = "__kwdefaults__", "__annotations__", "__doc__", "__module__", "__qualname__"
    for name in (*names, "__type_params__"):
        if hasattr(function, name):
            setattr(twin, name, getattr(function, name))
    vars(twin).update(vars(function))
    return twin


def merged(inner: Declaration | None, outer: Declaration | None) -> Declaration:
    """The outer declaration's settings win, and the patterns of both apply."""
    if inner is None:
        return outer or Declaration()
    if outer is None or outer is inner:
        return inner
    given = {}
    for name in ("config", "version", "side_effects", "on_stale"):
        if getattr(outer, name) is not None:
            given[name] = getattr(outer, name)
    ignore = tuple(dict.fromkeys(inner.ignore + outer.ignore))
    return dataclasses.replace(inner, ignore=ignore, auto=inner.auto and outer.auto, **given)


def declared_on(value: object) -> Declaration | None:
    """What `declare` has put on this very object, if anything."""
    if type(value) is FunctionType:
        return vars(value).get(_ATTRIBUTE)
    return _by_identity.get(id(value))


def layers_of(runnable: Any) -> list[Any]:
    """A node's runnable and whatever it wraps, from the outside in."""
    layers = [runnable]
    for value in layers:
        if len(layers) < 50:
            layers += [inner for inner in _inside(value) if all(inner is not x for x in layers)]
    return layers


def _inside(value: Any) -> list[Any]:
    """What one wrapper, method or callable object hands its calls to."""
    wrapped = structure.wrapped_callables(value)
    if wrapped is not None:
        return wrapped
    if type(value) is MethodType:
        return [value.__func__]
    if type(value) is partial:
        return [value.func]
    if is_a(value, type):
        return []
    held = attributes_of(value)
    names = ["__wrapped__"]
    if is_a(value, RunnableLambda) or is_a(value, RunnableBindingBase):
        names += ["func", "afunc", "bound"]
    inner = [held[name] for name in names if held.get(name) is not None]
    if type(value) is FunctionType:
        return inner or _decorated_by(value)
    inner += bases_of(type(value))[:-1]
    call = class_attribute(type(value), "__call__")
    if call is not MISSING:
        inner.append(call)
    return inner


def _decorated_by(function: FunctionType) -> list[Any]:
    """The declared function inside a decorator that did not use `functools.wraps`."""
    found = []
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:
            continue
    is_wrapper = len(found) == 1 or function.__code__.co_name in ("wrapper", "wrapped", "inner")
    return [v for v in found if is_wrapper and type(v) is FunctionType and declared_on(v)]


def declarations_of(runnable: Any) -> list[Declaration]:
    """What has been declared on a node's runnable, from the inside out."""
    return [found for layer in reversed(layers_of(runnable)) if (found := declared_on(layer))]
