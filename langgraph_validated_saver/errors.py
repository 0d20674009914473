"""The errors and the warning that this package raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class ValidatedSaverError(Exception):
    """The base of every error raised here."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.args), self.__dict__


def _restore(cls: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = cls.__new__(cls)
    error.args = args
    return error


class UsageError(ValidatedSaverError, ValueError):
    """An argument is wrong, or past a limit. Nothing was changed."""


class ThreadNotFoundError(UsageError, LookupError):
    """No such thread is stored.

    Attributes:
        thread_id: The id that was asked for.
    """

    def __init__(self, thread_id: str) -> None:
        super().__init__(
            f"No thread {thread_id[:200]!r} is stored in this database. "
            "Check the id and the database; saver.threads() lists what is there."
        )
        self.thread_id = thread_id


class StorageError(ValidatedSaverError):
    """The database cannot be opened, reached or written."""


class GraphNotFoundError(ValidatedSaverError):
    """A run began whose graph the saver could not see, so it cannot be validated."""


class UnsupportedVersionError(ValidatedSaverError):
    """The installed LangGraph lacks a private name that this package relies on."""


class StaleCheckpointError(ValidatedSaverError):
    """A thread holds results that the graph would not produce. Nothing was run or saved.

    Attributes:
        report: The `Report` of what changed.
    """

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class StaleAnswerError(StaleCheckpointError):
    """An answer was not applied, because it may have been meant for another question.

    Attributes:
        questions: The thread's open questions and breakpoints, each a `Question`.
    """

    def __init__(self, message: str, report: Any = None, questions: Sequence[Any] = ()) -> None:
        super().__init__(message, report)
        self.questions = list(questions)


class RepairError(ValidatedSaverError, ValueError):
    """A repair or an accept cannot be carried out. The thread is as it was."""


class SideEffectError(ValidatedSaverError):
    """A repair would repeat or orphan something that a node has done. The thread is as it was.

    Attributes:
        nodes: The paths of those nodes and tools, as `allow=` takes them.
    """

    def __init__(self, message: str, nodes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.nodes = tuple(nodes)


class ThreadBusyError(ValidatedSaverError):
    """Another run holds the thread, or has taken it over.

    Attributes:
        thread_id: The thread.
    """

    def __init__(self, message: str, thread_id: str = "") -> None:
        super().__init__(message)
        self.thread_id = thread_id


class OutputNotFoundError(ValidatedSaverError, LookupError):
    """The node has no stored output.

    Attributes:
        available: The nodes that have one.
    """

    def __init__(self, message: str, available: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.available = tuple(available)


class CorruptCheckpointError(ValidatedSaverError):
    """Stored bytes fail their checksum.

    Attributes:
        thread_id: The thread that they belong to.
        last_good: The id of its newest checkpoint that still reads, or None.
    """

    def __init__(self, message: str, thread_id: str = "", last_good: str | None = None) -> None:
        super().__init__(message)
        self.thread_id = thread_id
        self.last_good = last_good


class StaleCheckpointWarning(UserWarning):
    """A thread went on although it is stale, or could not be checked in full.

    Attributes:
        report: The `Report` of what changed.
    """

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report
