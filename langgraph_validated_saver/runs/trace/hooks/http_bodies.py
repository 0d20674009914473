"""Keeping a reply's body while the task reads it, and giving it back piece by piece.

A hook must not read a body itself: it may be endless, and the node may want only its start. So a
body is recorded as the pieces that were read, with b"" after the last one if its end was seen.
"""

from __future__ import annotations

import io
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

from ..recorder import MAX_KEPT_BYTES, current


class Body:
    """The pieces of a body that have been read so far."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: bytes) -> None:
        """Note a piece, or with b"" the end."""
        self._size += len(piece)
        if self._size <= MAX_KEPT_BYTES:
            self.pieces.append(piece)


def past_the_record() -> NoReturn:
    """Refuse to read on where the recorded task had stopped."""
    position = current()
    if position:
        position.recorder.before_unrecorded("reads a part of an HTTP reply")
    raise OSError("This reply comes from a trace, which does not have the rest of it.")


def recorded(pieces: Sequence[bytes]) -> Iterator[bytes]:
    """The pieces up to the body's end."""
    for piece in pieces:
        if not piece:
            return
        yield piece
    past_the_record()


class CopiedFile(io.RawIOBase):
    """Reads a socket's file, and notes what it has read."""

    def __init__(self, file: Any, body: Body) -> None:
        self._file = file
        self._body = body

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._file.read1(len(buffer))
        self._body.add(piece)
        buffer[: len(piece)] = piece
        return len(piece)

    def fileno(self) -> int:
        return int(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        super().close()


class RecordedFile(io.RawIOBase):
    """Stands for a socket, and for the file that `http.client` makes of it."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = recorded(pieces)
        self._rest = memoryview(b"")

    def makefile(self, mode: str) -> io.BufferedReader:
        """What `HTTPResponse` asks of its socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        piece, self._rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(piece)] = piece
        return len(piece)


class _CopiedStream:
    """Passes on the stream of an httpx response, sync or async, and notes what it has passed."""

    def __init__(self, stream: Any, body: Body) -> None:
        self._stream = stream
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        for piece in filter(None, self._stream):
            self._body.add(piece)
            yield piece
        self._body.add(b"")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            if piece:
                self._body.add(piece)
                yield piece
        self._body.add(b"")

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _RecordedStream:
    """The stream of an httpx response that comes from a trace."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        return recorded(self._pieces)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in recorded(self._pieces):
            yield piece


def copied_stream(httpx: ModuleType, stream: Any, body: Body) -> Any:
    """A stream for this release of httpx that notes, in `body`, what is read of `stream`."""
    return _for_httpx(_CopiedStream, httpx)(stream, body)


def recorded_stream(httpx: ModuleType, pieces: Sequence[bytes]) -> Any:
    """A stream for this release of httpx that gives recorded pieces."""
    return _for_httpx(_RecordedStream, httpx)(pieces)


@cache
def _for_httpx(cls: type, httpx: ModuleType) -> type:
    """httpx and httpx2 each insist on their own base classes."""
    return type(cls.__name__, (cls, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class UnrecordedContent:
    """The `content` of an aiohttp response from a trace, which has only what `read()` gave."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        past_the_record()

    def __aiter__(self) -> Any:
        past_the_record()
