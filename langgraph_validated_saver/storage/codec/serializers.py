"""What kind of serializer the user has passed: LangGraph's own, an encrypting one, or another."""

from __future__ import annotations

import hashlib
from typing import Any, TypeGuard

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from ..._langgraph.names import SAFE_MSGPACK_TYPES

_PROBE_TEXT = "is this text readable once it is serialized"
# Random-looking, so that a compressor leaves it as it is.
_PROBE_BYTES = hashlib.shake_128(b"probe").digest(256)


class PlainDataSerializer(JsonPlusSerializer):
    """Reads the user's objects as plain data, and imports and constructs nothing of theirs.

    It is for looking at a database whose app is not loaded. Dates, messages and the other types
    on LangGraph's list of safe ones are still rebuilt.
    """

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)


def _behaves_as(serde: object, cls: Any) -> bool:
    """Whether `serde` is a `cls` whose two methods are neither overridden nor patched."""
    return isinstance(serde, cls) and all(
        getattr(getattr(serde, method), "__func__", None) is getattr(cls, method)
        for method in ("dumps_typed", "loads_typed")
    )


def is_stock_encrypted(serde: object) -> TypeGuard[EncryptedSerializer]:
    """Whether this is LangGraph's `EncryptedSerializer`, unaltered."""
    return _behaves_as(serde, EncryptedSerializer)


def is_stock(serde: object) -> bool:
    """Whether this is LangGraph's `JsonPlusSerializer`, unaltered."""
    # A release that renames these attributes loses the fast path, not its allowlist.
    return (
        _behaves_as(serde, JsonPlusSerializer)
        and not getattr(serde, "_custom_unpack_ext_hook", True)
        and hasattr(serde, "_allowed_msgpack_modules")
    )


def without_cipher(serde: SerializerProtocol) -> SerializerProtocol:
    """The serializer inside a stock `EncryptedSerializer`, or else `serde` itself."""
    if is_stock_encrypted(serde):
        return serde.serde
    return serde


def may_rebuild(serde: Any, module: str, name: str) -> bool:
    """Whether a stock serializer's allowlist lets it import and call this class."""
    allowed = serde._allowed_msgpack_modules
    if allowed is True or (module, name) in SAFE_MSGPACK_TYPES:
        return True
    return (module, name) in (allowed or ())


def encrypts(serde: SerializerProtocol) -> bool:
    """Whether the serializer hides what it is given.

    A wrapper need not inherit from `EncryptedSerializer`, so an unknown serializer is tried out:
    it encrypts if neither a text nor some bytes can be found in what it makes of them.
    """
    if isinstance(serde, EncryptedSerializer):
        return True
    if is_stock(serde) or _PROBE_TEXT.encode() in serde.dumps_typed({"probe": _PROBE_TEXT})[1]:
        return False
    return not (keeps_bytes(serde) and _PROBE_BYTES in serde.dumps_typed(_PROBE_BYTES)[1])


def keeps_bytes(serde: SerializerProtocol) -> bool:
    """Whether the serializer gives bytes back, as one that writes JSON does not."""
    try:
        return bool(serde.loads_typed(serde.dumps_typed(_PROBE_BYTES)) == _PROBE_BYTES)
    except (TypeError, ValueError):
        return False
