"""Deltas round-trip, and a decoder that is fed rubbish says so, in bounded time and memory.

A checksum would stop nearly all of these inputs, so each gets a valid one.
"""

import random
import struct
import tracemalloc
import zlib
from contextlib import suppress

import ormsgpack
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.workloads import prose
from langgraph_validated_saver import UsageError, ValidatedSaver
from langgraph_validated_saver.storage import delta, frames
from langgraph_validated_saver.storage.blobs import Blobs, Inline, Ref, blob_row
from langgraph_validated_saver.storage.codec import Codec
from langgraph_validated_saver.storage.connect import open_backend
from langgraph_validated_saver.storage.frames import Damaged, frame, unframe
from langgraph_validated_saver.storage.rows import CheckpointRow, Kind, TaskNote, WriteRow
from langgraph_validated_saver.storage.store import Store
from langgraph_validated_saver.validation.record import Record
from langgraph_validated_saver.validation.snapshots import Source
from tests.faults.graphs import put, thread

CODEC = Codec()
TRIES = 4000
ITEMS = [prose(300, seed) for seed in range(40)]
BASE = ormsgpack.packb(ITEMS)
SLOTS = {"small": Inline("msgpack", b"\x01"), "large": Ref("msgpack", 1, 2, 3000, 7)}
# Headers that claim billions of items, and nesting without end.
HOSTILE = [
    b"\xdd\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b"\xc6\xff\xff\xff\xff",
    b"\x91" * 5000,
]


def mutations(samples, seed):
    chance = random.Random(seed)
    for _ in range(TRIES):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            # Structure is densest at the front.
            at = chance.randrange(chance.choice([min(24, len(data)), len(data)]) + 1)
            new = chance.choice([chance.randbytes(1)] * 6 + [b"", chance.randbytes(9), *HOSTILE])
            data[at : at + chance.choice([0, 1, 1, 1, 4, len(data)])] = new
        yield bytes(data)


def fuzz(decode, samples, seed):
    """Any error but `Damaged` fails the test."""
    for sample in samples:
        decode(sample)
    accepted = 0
    tracemalloc.start()
    try:
        for data in mutations(samples, seed):
            with suppress(Damaged):
                decode(data)
                accepted += 1
        assert tracemalloc.get_traced_memory()[1] < frames.MAX_VALUE_BYTES + 2**22
    finally:
        tracemalloc.stop()
    assert 0 < accepted < TRIES


def applied(base, link):
    return delta.rebuild([delta.WHOLE + base, link])[0]


EDITS = {
    "append": [*ITEMS, "more"],
    "slide": [*ITEMS[2:], "more"],
    "insert": [*ITEMS[:20], "more", *ITEMS[20:]],
    "shorten": ITEMS[:10],
    "shuffle": random.Random(1).sample(ITEMS, len(ITEMS)),
    "wrap": {"id": 7, "messages": ITEMS, "left": 25},
    "repeat": [ITEMS, ITEMS, ITEMS],
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_usual_edit_takes_a_small_delta(edit):
    value = ormsgpack.packb(EDITS[edit])
    link = delta.difference(BASE, value)
    assert applied(BASE, link) == value
    assert len(link) < 300


pieces = st.lists(
    st.binary(max_size=6)
    | st.sampled_from([b"\xdc", b"\xdd", b"a" * 700, BASE[:900], BASE[3:2500]]),
    max_size=6,
).map(b"".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(pieces, pieces)
def test_any_delta_gives_its_value_back(base, value):
    link = delta.difference(base, value) or delta.WHOLE + value
    assert applied(base, link) == value


def test_fuzzed_deltas():
    links = [delta.difference(BASE, ormsgpack.packb(value)) for value in EDITS.values()]
    fuzz(lambda link: applied(BASE, link), links, 1)


def sealed(framed):
    return framed + zlib.crc32(framed).to_bytes(4)


def test_fuzzed_frames():
    samples = [frame(CODEC, payload, b"")[:-4] for payload in (b"tiny", BASE[:500], BASE * 2)]
    # Flag 2 means encrypted, which asks for the key instead.
    fuzz(
        lambda data: unframe(CODEC, sealed(bytes(b & ~2 for b in data[:1]) + data[1:]), b""),
        samples,
        2,
    )


@pytest.mark.parametrize(
    "row",
    [
        CheckpointRow("", "id", 1, 0, None, "parent", "step", None, SLOTS["small"], SLOTS),
        WriteRow("id", 1, 0, Kind.OUTPUT, "node", None, "t", "", 1, [*SLOTS.items()], TaskNote()),
    ],
    ids=["checkpoint", "write"],
)
def test_fuzzed_rows(row, mocker):
    spy = mocker.patch("langgraph_validated_saver.storage.rows.frame", wraps=frame)
    _, *keys, _ = row.columns(CODEC, b"key")
    _, payload, place = spy.call_args.args

    def decode(data):
        slots = type(row).read(CODEC, (*keys, frame(CODEC, data, place))).slots
        for slot in dict(slots).values():
            assert type(slot.data) is bytes if type(slot) is Inline else type(slot.seq) is int

    fuzz(decode, [payload], 3)


def test_fuzzed_records():
    record = Record(Source(b"g" * 16, b""), classes=frozenset({("app:Order", "shape")}))
    record = record.using("plan", 1, 1).using("outer/ask", 2, 4)
    fuzz(Record.decode, [record.encode()], 4)


def test_a_frame_that_would_fill_the_memory_is_not_unpacked():
    header = b"\x28\xb5\x2f\xfd\xe0" + struct.pack("<Q", 2**40)
    assert zstandard.frame_content_size(header + b"\x01\0\0") == 2**40
    with pytest.raises(Damaged, match="impossible size"):
        unframe(CODEC, sealed(b"\x01" + header + b"\x01\0\0"), b"")


@pytest.mark.parametrize(("base", "problem"), [(2, "does not end"), (1, "missing")])
def test_a_chain_that_loops_or_breaks_is_damage(base, problem):
    blobs = Blobs(Store(open_backend(":memory:"), CODEC), b"key")
    _, chain, seq, *rest = blob_row(CODEC, b"key", 1, 2, base, delta.splice(b"", 0, 0, b"x", 0))
    blobs.take([[(seq, chain, *rest)]])
    with pytest.raises(Damaged, match=problem):
        blobs.read(SLOTS["large"])


def test_a_value_past_the_limit_is_refused_and_nothing_is_stored():
    saver = ValidatedSaver()
    with pytest.raises(UsageError, match=r"'scan' takes .* the limit for one value is 256 MiB"):
        put(saver, "t", {"scan": bytes(frames.MAX_VALUE_BYTES + 1)})
    assert saver.get_tuple(thread()) is None
