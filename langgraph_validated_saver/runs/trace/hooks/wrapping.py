"""Wrapping a library's method so that each call of it in a task is recorded."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ..recorder import OpenCall, Outgoing, Position, at, current

# What `CallHook.to_record` gives for a reply that cannot be recorded, such as an unread stream.
UNRECORDED: Any = object()


class CallHook:
    """Says how one kind of call is recorded, and how it is answered from a record."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        """Describe the call with these arguments, or return None to leave it out."""
        raise NotImplementedError

    def to_record(self, call: OpenCall, result: Any) -> Any:
        """The result in a form that a serializer can store."""
        return result

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        """The result that the call with these arguments returns, given the recorded `value`."""
        return value

    def raised(self, call: OpenCall, error: BaseException) -> None:
        """Is told of a call that did not return."""

    def wrap(self, owner: type, name: str) -> None:
        """Replace a method, sync or async, with one that records its calls."""
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            call = self.open(args, kwargs)
            if call is None:
                return original(*args, **kwargs)
            if call.reply:
                return self._served(call, call.reply.value, args, kwargs)
            try:
                with at(call.position):
                    result = original(*args, **kwargs)
            except BaseException as error:
                self.raised(call, error)
                raise
            return self._returned(call, result)

        async def async_method(*args: Any, **kwargs: Any) -> Any:
            call = self.open(args, kwargs)
            if call is None:
                return await original(*args, **kwargs)
            if call.reply:
                return self._served(call, call.reply.value, args, kwargs)
            try:
                with at(call.position):
                    result = await original(*args, **kwargs)
            except BaseException as error:
                self.raised(call, error)
                raise
            return self._returned(call, result)

        replace_method(owner, name, async_method if is_async(original) else method)

    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenCall | None:
        """Begin to record a call, if it is made in a task and is one to record."""
        position = current()
        if position is None:
            return None
        outgoing = self.describe(position, *args, **kwargs)
        if outgoing is None:
            return None
        return position.recorder.open_call(position, outgoing)

    def _served(self, call: OpenCall, value: Any, args: Any, kwargs: Any) -> Any:
        return self._returned(call, self.from_record(value, *args, **kwargs))

    def _returned(self, call: OpenCall, result: Any) -> Any:
        value = self.to_record(call, result)
        if value is not UNRECORDED:
            call.returned(value)
        return result


def is_async(method: Any) -> bool:
    """Whether a method is a coroutine function, under whatever others have wrapped it in."""
    return inspect.iscoroutinefunction(inspect.unwrap(method, stop=inspect.iscoroutinefunction))


def replace_method(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    """Put `replacement` in a method's place, with the name, the docs and the signature of that."""
    setattr(owner, name, functools.wraps(getattr(owner, name))(replacement))


def notify_before(owner: type, name: str, notify: Callable[..., None]) -> None:
    """Have `notify` called with the position and the arguments before each call in a task."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        position = current()
        if position is not None:
            notify(position, *args, **kwargs)
        return original(*args, **kwargs)

    async def async_method(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    replace_method(owner, name, async_method if is_async(original) else method)
