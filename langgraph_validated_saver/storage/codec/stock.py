"""Tells whether a serializer is LangGraph's own, unaltered, and what it may rebuild."""

from __future__ import annotations

from typing import Any, TypeGuard

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer


def _behaves_as(serde: object, cls: Any) -> bool:
    return (
        isinstance(serde, cls)
        and getattr(serde.dumps_typed, "__func__", None) is cls.dumps_typed
        and getattr(serde.loads_typed, "__func__", None) is cls.loads_typed
    )


def is_stock_encrypted(serde: object) -> TypeGuard[EncryptedSerializer]:
    return _behaves_as(serde, EncryptedSerializer)


def is_stock(serde: object) -> bool:
    # A release that renames these attributes loses the fast path, not its allowlist.
    return (
        _behaves_as(serde, JsonPlusSerializer)
        and not getattr(serde, "_custom_unpack_ext_hook", True)
        and hasattr(serde, "_allowed_msgpack_modules")
    )


def may_rebuild(serde: Any, module: str, name: str) -> bool:
    """Whether a stock serializer's allowlist lets it import and call this class of the user's."""
    allowed = serde._allowed_msgpack_modules
    return allowed is True or (module, name) in (allowed or ())
