"""Packs and rebuilds ordinary chat messages without going through pydantic.

A chat's whole history is packed at every step and rebuilt at every turn, which is most of what a
checkpoint costs. Both functions return None for any message on which pydantic might do more than
copy the fields; the serializer then handles that message.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer
from ormsgpack import Ext, MsgpackDecodeError, MsgpackEncodeError, packb, unpackb
from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

from .wire import MODEL_METHOD, PACK

Fields = dict[str, Any]

_COMMON = ("content", "additional_kwargs", "response_metadata", "type", "name", "id")
_OPTIONAL_TEXT = (str, type(None))
_CALL = ("name", "args", "id", "type")
_COUNTS = ("input_tokens", "output_tokens", "total_tokens")
_DETAILS = {
    "input_token_details": ("audio", "cache_creation", "cache_read"),
    "output_token_details": ("audio", "reasoning"),
}

_CACHE_BYTES = 64 * 2**20
# Estimates of what Python spends on a cache entry beside the text.
_SIGHTING_BYTES = 100
_TEMPLATE_BYTES = 1500


# Each `_valid_` function says whether pydantic would accept these fields and change none of them.


def _valid_human(fields: Fields) -> bool:
    return bool(fields["type"] == "human")


def _valid_system(fields: Fields) -> bool:
    return bool(fields["type"] == "system")


def _valid_tool(fields: Fields) -> bool:
    return (
        fields["type"] == "tool"
        and type(fields["tool_call_id"]) is str
        and fields["status"] in ("success", "error")
    )


def _valid_ai(fields: Fields) -> bool:
    calls, usage = fields["tool_calls"], fields["usage_metadata"]
    if fields["type"] != "ai" or type(calls) is not list or fields["invalid_tool_calls"] != []:
        return False
    if not calls and fields["additional_kwargs"].get("tool_calls"):
        return False  # Validation would parse these into `tool_calls`.
    for call in calls:
        if not (
            type(call) is dict
            and tuple(call) == _CALL
            and type(call["name"]) is str
            and type(call["args"]) is dict
            and type(call["id"]) is str
            and call["type"] == "tool_call"
        ):
            return False
    if usage is None:
        return True
    return (
        type(usage) is dict
        and (tuple(usage) == _COUNTS or _valid_details(usage))
        and type(usage["input_tokens"]) is int
        and type(usage["output_tokens"]) is int
        and type(usage["total_tokens"]) is int
    )


def _valid_details(usage: Fields) -> bool:
    """Validation puts declared keys first and in order, so any other order is left to it."""
    present = [key for key in _DETAILS if key in usage]
    if tuple(usage) != (*_COUNTS, *present):
        return False
    for key in present:
        details = usage[key]
        if type(details) is not dict or not all(type(n) is int for n in details.values()):
            return False
        declared = [name for name in _DETAILS[key] if name in details]
        if list(details)[: len(declared)] != declared:
            return False
    return True


class _MessageKind(NamedTuple):
    """A message class that has the fast path."""

    cls: type[BaseMessage]
    field_order: tuple[str, ...]
    field_names: set[str]
    is_valid: Callable[[Fields], bool]


class _Template(NamedTuple):
    """A parsed message, from which copies are made."""

    payload: bytes
    kind: _MessageKind
    # Its fields, with None in place of each list and dict.
    scalars: Fields
    # For each list and dict, the field's name and a function that makes a new copy.
    containers: list[tuple[str, Callable[[], Any]]]


class _TemplateCache(dict[int, _Template | None]):
    """Messages that were read before, since a chat reads its history at every turn.

    The key is a hash of the stored bytes, so no entry can be out of date. This is read once for
    each message, where a lock or an LRU's bookkeeping would cost as much as it saves. A race
    between threads costs a repeated parse or a slightly wrong total.
    """

    def __init__(self, max_bytes: int = _CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0

    def offer(self, key: int, payload: bytes, kind: _MessageKind, fields: Fields) -> None:
        """Keep a copy at the second sight of a message, so that a one-off scan fills nothing."""
        seen_before = key in self
        size = _TEMPLATE_BYTES + 2 * len(payload) if seen_before else _SIGHTING_BYTES
        if size > self._max_bytes // 16:
            return
        if self._bytes + size > self._max_bytes:
            self.clear()
            self._bytes = 0
        self._bytes += size
        if not seen_before:
            self[key] = None
            return
        copiers = {name: _copier(v) for name, v in fields.items() if type(v) in (dict, list)}
        self[key] = _Template(payload, kind, fields | dict.fromkeys(copiers), list(copiers.items()))


def _copier(container: Any) -> Callable[[], Any]:
    """The quickest function that gives deep copies of a list or a dict of plain data."""
    items = container.values() if type(container) is dict else container
    if any(type(item) in (dict, list) for item in items):
        return partial(unpackb, packb(container))
    copy: Callable[[], Any] = container.copy().copy
    return copy


# Both by the module and the name under which a class is stored.
_KINDS: dict[tuple[str, str], _MessageKind] = {}
_NAMES: dict[type, tuple[str, str]] = {}
_TEMPLATES = _TemplateCache()

# What pydantic's own constructor ends by doing.
_new = object.__new__
_set_fields = vars(BaseModel)["__dict__"].__set__
_set_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


def pack_message(message: Any) -> Ext | None:
    """The bytes that the serializer would give a message that holds only plain data."""
    names = _NAMES.get(type(message))
    if names is None or message.__pydantic_extra__:
        return None
    try:
        payload = packb((names[0], names[1], message.__dict__, MODEL_METHOD), option=PACK)
    except MsgpackEncodeError:
        return None
    return Ext(EXT_PYDANTIC_V2, payload)


def load_message(payload: bytes) -> BaseMessage | None:
    """A new message that shares nothing mutable with any other."""
    key = xxh3_64_intdigest(payload)
    template = _TEMPLATES.get(key)
    if template is not None and template.payload == payload:
        _, kind, fields, containers = template
        fields = fields.copy()
        for name, copy in containers:
            fields[name] = copy()
    else:
        parsed = _parse(payload)
        if parsed is None:
            return None
        kind, fields = parsed
        _TEMPLATES.offer(key, payload, kind, fields)
    message = _new(kind.cls)
    _set_fields(message, fields)
    _set_fields_set(message, kind.field_names.copy())
    _set_extra(message, {})
    _set_private(message, None)
    return message


def _parse(payload: bytes) -> tuple[_MessageKind, Fields] | None:
    try:
        # With no hook and no option, this fails on nested objects and on keys that are not text.
        module, name, fields, _ = unpackb(payload)
        kind = _KINDS[module, name]
    except (MsgpackDecodeError, KeyError, TypeError, ValueError):
        return None
    if type(fields) is not dict or tuple(fields) != kind.field_order:
        return None
    content, additional, metadata, _, name, identifier, *_ = fields.values()
    if not (
        (type(content) is str or _valid_blocks(content))
        and type(additional) is dict
        and type(metadata) is dict
        and type(name) in _OPTIONAL_TEXT
        and type(identifier) in _OPTIONAL_TEXT
        and kind.is_valid(fields)
    ):
        return None
    return kind, fields


def _valid_blocks(content: Any) -> bool:
    return type(content) is list and all(type(block) in (dict, str) for block in content)


def _register(
    sample: BaseMessage, own: tuple[str, ...], validators: set[str], valid: Callable[[Fields], bool]
) -> None:
    """Turn the fast path on for a class, if the installed release is as this module assumes."""
    cls, order = type(sample), _COMMON + own
    hooks = cls.__pydantic_decorators__
    other_hooks = (
        hooks.field_validators,
        hooks.field_serializers,
        hooks.model_serializers,
        hooks.computed_fields,
        cls.__pydantic_post_init__,
    )
    is_as_known = tuple(cls.model_fields) == order and set(hooks.model_validators) == validators
    if not is_as_known or any(other_hooks):
        return
    key = _NAMES[cls] = cls.__module__, cls.__name__
    _KINDS[key] = _MessageKind(cls, order, set(order), valid)
    serde = JsonPlusSerializer()
    tag, data = serde.dumps_typed(sample)
    ours = unpackb(data, ext_hook=lambda _, payload: load_message(payload))
    if (
        packb(pack_message(sample)) != data
        or ours is None
        or ours.__getstate__() != serde.loads_typed((tag, data)).__getstate__()
    ):
        del _NAMES[cls], _KINDS[key]


def _register_all() -> None:
    reply = AIMessage("", tool_calls=[{"name": "find", "args": {"n": 1}, "id": "1"}])
    usage: Any = dict.fromkeys(_COUNTS, 1)
    usage |= {key: dict.fromkeys((*names, "other"), 1) for key, names in _DETAILS.items()}
    reply.usage_metadata = usage
    ai_fields = ("tool_calls", "invalid_tool_calls", "usage_metadata")
    tool_fields = ("tool_call_id", "artifact", "status")
    _register(HumanMessage(""), (), set(), _valid_human)
    _register(SystemMessage(""), (), set(), _valid_system)
    _register(reply, ai_fields, {"_backwards_compat_tool_calls"}, _valid_ai)
    _register(ToolMessage("", tool_call_id="1"), tool_fields, {"coerce_args"}, _valid_tool)


_register_all()
