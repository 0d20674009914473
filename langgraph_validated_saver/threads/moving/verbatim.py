"""Reading stored values without rebuilding the objects in them.

An object whose class is missing, changed or not on the allowlist is read as a bare dict, and a
copy would store that dict for good. So objects travel as the bytes that they are.
"""

from __future__ import annotations

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_DELTA_SNAPSHOT,
    JsonPlusSerializer,
)
from langgraph.types import Send
from ormsgpack import Ext, packb, unpackb

from ..._langgraph import names
from ..._langgraph.compat import EXT_TRANSCRIPT_REF
from ...storage.codec.stock import is_stock, is_stock_encrypted
from ...storage.codec.wire import MSGPACK, UNPACK

_STOCK = JsonPlusSerializer()


def inner(serde: Any) -> Any:
    return serde.serde if is_stock_encrypted(serde) else serde


def can_carry(*serdes: Any) -> bool:
    """Whether all of these write LangGraph's own format, encrypted or not."""
    return all(is_stock(inner(serde)) for serde in serdes)


def verbatim(serde: Any) -> SerializerProtocol:
    unopened = _Unopened(inner(serde))
    return EncryptedSerializer(serde.cipher, unopened) if is_stock_encrypted(serde) else unopened


def opened(value: Any) -> Any:
    """For LangGraph's own bookkeeping, which holds no class of the user's."""
    return _STOCK.loads_typed(_STOCK.dumps_typed(value))


class _Unopened:
    """Opens only what a saver itself must recognise."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._unpack(data[1]) if data[0] == MSGPACK else self._serde.loads_typed(data)

    def _unpack(self, data: bytes) -> Any:
        return unpackb(data, ext_hook=self._object, option=UNPACK)

    def _object(self, code: int, payload: bytes) -> Any:
        if code == EXT_DELTA_SNAPSHOT:
            return names.DeltaSnapshot(self._unpack(payload))
        if code == EXT_TRANSCRIPT_REF:
            return names.TranscriptRef(*self._unpack(payload))
        if code == EXT_CONSTRUCTOR_POS_ARGS:
            module, name, arguments = self._unpack(payload)[:3]
            if (module, name) == (Send.__module__, Send.__name__):
                node, argument, *rest = arguments
                timeout = self._serde.loads_typed((MSGPACK, packb(rest[0]))) if rest else None
                return Send(node, argument, timeout=timeout)
        return Ext(code, payload)
