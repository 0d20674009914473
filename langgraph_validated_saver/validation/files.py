"""Prompt and settings files that nodes read while they run."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property

from . import file_names
from .record import FileVersion
from .report import Change
from .snapshots import CODE_BYTES, FILE_PREFIX, Current


@dataclass(frozen=True)
class FileText:
    """One version of a file, as it is stored.

    Attributes:
        name: What the file is called in every release.
        content: A digest of its bytes. None if there is no such file.
        text: What a diff shows of it. None if it is binary or large, or may be private.
    """

    name: str
    content: str | None
    text: str | None

    @classmethod
    def of(cls, name: str, content: file_names.FileContent) -> FileText:
        """The version that has this content."""
        if content == file_names.ABSENT:
            return cls(name, None, None)
        return cls(name, content.digest.hex(), content.text)

    def like(self, earlier: FileText) -> FileText:
        """This version, with its text only if that of the earlier one was kept."""
        is_withheld = earlier.text is None and earlier.content is not None
        return replace(self, text=None) if is_withheld else self

    def change_to(self, now: FileText, node: str) -> Change:
        """The change from this version to a later one, as texts or else as digests."""
        if any(side.text is None and side.content is not None for side in (self, now)):
            before, after = (side.content and f"<{side.content[:12]}>" for side in (self, now))
            return Change(node, "file", self.name, before, after)
        return Change(node, "file", self.name, self.text, now.text)

    @cached_property
    def version(self) -> FileVersion:
        """What a record keeps of it."""
        digest = hashlib.sha256(json.dumps([self.name, self.content]).encode()).digest()
        return FileVersion(self.name, FILE_PREFIX + digest[:CODE_BYTES])

    def encode(self) -> bytes:
        """The bytes to store under `version.digest`."""
        return json.dumps([self.name, self.content, self.text]).encode()

    @classmethod
    def decode(cls, data: bytes) -> FileText:
        """The inverse of `encode`."""
        return cls(*json.loads(data))


def read_now(current: Current, name: str) -> FileText:
    """The file of this name as the graph at hand would read it."""
    return FileText.of(name, file_names.read(file_names.path_of(name, current.captures.folders)))
