"""Errors as a user of the command should see them."""

from __future__ import annotations

import sqlite3

from .. import (
    CorruptCheckpointError,
    SideEffectError,
    StaleCheckpointError,
    ThreadBusyError,
    UsageError,
    ValidatedSaverError,
)
from ..threads.transfer import IncompleteTransfer

# Exit statuses. The first is for a call that was right, and found or left a thread in trouble.
ATTENTION = 1
WRONG_CALL = 2


class UsersCodeError(UsageError):
    """The user's own code raised an error while a command ran it."""


def exit_code(error: ValidatedSaverError) -> int:
    """The exit status for an error: whether it is about a thread, or about the call."""
    of_threads = StaleCheckpointError, SideEffectError, ThreadBusyError, CorruptCheckpointError
    if isinstance(error, (*of_threads, IncompleteTransfer)):
        return ATTENTION
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error) and "CORRUPT" in getattr(cause, "sqlite_errorname", ""):
        return ATTENTION
    return WRONG_CALL
