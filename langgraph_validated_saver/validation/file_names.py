"""Prompt and settings files that a node reads while it runs: their names and their versions.

A file's name must mean the same file in the next release, which may live in another folder. So a
file in or beside the app's code is named relative to that code, one that was opened by a relative
path begins with "./", and only the others are named by their absolute path.

A folder that was listed counts as a file that holds its entries' names. It is named by a pattern:
"prompts/*.md" for the files of one kind, or "prompts/*" for all files and folders.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from ..capture import scrub, scrub_file

# A larger file counts by its digest, and has no diff.
MAX_TEXT_BYTES = 256 * 2**10
# A larger file is data, and does not count.
MAX_FILE_BYTES = 64 * 2**20
# How far above a code folder the app's own files may lie, as with src/app and prompts/.
_LEVELS_UP = 2
_IN_WORKING_FOLDER = "./"


class FileContent(NamedTuple):
    """One version of a file. `text` has its secrets masked, and is None if there is no diff."""

    digest: bytes
    text: str | None


def _content(data: bytes, text: str | None) -> FileContent:
    return FileContent(hashlib.sha256(b"file " + data).digest()[:16], text)


ABSENT = _content(b"\0absent", None)
TOO_LARGE = _content(b"\0too large", None)


def read(path: str) -> FileContent:
    """What a file holds now. Line endings and a byte order mark are no part of that."""
    if is_listing(path):
        return _listing(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # To read a pipe would take what the app waits for.
            return ABSENT
        if status.st_size > MAX_FILE_BYTES:
            return TOO_LARGE
        with open(path, "rb") as file:
            data = file.read()
    except (OSError, ValueError):
        return ABSENT
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return _content(data, None)
    if len(data) > MAX_TEXT_BYTES or "\0" in text:
        return _content(text.encode(), None)
    return _content(text.encode(), scrub_file(path, text))


def is_listing(path: str) -> bool:
    """Whether a path or a name stands for a folder's entries."""
    return os.path.basename(path).startswith("*") and not os.path.lexists(path)


def _listing(path: str) -> FileContent:
    """The names that a pattern matches, one on each line. Hidden ones and caches are left out."""
    folder, pattern = os.path.split(path)
    try:
        entries = sorted(os.listdir(folder))
    except (OSError, ValueError):
        return ABSENT
    shown = (name for name in entries if not name.startswith((".", "__pycache__")))
    data = b"\n".join(os.fsencode(name) for name in shown if name.endswith(pattern[1:]))
    text = data.decode(errors="replace")
    return _content(data, scrub(text) if len(data) <= MAX_TEXT_BYTES else None)


def _is_there(path: str) -> bool:
    return os.path.exists(os.path.dirname(path) if is_listing(path) else path)


def path_of(name: str, folders: Sequence[str]) -> str:
    """The file that a name means, for an app whose code is in `folders`."""
    if os.path.isabs(name) or name.startswith(_IN_WORKING_FOLDER) or not folders:
        return os.path.abspath(name)
    candidates = [os.path.normpath(os.path.join(folder, name)) for folder in folders]
    return next(filter(_is_there, candidates), candidates[0])


def name_of(path: str, folders: Sequence[str], was_relative: bool, is_mounted: bool) -> str:
    """The name under which a file is recorded.

    Args:
        path: Its absolute path.
        folders: The app's code folders.
        was_relative: Whether it was opened by a relative path.
        is_mounted: Whether the environment names it, so that it does not move with the code.
    """
    inside = [folder for folder in folders if is_inside(path, folder)]
    if not inside and was_relative:
        return _IN_WORKING_FOLDER + os.path.relpath(path).replace(os.sep, "/")
    beside = [folder for folder in folders if not is_mounted and _is_beside(path, folder)]
    for folder in inside or beside:
        name = os.path.relpath(path, folder).replace(os.sep, "/")
        if path_of(name, folders) == path:
            return name
    return path


def is_inside(path: str, folder: str) -> bool:
    """Whether an absolute path lies under a folder."""
    return path.startswith(os.path.join(folder, ""))


def _is_beside(path: str, folder: str) -> bool:
    for _ in range(_LEVELS_UP):
        folder = os.path.dirname(folder)
        is_root = folder == os.path.dirname(folder)
        if not is_root and is_inside(path, folder):
            return True
    return False
