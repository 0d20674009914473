"""The envelope of every stored byte string: compressed, then encrypted, then checksummed."""

from __future__ import annotations

import threading
import zlib
from typing import Any

import ormsgpack
import zstandard

from ..errors import UsageError
from .codec import Codec
from .vocabulary import VOCABULARY

MAX_VALUE_BYTES = 256 * 2**20
_MAX_FRAME_BYTES = MAX_VALUE_BYTES + 2**20
# Smaller payloads hardly shrink, and larger ones have enough history of their own.
_COMPRESS_FROM = 96
_VOCABULARY_UP_TO = 16_384
# The flags in a frame's first byte.
_COMPRESSED, _SEALED, _FROM_VOCABULARY = 1, 2, 4


class Damaged(Exception):
    """Stored bytes are not what was written. Callers turn this into CorruptCheckpointError."""


def dictionary(content: bytes) -> zstandard.ZstdCompressionDict:
    """Bytes that zstd may refer to as if they came before the data."""
    return zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


class _Zstd(threading.local):
    """One thread's compressors and decompressors, by flag. Threads cannot share them."""

    def __init__(self) -> None:
        words = dictionary(VOCABULARY)
        self.compressors = {
            _COMPRESSED: zstandard.ZstdCompressor(level=1),
            _FROM_VOCABULARY: zstandard.ZstdCompressor(level=3, dict_data=words),
        }
        self.decompressors = {
            _COMPRESSED: zstandard.ZstdDecompressor(),
            _FROM_VOCABULARY: zstandard.ZstdDecompressor(dict_data=words),
        }


_zstd = _Zstd()


def check_size(data: bytes, what: str, limit: int = MAX_VALUE_BYTES) -> None:
    """Refuse a value that is too large to store. `what` begins the message."""
    if len(data) > limit:
        raise UsageError(
            f"{what} takes {len(data) / 2**20:,.0f} MiB; the limit for one value is "
            f"{MAX_VALUE_BYTES // 2**20} MiB. Keep it in a file or a store, and its name in the "
            "state."
        )


def frame(codec: Codec, payload: bytes, place: bytes) -> bytes:
    """Wrap a payload for storing: a byte of flags, the payload, and a CRC-32.

    `place` names the row. It is checksummed too, so a damaged key column is noticed.
    """
    check_size(payload, "A stored row", _MAX_FRAME_BYTES)
    flags = 0
    if len(payload) >= _COMPRESS_FROM:
        method = _FROM_VOCABULARY if len(payload) <= _VOCABULARY_UP_TO else _COMPRESSED
        smaller = _zstd.compressors[method].compress(payload)
        if len(smaller) < len(payload):
            payload, flags = smaller, method
    if codec.encrypted:
        payload, flags = codec.seal(payload), flags | _SEALED
    header = flags.to_bytes()
    crc = zlib.crc32(payload, zlib.crc32(place + header))
    return b"".join((header, payload, crc.to_bytes(4)))


def unframe(codec: Codec, stored: bytes, place: bytes) -> bytes:
    """The payload that `frame` wrapped for this place.

    Raises:
        Damaged: The bytes or the place are not what they were.
        StorageError: The payload is encrypted, and the codec lacks its key.
    """
    if type(stored) is not bytes or len(stored) < 5:
        raise Damaged("a row is cut short")
    view = memoryview(stored)  # Slices of it copy nothing.
    if zlib.crc32(view[:-4], zlib.crc32(place)) != int.from_bytes(stored[-4:]):
        raise Damaged("a row fails its checksum")
    flags = stored[0]
    payload: bytes | memoryview = view[1:-4]
    if flags & _SEALED:
        payload = codec.unseal(bytes(payload))
    method = flags & ~_SEALED
    if not method:
        return bytes(payload)
    if method not in _zstd.decompressors:
        raise Damaged("a row is compressed in no known way")
    return decompress(_zstd.decompressors[method], payload)


def decompress(decompressor: zstandard.ZstdDecompressor, data: bytes | memoryview) -> bytes:
    """Decompress a zstd frame, unless it claims more than any value may take."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= _MAX_FRAME_BYTES:
            raise Damaged("a row claims an impossible size")
        return decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Damaged("a row does not decompress") from error


def unpack(payload: bytes) -> Any:
    """Decode a row's own fields, which are plain msgpack."""
    try:
        return ormsgpack.unpackb(payload)
    except ValueError as error:
        raise Damaged("a row does not decode") from error
