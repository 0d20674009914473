"""Where in the user's code a graph was built, which tells graphs without a name apart.

Two agents from `create_agent` have the same nodes and the same state keys, and LangGraph keeps
nothing else that would identify them. So importing this module wraps `StateGraph.__init__`, to note
which of the user's functions were running. The wrapper changes nothing about the builder.
"""

from __future__ import annotations

import dis
import json
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, wraps
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

_FRAMEWORKS = ("langgraph", "langchain", "deepagents")
_COMMAND = f"{__name__.partition('.')[0]}.cli."
_CALLERS_KEPT = 4


@dataclass(frozen=True)
class BuildSite:
    """Where a graph was built. Either part may be unknown.

    Attributes:
        variable: The global that holds the graph or its builder, as "module:name".
        callers: The user's functions that were building it, innermost first, as "module:function".
            Code at the top of a module is "module:".
        targets: For each of them, the variable that it was about to assign, or "".
        from_command: Whether the last of `callers` is a factory that the command was pointed at.
    """

    variable: str = ""
    callers: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    from_command: bool = False

    def __str__(self) -> str:
        return self.variable or next(iter(self.callers), "").rstrip(":")

    def encode(self) -> str:
        """The text for a thread's row."""
        return json.dumps([self.variable, self.callers, self.targets], separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | None) -> BuildSite:
        """The inverse of `encode`. Anything else is an unknown site."""
        try:
            variable, callers, targets = json.loads(text or "")
            return cls(str(variable), tuple(map(str, callers)), tuple(map(str, targets)))
        except (TypeError, ValueError):
            return cls()

    def is_sibling_of(self, other: BuildSite) -> bool:
        """Whether one function made both for different variables, as a lifespan makes agents."""
        own = dict(zip(self.callers, self.targets, strict=False))
        for caller, target in zip(other.callers, other.targets, strict=False):
            if target and own.get(caller, "") not in ("", target):
                return True
        return False


@dataclass
class _Noted:
    """What was seen when a builder was made."""

    site: BuildSite
    # Those of the callers. One of them may keep the graph in a global.
    modules: list[weakref.ref[ModuleType]]


_noted: weakref.WeakKeyDictionary[Any, _Noted] = weakref.WeakKeyDictionary()


def build_site(graph: Any) -> BuildSite:
    """Where this compiled graph was built."""
    builder = getattr(graph, "builder", None)
    noted = _noted.get(builder) if isinstance(builder, StateGraph) else None
    if noted is None:  # An @entrypoint, or a graph from before this package was imported.
        return BuildSite(_variable_holding(graph, _modules_of_nodes(graph)))
    # A global is assigned only after the graph is built, so it is looked for now.
    modules = [reference() for reference in noted.modules]
    if variable := _variable_holding(graph, modules):
        noted.site = replace(noted.site, variable=variable)
    noted.modules = []
    return noted.site


def loaded_graph(variable: str) -> Any:
    """The graph or builder that a "module:name" holds in this process. Imports nothing."""
    module, _, name = variable.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if issubclass(type(found), Pregel | StateGraph) else None


def loaded_names(modules: Iterable[ModuleType]) -> set[str]:
    """The names of the compiled graphs that these modules hold."""
    values = (value for module in modules for value in list(vars(module).values()))
    return {str(value.name) for value in values if issubclass(type(value), Pregel)}


def is_same_build(value: Any, graph: Any) -> bool:
    """Whether `value` is this graph, a copy of it, its builder or another compilation of that."""
    builder = getattr(graph, "builder", None)
    if not issubclass(type(value), Pregel):  # Not isinstance, which would wake a lazy proxy.
        return builder is not None and value is builder
    if builder is not None:
        return getattr(value, "builder", None) is builder
    return bool(value.nodes == graph.nodes)


def _variable_holding(graph: Any, modules: list[ModuleType | None]) -> str:
    found = []
    for module in filter(None, modules):
        for name, value in list(vars(module).items()):
            if is_same_build(value, graph):
                found.append((isinstance(value, StateGraph), f"{_name_of(vars(module))}:{name}"))
    # The compiled graph's name is the one that users know, so it goes before the builder's.
    return min(found, key=lambda pair: pair[0], default=(False, ""))[1]


def _modules_of_nodes(graph: Any) -> list[ModuleType | None]:
    names = set()
    for node in graph.nodes.values():
        function = getattr(node.bound, "func", None) or getattr(node.bound, "afunc", None)
        names.add(str(getattr(function, "__module__", "")))
    return [sys.modules.get(name) for name in sorted(names) if _is_users(name)]


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "__main__"
    return not is_standard and not package.startswith(_FRAMEWORKS)


def _name_of(namespace: dict[str, Any]) -> str:
    """A script goes by the name under which the command would import it."""
    name = str(namespace.get("__name__", ""))
    if name != "__main__":
        return name
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return Path(namespace.get("__file__", name)).stem


def _note(frame: FrameType | None) -> _Noted:
    callers: list[str] = []
    targets = []
    modules = []
    from_command = False
    while frame and len(callers) < _CALLERS_KEPT:
        name = str(frame.f_globals.get("__name__", ""))
        if name.startswith(_COMMAND):
            from_command = bool(callers)
            break
        if _is_users(name):
            function = frame.f_code.co_qualname.removesuffix("<module>")
            callers.append(f"{_name_of(frame.f_globals)}:{function}")
            targets.append(_assignment_target(frame.f_code, frame.f_lasti) if function else "")
            if isinstance(module := sys.modules.get(name), ModuleType):
                modules.append(weakref.ref(module))
            if not function:
                break
        frame = frame.f_back
    return _Noted(BuildSite("", tuple(callers), tuple(targets), from_command), modules)


@lru_cache(maxsize=256)
def _assignment_target(code: CodeType, offset: int) -> str:
    """The "sales" of `app.state.sales = f()` or `agents["sales"] = f()`, for f at `offset`."""
    key = ""
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if instruction.opname == "LOAD_CONST":
            key = str(instruction.argval)
        elif instruction.opname == "STORE_SUBSCR":
            return key
        elif instruction.opname.startswith("STORE_"):
            return instruction.argrepr.partition(",")[0]  # From 3.13 on, it may name two.
        elif instruction.opname in ("RETURN_VALUE", "YIELD_VALUE", "POP_TOP"):
            break
    return ""


def _watch_builders() -> None:
    original = StateGraph.__init__

    @wraps(original)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        _noted[self] = _note(sys._getframe(1))

    StateGraph.__init__ = __init__  # type: ignore[method-assign]


_watch_builders()
