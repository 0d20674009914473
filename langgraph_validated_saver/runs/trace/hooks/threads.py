"""Following a task into the threads that it starts, and noting the UUIDs that it makes."""

from __future__ import annotations

import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..callers import Purpose, is_users, module_of, purpose
from ..model import Act, ActKind
from ..recorder import MAX_ENTRIES, Position, at, current
from .wrapping import replace_method

# These copy the whole context into their threads, or do none of a task's work there.
_FRAMEWORKS = ("langgraph", "langchain_core", "langsmith", "concurrent.futures")
# UUIDs of the other versions are computed from a name, or were given as text.
_RANDOM_VERSIONS = "1467"


def install() -> None:
    """Wrap the standard library's ways to start work in a thread, and to make a UUID."""
    _wrap_pool()
    _wrap_thread()
    _wrap_uuid()


def _bound(position: Position, work: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with at(position):
            return work(*args, **kwargs)

    return run


def _to_follow() -> Position | None:
    """The position to hand on, if the caller of the wrapped method works for a task."""
    position = current()
    if position is None or module_of(sys._getframe(2)).startswith(_FRAMEWORKS):
        return None
    return None if purpose() == Purpose.HOUSEKEEPING else position


def _check_at_end(position: Position, is_running: Callable[[], bool]) -> None:
    recorder = position.recorder

    def check() -> None:
        if is_running():
            said = "left work running in a thread, which the trace cannot follow"
            recorder.add_act(Act(ActKind.UNSEEN, said, position.tools, recorder.answers))

    if not position.is_lookup:
        recorder.last_checks[check] = check


def _wrap_pool() -> None:
    original = ThreadPoolExecutor.submit

    def submit(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        position = _to_follow()
        if position is None:
            return original(pool, work, *args, **kwargs)
        future = original(pool, _bound(position, work), *args, **kwargs)
        _check_at_end(position, lambda: not future.done())
        return future

    replace_method(ThreadPoolExecutor, "submit", submit)


def _wrap_thread() -> None:
    original = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        position = _to_follow()
        if position is not None:
            thread.run = _bound(position, thread.run)  # type: ignore[method-assign]
            # A library's own thread, such as a progress bar's, may well outlive the task.
            if is_users(sys._getframe(1)):
                _check_at_end(position, thread.is_alive)
        original(thread)

    replace_method(threading.Thread, "start", start)


def _note(made: uuid.UUID) -> None:
    position = current()
    if position is None or len(position.recorder.uuids) >= MAX_ENTRIES:
        return
    # LangChain makes a UUID for every run of a runnable, and none of those reaches a request.
    if module_of(sys._getframe(2)) != "uuid" or made.hex[12] not in _RANDOM_VERSIONS:
        return
    if not module_of(sys._getframe(3)).startswith(_FRAMEWORKS):
        position.recorder.uuids.append(made.hex)


def _wrap_uuid() -> None:
    """Only a UUID that the task made is no difference. One that it looked up may name a payee."""
    original = uuid.UUID.__init__

    def __init__(made: uuid.UUID, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        _note(made)

    replace_method(uuid.UUID, "__init__", __init__)
    if sys.version_info >= (3, 14):  # From here on uuid4 and uuid7 go around __init__.
        from_int = uuid.UUID._from_int.__func__

        def _from_int(cls: type, value: int) -> Any:
            made = from_int(cls, value)
            _note(made)
            return made

        uuid.UUID._from_int = classmethod(_from_int)
