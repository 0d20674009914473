"""Errors as a user of the command should see them."""

from __future__ import annotations

import re
import sqlite3

from .. import (
    CorruptCheckpointError,
    SideEffectError,
    StaleCheckpointError,
    ThreadBusyError,
    UsageError,
    ValidatedSaverError,
)
from ..threads.other_savers import OTHER_SERIALIZER
from ..threads.transfer import IncompleteTransfer

# Exit statuses. The first is for a call that was right, and found or left a thread in trouble.
ATTENTION = 1
WRONG_CALL = 2

# The library's remedies name its own arguments.
_WORDS = {
    r"saver\.(threads|questions|verify|rerun|accept|plan)\([^()]*\)": r"`validated-saver \1`",
    r"allow=\[([^\]]*)\]": lambda found: " ".join(
        f"--allow {name.strip()}" for name in found[1].split(",")
    ),
    r"the last row of the previous page, or its \.cursor": "the cursor of a row",
    r"the last question of the previous page, or its \.cursor": "the cursor of a question",
    r"saver\.accepted_changes\(\)": "`validated-saver accepted-changes`",
    r"force=True": "--force",
    r'renames=(\{"old": "new"\})?': "--rename OLD=NEW",
    r"\b(input|migrate|allow|context|reason|after|by)=": r"--\1",
    r" Pass default= if that is expected\.": "",
    r"Pass the (original )?EncryptedSerializer (that wrote it )?as serde=": (
        "Add --graph with a graph whose saver has the key"
    ),
    r"schema= applies": "--schema applies",
}


class UsersCodeError(UsageError):
    """The user's own code raised an error while a command ran it."""


def in_command_words(text: str) -> str:
    """A message of the library's, with commands and options for its methods and arguments."""

    def reworded(line: str) -> str:
        if line.startswith(" "):  # A diff, or other text of the user's.
            return line
        for pattern, words in _WORDS.items():
            line = re.sub(pattern, words, line)  # type: ignore[call-overload]
        return line

    if OTHER_SERIALIZER in text:
        text += "\nAdd --graph with a graph whose saver has the serializer that wrote this."
    return "\n".join(map(reworded, text.split("\n")))


def exit_code(error: ValidatedSaverError) -> int:
    """The exit status for an error: whether it is about a thread, or about the call."""
    of_threads = StaleCheckpointError, SideEffectError, ThreadBusyError, CorruptCheckpointError
    if isinstance(error, (*of_threads, IncompleteTransfer)):
        return ATTENTION
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error) and "CORRUPT" in getattr(cause, "sqlite_errorname", ""):
        return ATTENTION
    return WRONG_CALL
