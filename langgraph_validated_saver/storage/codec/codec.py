"""One serializer's bytes, unencrypted, so that they can be diffed and compressed first."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import (
    EXT_CONSTRUCTOR_POS_ARGS,
    EXT_DELTA_SNAPSHOT,
    EXT_PYDANTIC_V2,
    JsonPlusSerializer,
)
from langgraph.types import Send
from ormsgpack import Ext, MsgpackDecodeError, MsgpackEncodeError, packb, unpackb

from ...errors import StorageError
from .messages import load_message, pack_message
from .misfits import find_misfits
from .stock import is_stock, is_stock_encrypted, may_rebuild
from .wire import MSGPACK, PACK, UNPACK, scan


class Packed(NamedTuple):
    """A serialized value. `classes` names, as "module:name", the user's classes inside it."""

    tag: str
    data: bytes
    classes: tuple[str, ...] = ()


_NULL = Packed("null", b"")
# A named tuple's own constructor costs more than packing a small value.
_packed = tuple.__new__


class Codec:
    """Gives and takes the bytes of `serde`, leaving its encryption to `seal` and `unseal`."""

    __slots__ = ("_cipher", "_serde", "_stock", "encrypted")

    def __init__(self, serde: SerializerProtocol | None = None) -> None:
        self._cipher: CipherProtocol | None = None
        if is_stock_encrypted(serde):
            self._cipher, serde = serde.cipher, serde.serde
        self._serde = JsonPlusSerializer() if serde is None else serde
        self._stock = is_stock(self._serde)
        self.encrypted = self._cipher is not None

    def dumps(self, value: Any) -> Packed:
        if not self._stock or isinstance(value, (bytes, bytearray)):
            return Packed(*self._serde.dumps_typed(value))
        if value is None:
            return _NULL
        classes: set[tuple[str, str]] = set()

        def pack_object(item: Any) -> Any:
            return pack_message(item) or self._pack_other(item, classes)

        try:
            data = packb(value, default=pack_object, option=PACK)
        except MsgpackEncodeError as error:
            if "surrogate" in str(error) and _is_json(value):
                # msgpack cannot hold a lone surrogate. The serializer's JSON reader keeps it.
                text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
                return Packed("json", text.encode("utf-8", "surrogatepass"))
            return self._dumps_unusual(value)
        return _packed(Packed, (MSGPACK, data, self._names(classes) if classes else ()))

    def _pack_other(self, item: Any, classes: set[tuple[str, str]]) -> Any:
        if type(item) is Send and item.timeout is None:
            # An agent's Send carries its whole history.
            call = (Send.__module__, Send.__name__, (item.node, item.arg))
            payload = packb(
                call, default=lambda x: pack_message(x) or self._pack_other(x, classes), option=PACK
            )
            return Ext(EXT_CONSTRUCTOR_POS_ARGS, payload)
        tag, data = self._serde.dumps_typed(item)
        if tag != MSGPACK:
            raise TypeError("only the whole value can be pickled")
        return scan(data, classes)

    def _dumps_unusual(self, value: Any) -> Packed:
        """For a value with a lone surrogate, one that needs pickle, or one that must fail."""
        tag, data = self._serde.dumps_typed(value)
        if tag != MSGPACK:
            return Packed(tag, data)
        classes: set[tuple[str, str]] = set()
        try:
            scan(data, classes)
        except (MsgpackDecodeError, ValueError):
            classes.clear()  # As with the stock savers, the error comes when the value is read.
        return Packed(tag, data, self._names(classes))

    def _names(self, classes: set[tuple[str, str]]) -> tuple[str, ...]:
        return tuple(sorted(":".join(cls) for cls in classes if may_rebuild(self._serde, *cls)))

    def loads(self, tag: str, data: bytes) -> Any:
        if tag == MSGPACK and self._stock:
            return unpackb(data, ext_hook=self._load_object, option=UNPACK)
        return self._serde.loads_typed((tag, data))

    def _load_object(self, code: int, payload: bytes) -> Any:
        # The four message classes are on the serializer's built-in allowlist, in strict mode too.
        if code == EXT_PYDANTIC_V2 and (message := load_message(payload)) is not None:
            return message
        if code == EXT_DELTA_SNAPSHOT:
            empty = self._serde.loads_typed((MSGPACK, packb(Ext(code, packb(None)))))
            return type(empty)(self.loads(MSGPACK, payload))
        return self._serde.loads_typed((MSGPACK, packb(Ext(code, payload))))

    def misfits(self, tag: str, data: bytes) -> list[tuple[str, str]]:
        """The stored objects that can no longer be rebuilt, as ("module:name", reason)."""
        return find_misfits(self._serde, data) if self._stock and tag == MSGPACK else []

    def seal(self, data: bytes) -> bytes:
        """Encrypt `data`, with the cipher's name in front. Without a cipher, return it as it is."""
        if self._cipher is None:
            return data
        name, ciphertext = self._cipher.encrypt(data)
        return name.encode() + b"\0" + ciphertext

    def unseal(self, data: bytes) -> bytes:
        """Decrypt what an encrypting codec sealed."""
        if self._cipher is None:
            raise StorageError(
                "This data is encrypted and the saver has no key. Pass the EncryptedSerializer "
                "that wrote it as serde=."
            )
        name, _, ciphertext = bytes(data).partition(b"\0")
        try:
            return self._cipher.decrypt(name.decode(), ciphertext)
        except Exception as error:  # Each cipher has errors of its own.
            raise StorageError(
                f"This data cannot be decrypted ({type(error).__name__}): the key or the cipher "
                "is not the one that wrote it. Pass the original EncryptedSerializer as serde=."
            ) from error


def _is_json(value: Any) -> bool:
    """Whether JSON gives this value back. The reader takes a dict with "lc" for an object."""
    if type(value) is dict:
        return all(type(key) is str and key != "lc" and _is_json(v) for key, v in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
