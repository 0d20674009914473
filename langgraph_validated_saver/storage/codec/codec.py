"""The codec: serializing and encrypting as two steps, so that values can be diffed between them."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from ormsgpack import MsgpackDecodeError

from ...errors import StorageError
from .misfits import find_misfits
from .packer import Packer, UnstorableValueError
from .serializers import (
    encrypts,
    is_stock,
    is_stock_encrypted,
    keeps_bytes,
    may_rebuild,
    without_cipher,
)
from .unpacker import Unpacker
from .verbatim import verbatim
from .wire import MSGPACK, ClassName, unpack_unopened


class Packed(NamedTuple):
    """A serialized value."""

    # The serializer's name for the encoding, such as "msgpack".
    tag: str
    data: bytes
    # The user's classes inside it, each as "module:qualname".
    classes: tuple[str, ...] = ()


_NULL = Packed("null", b"")
# A named tuple's own constructor costs more than packing a small value.
_new_tuple = tuple.__new__
# How `EncryptedSerializer` tags encrypted bytes. The cipher's name follows.
_ENCRYPTED_BYTES = "bytes+"


class Codec:
    """Wraps the user's serializer, by default LangGraph's.

    `dumps` and `loads` leave out a stock `EncryptedSerializer`'s cipher. Whole rows go through
    `seal` and `unseal` instead, once they are compressed.
    """

    def __init__(self, serde: SerializerProtocol | None = None) -> None:
        self.serde = serde or JsonPlusSerializer()
        self._inner = without_cipher(self.serde)
        # Whether values are in LangGraph's own format, which this package reads and writes itself.
        self.is_stock = is_stock(self._inner)
        self._unpacker = Unpacker(self._inner)

    @cached_property
    def encrypted(self) -> bool:
        """Whether rows are sealed. Finding out may call the serializer, so it waits for a use."""
        return encrypts(self.serde)

    @cached_property
    def verbatim(self) -> Codec:
        """A codec that leaves the user's objects unopened, where the format allows that."""
        if not self.is_stock:
            return self
        return Codec(verbatim(self.serde))

    def dumps(self, value: Any, *, big_ints: bool = False) -> Packed:
        """Serialize a value. `big_ints` admits integers past 64 bits, as metadata may hold.

        Raises:
            UnstorableValueError: The value cannot be stored, or would come back as another.
        """
        if not self.is_stock or isinstance(value, (bytes, bytearray)):
            return Packed(*self._inner.dumps_typed(value))
        if value is None:
            return _NULL
        packer = Packer(self._inner, big_ints)
        try:
            data = packer.pack(value)
        except UnstorableValueError as error:
            return self._dumps_another_way(value, error)
        names = self._names(packer.classes) if packer.classes else ()
        return _new_tuple(Packed, (MSGPACK, data, names))

    def _dumps_another_way(self, value: Any, error: UnstorableValueError) -> Packed:
        """For a value with a lone surrogate, and for a serializer with `pickle_fallback`."""
        has_surrogate = "surrogate" in str(error)
        if has_surrogate and _is_json(value):
            # msgpack cannot hold a lone surrogate. The serializer's JSON reader keeps it.
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            return Packed("json", text.encode("utf-8", "surrogatepass"))
        if not has_surrogate and not getattr(self._inner, "pickle_fallback", False):
            raise error
        tag, data = self._inner.dumps_typed(value)
        if tag != MSGPACK:
            return Packed(tag, data)
        if not has_surrogate:  # The serializer saw no reason to pickle what it would garble.
            raise error
        classes: set[ClassName] = set()
        try:
            unpack_unopened(data, classes)
        except (MsgpackDecodeError, ValueError):
            classes.clear()  # As with the stock savers, the error comes when the value is read.
        return Packed(tag, data, self._names(classes))

    def _names(self, classes: set[ClassName]) -> tuple[str, ...]:
        allowed = (cls for cls in classes if may_rebuild(self._inner, cls.module, cls.name))
        return tuple(sorted(map(str, allowed)))

    def loads(self, tag: str, data: bytes | bytearray | memoryview) -> Any:
        """The value that `dumps`, or the serializer itself, gave these bytes for."""
        if tag == MSGPACK and self.is_stock:
            return self._unpacker.unpack(data)
        return self.serde.loads_typed((tag, bytes(data)))

    def misfits(self, tag: str, data: bytes) -> list[tuple[str, str]]:
        """The stored objects that can no longer be rebuilt, as ("module:name", reason)."""
        if tag == MSGPACK and self.is_stock:
            return find_misfits(self._inner, data)
        return []

    def seal(self, data: bytes) -> bytes:
        """Encrypt `data` through the serializer.

        The result is the cipher's name, NUL and the ciphertext. For a serializer that tags its
        output in another way, it is NUL, that tag, NUL and the ciphertext.
        """
        if is_stock_encrypted(self.serde):
            cipher, ciphertext = self.serde.cipher.encrypt(data)
            return b"\0".join((cipher.encode(), ciphertext))
        plain = data if self._seals_bytes else data.decode("latin-1")
        tag, ciphertext = self.serde.dumps_typed(plain)
        if tag.startswith(_ENCRYPTED_BYTES):
            header = tag.removeprefix(_ENCRYPTED_BYTES)
        else:
            header = f"\0{tag}"
        return b"\0".join((header.encode(), ciphertext))

    @cached_property
    def _seals_bytes(self) -> bool:
        return keeps_bytes(self.serde)

    def unseal(self, data: bytes) -> bytes:
        """Decrypt what an encrypting codec sealed.

        Raises:
            StorageError: The saver has no key, or another one.
        """
        if not self.encrypted:
            raise StorageError(
                "This data is encrypted and the saver has no key. Pass the EncryptedSerializer "
                "that wrote it as serde=."
            )
        cipher, _, ciphertext = bytes(data).partition(b"\0")
        try:
            if cipher:
                plain = self._decrypt(cipher.decode(), ciphertext)
            else:
                tag, _, ciphertext = ciphertext.partition(b"\0")
                plain = self.serde.loads_typed((tag.decode(), ciphertext))
        except Exception as error:  # Each cipher has errors of its own.
            raise StorageError(
                f"This data cannot be decrypted ({type(error).__name__}): the key or the cipher "
                "is not the one that wrote it. Pass the original EncryptedSerializer as serde=."
            ) from error
        if isinstance(plain, str):
            return plain.encode("latin-1")
        return bytes(plain)

    def _decrypt(self, cipher: str, ciphertext: bytes) -> Any:
        if is_stock_encrypted(self.serde):  # The serializer inside it need not know bytes.
            return self.serde.cipher.decrypt(cipher, ciphertext)
        return self.serde.loads_typed((_ENCRYPTED_BYTES + cipher, ciphertext))


def _is_json(value: Any) -> bool:
    """Whether JSON gives this value back. The reader takes a dict with "lc" for an object."""
    if type(value) is dict:
        if "lc" in value or not all(type(key) is str for key in value):
            return False
        return all(map(_is_json, value.values()))
    if type(value) in (list, tuple):
        return all(map(_is_json, value))
    return type(value) in (str, int, float, bool, type(None))
