"""From `module:name` on the command line to the user's own object."""

from __future__ import annotations

import asyncio
import difflib
import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    contextmanager,
    redirect_stdout,
)
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from .. import UsageError, ValidatedSaverError
from ..views.formatting import describe_error
from .problems import UsersCodeError

_SAVER_PARAMETERS = ("checkpointer", "saver")
_NO_FACTORIES = Pregel, StateGraph, BaseCheckpointSaver


class Loader:
    """Calls the user's factories. What one opens stays open until `stack` is closed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    @cached_property
    def runner(self) -> asyncio.Runner:
        """The command's one event loop. Clients that a factory opens are tied to it."""
        return self._stack.enter_context(asyncio.Runner())

    def made(self, spec: str, found: Any, saver: Any = None) -> Any:
        """What `found` gives, if it is a factory. `saver` is for one that takes a checkpointer."""
        if isinstance(found, _NO_FACTORIES) or not callable(found):
            return found
        arguments = _arguments(spec, found, saver)
        with users_code(f"Calling {spec}"):
            made = found(**arguments)
            if inspect.iscoroutine(made):
                made = self.runner.run(made)
            if isinstance(made, _NO_FACTORIES):  # A saver is a context manager too.
                return made
            if isinstance(made, AbstractContextManager):
                return self._stack.enter_context(made)
            if isinstance(made, AbstractAsyncContextManager):
                runner = self.runner
                opened = AsyncExitStack()
                self._stack.callback(lambda: runner.run(opened.aclose()))
                return runner.run(opened.enter_async_context(made))
            return made


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Run a block that calls the user's code.

    What that prints goes to standard error, so that it cannot end up in our JSON. What it raises
    becomes a `UsersCodeError`, whose message begins with `doing`.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ValidatedSaverError:
        raise
    except (Exception, SystemExit) as error:
        raise UsersCodeError(f"{doing} raised {describe_error(error)}") from error


def find(spec: str, default_name: str = "") -> tuple[ModuleType, Any]:
    """Import `module:name` or `file.py:name`, and return the module and the object."""
    place, colon, name = spec.rpartition(":")
    if not colon or _has_separator(name):  # The colon is that of a drive, as in C:\app.py.
        place, name = spec, default_name
    if not place or not name:
        raise UsageError(f"{spec!r} names no object. Write it as module:name or file.py:name.")
    module = _imported(place)
    found: Any = module
    for part in name.split("."):
        with users_code(f"Reading {spec}"):
            missing = not hasattr(found, part)
        if missing:
            raise UsageError(f"{place} has no {name!r}.{_suggestion(found, part)}")
        found = getattr(found, part)
    return module, found


def _has_separator(text: str) -> bool:
    return not {"/", "\\"}.isdisjoint(text)


def _imported(place: str) -> ModuleType:
    """Import a module by its name or its file."""
    # As under `python -m`: the current folder first, then the usual home of a package.
    folders = [Path.cwd()]
    name = place
    if place.endswith(".py") or _has_separator(place):
        root, name = _module_of(Path(place))
        folders.insert(0, root)
    elif not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise UsageError(f"{place!r} is not a module. Write module:name or file.py:name.")
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path[:1]]
    sources = Path.cwd() / "src"
    if sources.is_dir() and str(sources) not in sys.path:
        sys.path.append(str(sources))
    try:
        with users_code(f"Importing {place}"):
            return importlib.import_module(name)
    except UsageError as error:
        cause = error.__cause__
        # Only if the module itself is missing, and not one that it imports.
        if isinstance(cause, ModuleNotFoundError) and f"{name}.".startswith(f"{cause.name}."):
            raise UsageError(
                f"There is no module {place!r} in {Path.cwd()}, and none is installed. "
                "Run the command in the folder that your app runs in."
            ) from None
        raise


def _module_of(path: Path) -> tuple[Path, str]:
    """The name under which the app itself imports the file: stored objects name their module."""
    file = path.resolve()
    if file.suffix != ".py":
        file = file.with_name(f"{file.name}.py")
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Check the path.")
    parts = [] if file.stem == "__init__" else [file.stem]
    root = file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        parts.insert(0, root.name)
        root = root.parent
    return root, ".".join(parts)


def _suggestion(owner: Any, name: str) -> str:
    """A sentence with the nearest name, or else with the graphs that are there."""
    members = getattr(owner, "__dict__", {})
    graphs = [key for key, value in members.items() if isinstance(value, Pregel | StateGraph)]
    near = difflib.get_close_matches(name, [key for key in members if not key.startswith("_")], 1)
    candidates = near or graphs
    if not candidates:
        return ""
    return f" Did you mean {' or '.join(candidates[:5])}?"


def _arguments(spec: str, factory: Any, saver: Any) -> dict[str, Any]:
    """A value for each required parameter of a factory."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return {}
    arguments: dict[str, Any] = {}
    for one in parameters:
        if one.default is not one.empty or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            continue
        if one.name in _SAVER_PARAMETERS and saver is not None:
            arguments[one.name] = saver
        elif one.name == "config":  # The form that LangGraph's server calls.
            arguments[one.name] = {"configurable": {}}
        else:
            raise UsageError(
                f"{spec} needs the argument {one.name!r}. Name the graph itself, or a function "
                "that builds it without arguments."
            )
    return arguments
