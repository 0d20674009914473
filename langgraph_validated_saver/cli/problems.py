"""Errors as a user of the command should see them."""

from __future__ import annotations

import re
import sqlite3
import traceback
from pathlib import Path

from ..errors import (
    CorruptCheckpointError,
    SideEffectError,
    StaleCheckpointError,
    ThreadBusyError,
    ValidatedSaverError,
)
from ..threads.moving.foreign import OTHER_SERIALIZER
from ..threads.moving.outcomes import IncompleteTransfer

ATTENTION, WRONG_CALL = 1, 2

# The library's remedies name its own arguments.
_WORDS = {
    r"saver\.(threads|verify|rerun|accept|plan)\([^()]*\)": r"`validated-saver \1`",
    r"allow=\[([^\]]*)\]": lambda found: " ".join(
        f"--allow {name.strip()}" for name in found[1].split(",")
    ),
    r"the last row of the previous page, or its \.cursor": "the cursor of a row",
    r"force=True": "--force",
    r'renames=(\{"old": "new"\})?': "--rename OLD=NEW",
    r"\b(input|migrate|allow|context|reason|after|by)=": r"--\1",
    r" Pass default= if that is expected\.": "",
    r"Pass the (original )?EncryptedSerializer (that wrote it )?as serde=": (
        "Add --graph with a graph whose saver has the key"
    ),
    r"schema= applies": "--schema applies",
}


def in_command_words(text: str) -> str:
    def reworded(line: str) -> str:
        for pattern, words in _WORDS.items():
            line = re.sub(pattern, words, line)  # type: ignore[call-overload]
        return line

    if OTHER_SERIALIZER in text:
        text += "\nAdd --graph with a graph whose saver has the serializer that wrote this."
    # An indented line is a diff, or other text of the user's.
    return "\n".join(line if line.startswith(" ") else reworded(line) for line in text.split("\n"))


def exit_code(error: ValidatedSaverError) -> int:
    of_threads = StaleCheckpointError, SideEffectError, ThreadBusyError, CorruptCheckpointError
    if isinstance(error, (*of_threads, IncompleteTransfer)):
        return ATTENTION
    cause = error.__cause__
    is_damage = isinstance(cause, sqlite3.Error) and "CORRUPT" in getattr(
        cause, "sqlite_errorname", ""
    )
    return ATTENTION if is_damage else WRONG_CALL


def of_users_code(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own files that it passed."""
    said = f"{type(error).__name__}: {error}".removesuffix(": ")
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<")
        if (path := Path(frame.filename)).is_relative_to(Path.cwd())
        if not {"site-packages", __name__.partition(".")[0]} & set(path.parts)
    ]
    if not own or isinstance(error, SyntaxError):
        return said
    return f"{said} ({Path(own[-1].filename).relative_to(Path.cwd())}, line {own[-1].lineno})"
