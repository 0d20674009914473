"""What code can reach by a name that it computes, as with `globals()[name]` or `import_module`."""

from __future__ import annotations

import re
from types import FunctionType, ModuleType
from typing import Any

from ..._langgraph import structure
from ..code.origins import absolute, assignments
from ..code.references import Chain, Role, Usage
from ..code.taints import Taint, taints
from ..peek import has_base, is_a, unwrapped
from ..schema import Sight
from .attributes import WRITTEN_VALUE
from .following import Route
from .frames import Frame
from .spots import Spot
from .unloaded import describe_whole_module, modules_under
from .walk import Walk

_MODULE_NAME = re.compile(r"[A-Za-z_][\w.]*(?=:|$)")


def describe_computed_names(walk: Walk, frame: Frame, code: Spot) -> None:
    """Add all that the code's computed names may stand for to its item."""
    scan = frame.analysis.scan
    if not scan.computed_globals and not scan.computed_imports:
        return
    spot = code.child("computed names").but(name="", kind="value", home=frame.home)
    spot.item.sight = Sight.COMPUTED_NAMES
    if scan.computed_globals:
        _describe_globals(walk, frame, scan.computed_globals, spot)
    for start in scan.computed_imports:
        _describe_imports(walk, absolute(start, frame.namespace) if start else "", spot)


def _describe_globals(walk: Walk, frame: Frame, starts: tuple[str, ...], spot: Spot) -> None:
    """The globals that a computed name may pick, given how such a name starts."""
    namespace = frame.namespace
    fixed_starts = tuple(filter(None, starts))
    for name in sorted(walk.watch.keys(namespace)):
        if name.startswith("__") or not name.startswith(starts):
            continue
        value = walk.watch.item(namespace, name)
        if is_a(value, ModuleType):
            continue
        if not name.startswith(fixed_starts) and not _is_definition(walk, frame, name, value):
            continue
        if walk.is_assigned(namespace, name):
            value = WRITTEN_VALUE
        origins = assignments(name, namespace, frame.analysis.source)
        route = Route(walk, None, Usage(Chain("outer", name), Role.READ))
        route.follow(name, value, (), origins, spot.attribute(name))


def _is_definition(walk: Walk, frame: Frame, name: str, value: Any) -> bool:
    """Whether a global is part of the program, and not a script's result or a library's name."""
    inner = unwrapped(value)
    if type(inner) is FunctionType:
        return walk.owns_function(inner)
    if is_a(value, type):
        return walk.owns_class(value)
    if structure.is_graph(value):
        return False
    if has_base(type(value), "langchain_core", "Runnable") or walk.owns_class(type(value)):
        return True
    origins = assignments(name, frame.namespace, frame.analysis.source)
    is_literal = not any(taints(origin) & Taint.UNKNOWN for origin in origins)
    return bool(origins) and (name.isupper() or is_literal)


def _describe_imports(walk: Walk, start: str, spot: Spot) -> None:
    """The user's modules whose names start so. With no start, those that a text names."""
    seen: set[str] = set()

    def describe(module: str) -> None:
        if module not in seen:
            seen.add(module)
            describe_whole_module(walk, module, spot.child(f"import {module}").but(name=module))

    def pick() -> None:
        for word in sorted(walk.texts):
            named = _MODULE_NAME.match(word)
            if named:
                describe(named[0])

    if start:
        for module in modules_under(walk, start):
            describe(module)
    else:
        walk.by_words(pick, spot)
