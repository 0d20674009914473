"""Whether two values are the same but for message ids and response metadata."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.types import Send
from pydantic import BaseModel

from ..storage.codec import Codec

_INCIDENTAL = ("response_metadata", "usage_metadata")


class Essence(NamedTuple):
    """`digest` is None for a value that cannot be compared. `ids` are those that were left out."""

    digest: bytes | None
    ids: tuple[str, ...] = ()

    def equals(self, other: Essence) -> bool:
        return self.digest is not None and self.digest == other.digest


def essence(codec: Codec, value: Any) -> Essence:
    ids: dict[str, int] = {}
    digest = hashlib.blake2b(digest_size=16)
    try:
        for token in _tokens(codec, value, ids):
            digest.update(token.encode("utf-8", "surrogatepass") + b"\xff")
    except Exception:  # Too deep, or nothing that a checkpoint could hold.
        return Essence(None)
    return Essence(digest.digest(), tuple(ids))


def _tokens(codec: Codec, value: Any, ids: dict[str, int]) -> Iterator[str]:
    kind = type(value)
    if kind is str:
        yield f"s{value}"
    elif value is None or kind in (int, float, bool, bytes):
        yield f"p{value!r}"
    elif isinstance(value, list | tuple):  # A stored tuple comes back as a list.
        yield f"[{len(value)}"
        for item in value:
            yield from _tokens(codec, item, ids)
    elif isinstance(value, set | frozenset):
        yield f"<{len(value)}"
        yield from sorted("\0".join(_tokens(codec, item, ids)) for item in value)
    elif (fields := _fields(value, ids)) is not None:
        yield f"{{{len(fields)} {'' if isinstance(value, Mapping) else kind.__name__}"
        for key in sorted(fields, key=repr):
            yield repr(key)
            yield from _tokens(codec, fields[key], ids)
    else:
        yield f"o{codec.dumps(value).data.hex()}"


def _fields(value: Any, ids: dict[str, int]) -> Mapping[Any, Any] | None:
    """Ids count by their order of appearance, so which call a result answers still matters."""

    def numbered(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
        known = {name: fields[name] for name in names if isinstance(fields.get(name), str)}
        return {**fields, **{name: ids.setdefault(id_, len(ids)) for name, id_ in known.items()}}

    if isinstance(value, RemoveMessage):
        return {"id": value.id}
    if isinstance(value, BaseMessage):
        fields = numbered(vars(value), "id", "tool_call_id")
        extra = {k: v for k, v in value.additional_kwargs.items() if k != "tool_calls"}
        fields |= {"id": None, "additional_kwargs": extra}
        return {name: field for name, field in fields.items() if name not in _INCIDENTAL}
    if isinstance(value, Mapping):
        return numbered(value, "id") if value.get("type") in _CALLS else value
    if isinstance(value, Send):
        return {"node": value.node, "arg": value.arg}
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.model_extra or {})}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


_CALLS = ("tool_call", "tool_use")


def with_ids(value: Any, renamed: Mapping[str, str]) -> Any:
    """`value`, freshly loaded, with each reference to a message or a call under its new id."""
    if isinstance(value, BaseMessage):
        for name in ("id", "tool_call_id"):
            if (old := vars(value).get(name, "")) in renamed:
                setattr(value, name, renamed[old])
    elif isinstance(value, Send):
        with_ids(value.arg, renamed)
    elif isinstance(value, list | tuple):
        for item in value:
            with_ids(item, renamed)
    elif isinstance(value, dict):
        if value.get("type") in _CALLS and isinstance(value.get("id"), str):
            value["id"] = renamed.get(value["id"], value["id"])
        with_ids(list(value.values()), renamed)
    return value
