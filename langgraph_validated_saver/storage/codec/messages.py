"""Packs and rebuilds ordinary chat messages without going through pydantic.

A chat's whole history is packed at every step and rebuilt at every turn, which is most of what a
checkpoint costs. Both functions return None for any message on which pydantic might do more than
copy the fields; the serializer then handles that message.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer
from ormsgpack import Ext, MsgpackDecodeError, MsgpackEncodeError, packb, unpackb
from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

from .templates import Templates
from .wire import PACK_PLAIN

Fields = dict[str, Any]

_METHOD = "model_validate_json"
_COMMON = ("content", "additional_kwargs", "response_metadata", "type", "name", "id")
_CALL = ("name", "args", "id", "type")
_COUNTS = ("input_tokens", "output_tokens", "total_tokens")
_DETAILS = {
    "input_token_details": ("audio", "cache_creation", "cache_read"),
    "output_token_details": ("audio", "reasoning"),
}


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


# By module and class name: the class, its field names in order and as a set, and its check.
_Kind = tuple[type[BaseMessage], tuple[str, ...], set[str], Callable[[Fields], bool]]
_KINDS: dict[tuple[str, str], _Kind] = {}
_NAMES: dict[type, tuple[str, str]] = {}
_TEMPLATES = Templates()

_new = object.__new__
_set_fields = vars(BaseModel)["__dict__"].__set__
_set_fields_set = vars(BaseModel)["__pydantic_fields_set__"].__set__
_set_extra = vars(BaseModel)["__pydantic_extra__"].__set__
_set_private = vars(BaseModel)["__pydantic_private__"].__set__


def pack_message(message: Any) -> Ext | None:
    names = _NAMES.get(type(message))
    if names is None or message.__pydantic_extra__:
        return None
    try:
        payload = packb((names[0], names[1], message.__dict__, _METHOD), option=PACK_PLAIN)
    except MsgpackEncodeError:
        return None
    return Ext(EXT_PYDANTIC_V2, payload)


def load_message(payload: bytes) -> BaseMessage | None:
    """A new message that shares nothing mutable with any other."""
    key = xxh3_64_intdigest(payload)
    template = _TEMPLATES.get(key)
    if template is not None and template[0] == payload:
        _, cls, names, fields, containers = template
        fields = fields.copy()
        for name, copy in containers:
            fields[name] = copy()
    elif parsed := _parse(payload):
        cls, names, fields = parsed
        _TEMPLATES.offer(key, payload, cls, names, fields)
    else:
        return None
    message = _new(cls)
    _set_fields(message, fields)
    _set_fields_set(message, names.copy())
    _set_extra(message, {})
    _set_private(message, None)
    return message


def _parse(payload: bytes) -> tuple[type[BaseMessage], set[str], Fields] | None:
    try:
        # With no hook and no option, this fails on nested objects and on keys that are not text.
        module, name, fields, _ = unpackb(payload)
        cls, order, names, valid = _KINDS[module, name]
    except (MsgpackDecodeError, KeyError, TypeError, ValueError):
        return None
    if type(fields) is not dict or tuple(fields) != order:
        return None
    content, additional, metadata, _, name, identifier, *_ = fields.values()
    if not (
        (type(content) is str or _valid_blocks(content))
        and type(additional) is dict
        and type(metadata) is dict
        and (name is None or type(name) is str)
        and (type(identifier) is str or identifier is None)
        and valid(fields)
    ):
        return None
    return cls, names, fields


def _valid_blocks(content: Any) -> bool:
    return type(content) is list and all(type(block) in (dict, str) for block in content)


def _register(
    sample: BaseMessage, own: tuple[str, ...], validators: set[str], valid: Callable[[Fields], bool]
) -> None:
    """Turn the fast path on for a class, if the installed release is as this module assumes."""
    cls, order = type(sample), _COMMON + own
    hooks = cls.__pydantic_decorators__
    if (
        tuple(cls.model_fields) != order
        or set(hooks.model_validators) != validators
        or hooks.field_validators
        or hooks.field_serializers
        or hooks.model_serializers
        or hooks.computed_fields
        or cls.__pydantic_post_init__
    ):
        return
    key = _NAMES[cls] = cls.__module__, cls.__name__
    _KINDS[key] = cls, order, set(order), valid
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
