"""Reading stored values without rebuilding the objects in them, in order to copy them.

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
from ormsgpack import Ext, unpackb

from ..._langgraph import names
from ..._langgraph.compat import EXT_TRANSCRIPT_REF
from .serializers import is_stock, is_stock_encrypted, without_cipher
from .unpacker import rebuild_send
from .wire import ANY_KEYS, MSGPACK

_STOCK = JsonPlusSerializer()


def share_stock_format(*serdes: SerializerProtocol) -> bool:
    """Whether all of these write LangGraph's own format, encrypted or not."""
    return all(is_stock(without_cipher(serde)) for serde in serdes)


def verbatim(serde: SerializerProtocol) -> SerializerProtocol:
    """A serializer like this stock one, with the same cipher, that leaves objects unopened."""
    unopened = _VerbatimSerializer(without_cipher(serde))
    if is_stock_encrypted(serde):
        return EncryptedSerializer(serde.cipher, unopened)
    return unopened


def opened(value: Any) -> Any:
    """Rebuild what was read verbatim. Only for LangGraph's bookkeeping, which has no user class."""
    return _STOCK.loads_typed(_STOCK.dumps_typed(value))


class _VerbatimSerializer:
    """Opens only what a saver itself must recognise: Sends, snapshots and transcript pointers."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        tag, payload = data
        if tag == MSGPACK:
            return self._unpack(payload)
        return self._serde.loads_typed(data)

    def _unpack(self, data: bytes) -> Any:
        return unpackb(data, ext_hook=self._object, option=ANY_KEYS)

    def _object(self, code: int, payload: bytes) -> Any:
        if code == EXT_DELTA_SNAPSHOT:
            return names.DeltaSnapshot(self._unpack(payload))
        if code == EXT_TRANSCRIPT_REF:
            return names.TranscriptRef(*self._unpack(payload))
        if code == EXT_CONSTRUCTOR_POS_ARGS:
            module, name, arguments = self._unpack(payload)[:3]
            if (module, name) == (Send.__module__, Send.__name__):
                return rebuild_send(self._serde, payload, arguments[1])
        return Ext(code, payload)
