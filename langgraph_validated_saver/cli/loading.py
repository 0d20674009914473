"""From `module:name` on the command line to the user's own object."""

from __future__ import annotations

import asyncio
import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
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

from ..errors import UsageError, ValidatedSaverError
from .problems import of_users_code

_SAVER_PARAMETERS = ("checkpointer", "saver")
_NO_FACTORIES = Pregel, StateGraph, BaseCheckpointSaver


class Loader:
    """What a factory opens stays open until `stack` is closed, on one event loop."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    @cached_property
    def runner(self) -> asyncio.Runner:
        return self._stack.enter_context(asyncio.Runner())

    def made(self, spec: str, found: Any, saver: Callable[[], Any] | None = None) -> Any:
        """What `found` gives, if it is a factory. `saver` is for one that takes a checkpointer."""
        if isinstance(found, _NO_FACTORIES) or not callable(found):
            return found
        arguments = _arguments(spec, found, saver)
        with users_code(f"Calling {spec}"):
            made = found(**arguments)
            if inspect.iscoroutine(made):
                made = self.runner.run(made)
            if isinstance(made, _NO_FACTORIES):
                return made
            if isinstance(made, AbstractContextManager):
                return self._stack.enter_context(made)
            if isinstance(made, AbstractAsyncContextManager):
                runner, opened = self.runner, AsyncExitStack()
                self._stack.callback(lambda: runner.run(opened.aclose()))
                return runner.run(opened.enter_async_context(made))
            return made


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """What it prints must not end up in our JSON, and its errors are not our tracebacks."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ValidatedSaverError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{doing} raised {of_users_code(error)}") from error


def find(spec: str, default_name: str = "") -> tuple[ModuleType, Any]:
    place, colon, name = spec.rpartition(":")
    if not colon or "/" in name or "\\" in name:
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


def _imported(place: str) -> ModuleType:
    # As under `python -m`: the current folder first, then the usual home of a package.
    folders, name = [Path.cwd()], place
    if place.endswith(".py") or "/" in place or "\\" in place:
        root, name = _module_of(Path(place))
        folders.insert(0, root)
    elif not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise UsageError(f"{place!r} is not a module. Write module:name or file.py:name.")
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path[:1]]
    if (sources := Path.cwd() / "src").is_dir() and str(sources) not in sys.path:
        sys.path.append(str(sources))
    try:
        with users_code(f"Importing {place}"):
            return importlib.import_module(name)
    except UsageError as error:
        cause = error.__cause__
        if isinstance(cause, ModuleNotFoundError) and f"{name}.".startswith(f"{cause.name}."):
            raise UsageError(
                f"There is no module {place!r} in {Path.cwd()}, and none is installed. "
                "Run the command in the folder that your app runs in."
            ) from None
        raise


def _module_of(path: Path) -> tuple[Path, str]:
    """The name under which the app itself imports the file: stored objects name their module."""
    file = path.resolve()
    file = file if file.suffix == ".py" else file.with_name(f"{file.name}.py")
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Check the path.")
    parts, root = [] if file.stem == "__init__" else [file.stem], file.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        parts.insert(0, root.name)
        root = root.parent
    return root, ".".join(parts)


def _suggestion(owner: Any, name: str) -> str:
    members = getattr(owner, "__dict__", {})
    graphs = [key for key, value in members.items() if isinstance(value, Pregel | StateGraph)]
    near = difflib.get_close_matches(name, [key for key in members if not key.startswith("_")], 1)
    return f" Did you mean {' or '.join((near or graphs)[:5])}?" if near or graphs else ""


def _arguments(spec: str, factory: Any, saver: Callable[[], Any] | None) -> dict[str, Any]:
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return {}
    arguments: dict[str, Any] = {}
    for one in parameters:
        if one.default is not one.empty or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            continue
        if one.name in _SAVER_PARAMETERS and saver:
            arguments[one.name] = saver()
        elif one.name == "config":  # The form that LangGraph's server calls.
            arguments[one.name] = {"configurable": {}}
        else:
            raise UsageError(
                f"{spec} needs the argument {one.name!r}. Name the graph itself, or a function "
                "that builds it without arguments."
            )
    return arguments
