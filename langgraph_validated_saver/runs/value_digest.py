"""Whether two values are the same but for message ids and response metadata."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.types import Send
from pydantic import BaseModel

from ..storage.codec import Codec

_INCIDENTAL = ("response_metadata", "usage_metadata")
_CALLS = ("tool_call", "tool_use")
_ID_FIELDS = ("id", "tool_call_id")
# A text this long that equals an id refers to it, wherever it stands. A shorter one may be chance.
_TELLING_LENGTH = 4


class ValueDigest(NamedTuple):
    """The hash of a value, without the ids of its messages and tool calls.

    Attributes:
        digest: None for a value that cannot be compared, which equals nothing.
        ids: The ids that were left out, in their order of appearance.
    """

    digest: bytes | None
    ids: tuple[str, ...] = ()

    def equals(self, other: ValueDigest) -> bool:
        return self.digest is not None and self.digest == other.digest


def value_digest(codec: Codec, value: Any) -> ValueDigest:
    """The digest of one value. It is stored for a `@task`'s arguments, so it must not change."""
    return _Digester(codec, _INCIDENTAL, None).of(value)


class StateDigests:
    """Digests of many states that share their messages, each of which is read only once.

    They can be compared with each other, and not with those of `value_digest`.

    Args:
        with_metadata: Whether a message's token counts and the like count.
    """

    def __init__(self, codec: Codec, with_metadata: bool) -> None:
        self._codec = codec
        self._left_out = () if with_metadata else _INCIDENTAL
        # By a message's id: a copy of its fields, which shows whether it has changed since.
        self._messages: dict[str | None, tuple[dict[str, Any], ValueDigest]] = {}

    def of(self, value: Any) -> ValueDigest:
        """The digest of a value."""
        return _Digester(self._codec, self._left_out, self._of_message).of(value)

    def _of_message(self, message: BaseMessage) -> ValueDigest:
        fields, digest = self._messages.get(message.id, ({}, ValueDigest(None)))
        with suppress(Exception):  # An artifact may refuse to be compared or copied.
            if fields == vars(message):
                return digest
        digest = _Digester(self._codec, self._left_out, None).of(message)
        with suppress(Exception):
            self._messages[message.id] = deepcopy(vars(message)), digest
        return digest


class _Digester:
    """Turns a value into tokens, and hashes those.

    Ids count by their order of appearance, so which call a result answers still matters.

    Args:
        left_out: The fields of a message that do not count.
        of_message: Gives a whole message's digest, in place of reading it here.
    """

    def __init__(
        self,
        codec: Codec,
        left_out: tuple[str, ...],
        of_message: Callable[[BaseMessage], ValueDigest] | None,
    ) -> None:
        self._codec = codec
        self._left_out = left_out
        self._of_message = of_message
        self.ids: dict[str, int] = {}
        self._texts: set[str] = set()

    def of(self, value: Any) -> ValueDigest:
        try:
            digest = self._digest(value)
            if not self._texts.isdisjoint(self.ids):  # An id came before the message that has it.
                digest = self._digest(value)
        except Exception:  # Too deep, or nothing that a checkpoint could hold.
            return ValueDigest(None)
        return ValueDigest(digest, tuple(self.ids))

    def _digest(self, value: Any) -> bytes:
        digest = hashlib.blake2b(digest_size=16)
        for token in self._tokens(value, in_message=False):
            digest.update(token.encode("utf-8", "surrogatepass") + b"\xff")
        return digest.digest()

    def _message_token(self, message: ValueDigest) -> str:
        if message.digest is None:
            raise ValueError("The message cannot be compared.")
        numbers = [self.ids.setdefault(one, len(self.ids)) for one in message.ids]
        return f"m{message.digest.hex()}{numbers}"

    def _tokens(self, value: Any, in_message: bool) -> Iterator[str]:
        kind: type = type(value)
        if kind is str:
            if len(value) >= _TELLING_LENGTH and value in self.ids:
                yield f"i{self.ids[value]}"
            else:
                self._texts.add(value)
                yield f"s{value}"
        elif self._of_message and _is_whole_message(kind):
            yield self._message_token(self._of_message(value))
        elif value is None or kind in (int, float, bool, bytes):
            yield f"p{value!r}"
        elif isinstance(value, list | tuple):  # A stored tuple comes back as a list.
            yield f"[{len(value)}"
            for item in value:
                yield from self._tokens(item, in_message)
        elif isinstance(value, set | frozenset):
            yield f"<{len(value)}"
            yield from sorted("\0".join(self._tokens(item, in_message)) for item in value)
        else:
            yield from self._object_tokens(value, in_message)

    def _object_tokens(self, value: Any, in_message: bool) -> Iterator[str]:
        fields = self._fields(value)
        if fields is None:
            yield f"o{self._codec.dumps(value).data.hex()}"
            return
        keys = list(fields)
        if isinstance(value, Mapping):
            in_message |= _is_call(value)
            yield f"{{{len(fields)} "
            # Code can see the order of a dict. That of a model's tool arguments is chance.
            if in_message:
                keys.sort(key=repr)
        else:
            in_message |= isinstance(value, BaseMessage)
            yield f"{{{len(fields)} {type(value).__name__}"
            keys.sort(key=repr)
        for key in keys:
            yield from self._tokens(key, in_message)
            yield from self._tokens(fields[key], in_message)

    def _fields(self, value: Any) -> Mapping[Any, Any] | None:
        """Return what counts of a mapping or an object, or None if only its bytes can."""
        if isinstance(value, RemoveMessage):
            return {"id": value.id}
        if isinstance(value, BaseMessage):
            extra = {k: v for k, v in value.additional_kwargs.items() if k != "tool_calls"}
            fields = self._numbered(vars(value)) | {"id": None, "additional_kwargs": extra}
            return {name: field for name, field in fields.items() if name not in self._left_out}
        if isinstance(value, Mapping):
            return self._numbered(value) if _is_call(value) else value
        if isinstance(value, Send):
            return {"node": value.node, "arg": value.arg}
        if isinstance(value, BaseModel):
            return {**vars(value), **(value.model_extra or {})}
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return None

    def _numbered(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields with each id replaced by its number."""
        own = {name: fields[name] for name in _ID_FIELDS if isinstance(fields.get(name), str)}
        numbers = {name: self.ids.setdefault(id_, len(self.ids)) for name, id_ in own.items()}
        return {**fields, **numbers}


@lru_cache(maxsize=256)
def _is_whole_message(kind: type) -> bool:
    """It is cached because `isinstance` is slow for a pydantic class."""
    return issubclass(kind, BaseMessage) and not issubclass(kind, RemoveMessage)


def _is_call(value: Mapping[Any, Any]) -> bool:
    kind = value.get("type")
    return isinstance(kind, str) and kind in _CALLS


def with_ids(value: Any, renamed: Mapping[str, str], is_id: bool = False) -> Any:
    """`value` with each message and call under its new id. Objects in it are changed in place."""
    if type(value) is str:
        return renamed.get(value, value) if is_id or len(value) >= _TELLING_LENGTH else value
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(with_ids(item, renamed) for item in value)
    if type(value) is dict:
        has_ids = is_id or _is_call(value) or "role" in value or "tool_call_id" in value
        return {
            with_ids(key, renamed): with_ids(item, renamed, has_ids and key in _ID_FIELDS)
            for key, item in value.items()
        }
    if isinstance(value, Send):
        value.arg = with_ids(value.arg, renamed)
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        fields = getattr(value, "__dict__", None)
        if type(fields) is dict:
            fields.update(with_ids(fields, renamed, isinstance(value, BaseMessage)))
    return value
