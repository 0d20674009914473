"""A value written as its difference from an earlier one, its base.

A delta's first byte says what the rest is: the whole value, a splice of the base, or a zstd frame
with the base as its dictionary. docs/storage.md has the format.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

import zstandard

from .frames import MAX_VALUE_BYTES, Damaged, decompress, dictionary

WHOLE, SPLICE, DICTIONARY = b"\0", b"\1", b"\2"
_SPLICE = struct.Struct("<IIIB")  # kept from, kept to, kept suffix, length of the new head
# This many equal bytes are taken as shared text, and not as chance.
_PROBE = 48
# A search for where one value begins within another uses a longer sample.
_LONG_PROBE = 5 * _PROBE
_MAX_HEAD = 255
# Fetching and checking one more row is about as much work as reading this many bytes.
_LINK_COST = 256
PIECE_BYTES = 4 * 2**20

Buffer = bytearray | memoryview


def splice(head: bytes, start: int, stop: int, middle: bytes | memoryview, suffix: int) -> bytes:
    """The delta for head + base[start:stop] + middle + the last `suffix` bytes of base."""
    return SPLICE + _SPLICE.pack(start, stop, suffix, len(head)) + head + middle


def whole(value: bytes) -> Iterator[bytes]:
    """Deltas that give the value from nothing, one piece after the other.

    Storing a row makes several copies of it, which a huge value cannot afford.
    """
    view = memoryview(value)
    yield WHOLE + view[:PIECE_BYTES]
    for start in range(PIECE_BYTES, len(value), PIECE_BYTES):
        yield splice(b"", 0, start, view[start : start + PIECE_BYTES], 0)


def difference(base: bytes, value: bytes) -> bytes | None:
    """A delta from `base` to `value`, or None where they share too little."""
    # The value is `head` bytes, then `kept` bytes of the base from `start`, and then the rest.
    head, start = _header_length(value), _header_length(base)
    kept = _common_prefix(base, start, value, head)
    if kept < len(value) // 2:
        # A sliding window drops items from the front, so its first item lies further on.
        later_start = base.find(value[head : head + _LONG_PROBE], start + 1)
        if later_start > 0:
            shared = _common_prefix(base, later_start, value, head)
            if shared > kept:
                start, kept = later_start, shared
    if kept < len(value) // 2:
        # A subgraph's input, or a Send, wraps the base in a few more bytes.
        longer_head = value.find(base[start : start + _LONG_PROBE], 0, _MAX_HEAD + _LONG_PROBE)
        if 0 < longer_head <= _MAX_HEAD:
            shared = _common_prefix(base, start, value, longer_head)
            if shared > kept:
                head, kept = longer_head, shared
    suffix = _common_suffix(base, value, min(len(base) - start, len(value) - head) - kept)
    middle = memoryview(value)[head + kept : len(value) - suffix]
    # Compressing against the base reads all of it, which a small addition does not repay.
    if len(middle) > max(1024, len(value) // 64) and _shares_text(base, middle):
        return DICTIONARY + _compress_against(base, value)
    if len(middle) > len(value) * 3 // 4:
        return None
    return splice(value[:head], start, start + kept, middle, suffix)


def cost(delta: bytes, size: int) -> int:
    """Roughly the work of applying `delta` to get `size` bytes, in bytes read."""
    kind, rework = delta[:1], 0
    if kind == DICTIONARY:
        rework = size // 16
    elif kind == SPLICE:  # The suffix has to be moved.
        rework = _SPLICE.unpack_from(delta, 1)[2] // 256
    return _LINK_COST + len(delta) + rework


def rebuild(deltas: Iterable[bytes]) -> tuple[Buffer, int]:
    """The value that these deltas give, one after the other, and their cost."""
    buffer: Buffer = memoryview(b"")
    total = 0
    for delta in deltas:
        buffer = _apply(buffer, delta)
        if len(buffer) > MAX_VALUE_BYTES:
            raise Damaged("a delta gives an impossible size")
        total += cost(delta, len(buffer))
    return buffer, total


def _apply(base: Buffer, delta: bytes) -> Buffer:
    """Apply one delta, in place where that is possible.

    A base is copied once it has to change. From then on, an append costs only what it adds.
    """
    kind = delta[:1]
    if kind == WHOLE:
        return memoryview(delta)[1:]
    if kind == DICTIONARY:
        decompressor = zstandard.ZstdDecompressor(dict_data=dictionary(bytes(base)))
        return memoryview(decompress(decompressor, delta[1:]))
    if kind != SPLICE or len(delta) <= _SPLICE.size:
        raise Damaged("a delta is of no known kind")
    start, stop, suffix, head = _SPLICE.unpack_from(delta, 1)
    middle = 1 + _SPLICE.size + head
    if not start <= stop <= len(base) - suffix or middle > len(delta):
        raise Damaged("a delta points outside its base")
    if isinstance(base, memoryview):
        if len(delta) == 1 + _SPLICE.size and not suffix:
            return base[start:stop]
        base = bytearray(base)
    base[stop : len(base) - suffix] = memoryview(delta)[middle:]
    base[:start] = delta[middle - head : middle]
    return base


def _header_length(packed: bytes) -> int:
    """The size of a msgpack array's or map's header, which changes with every append."""
    if not packed:
        return 0
    if 0x80 <= packed[0] <= 0x9F:
        return 1
    return min({0xDC: 3, 0xDD: 5, 0xDE: 3, 0xDF: 5}.get(packed[0], 0), len(packed))


def _common_prefix(base: bytes, start: int, value: bytes, head: int) -> int:
    """How many bytes base[start:] and value[head:] begin alike with, found by bisection."""
    view = memoryview(base)
    low, high = 0, min(len(base) - start, len(value) - head)
    if value.startswith(view[start : start + high], head):
        return high
    while high - low > 1:
        middle = (low + high) // 2
        if value.startswith(view[start + low : start + middle], head + low):
            low = middle
        else:
            high = middle
    return low


def _common_suffix(base: bytes, value: bytes, limit: int) -> int:
    """How many bytes both end alike with, up to `limit`."""
    view, low, high = memoryview(base), 0, limit + 1
    while high - low > 1:
        middle = (low + high) // 2
        if value.startswith(view[len(base) - middle : len(base) - low], len(value) - middle):
            low = middle
        else:
            high = middle
    return low


def _shares_text(base: bytes, middle: memoryview) -> bool:
    """Whether most of five samples of `middle` occur in the base."""
    stride = (len(middle) - _PROBE) // 6
    samples = [bytes(middle[i * stride : i * stride + _PROBE]) for i in range(1, 6)]
    return sum(sample in base for sample in samples) >= 3


def _compress_against(base: bytes, value: bytes) -> bytes:
    # The window must reach back over the whole base, and the hash table must index it.
    bits = (len(base) + len(value)).bit_length()
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=min(max(bits, 10), 27), hash_log=min(max(bits - 2, 12), 24)
    )
    compressor = zstandard.ZstdCompressor(dict_data=dictionary(base), compression_params=parameters)
    return compressor.compress(value)
