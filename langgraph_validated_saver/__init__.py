"""A LangGraph checkpointer that refuses to resume a thread whose results have gone stale."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    CorruptCheckpointError,
    GraphNotFoundError,
    OutputNotFoundError,
    RepairError,
    SideEffectError,
    StaleAnswerError,
    StaleCheckpointError,
    StaleCheckpointWarning,
    StorageError,
    ThreadBusyError,
    ThreadNotFoundError,
    UnsupportedVersionError,
    UsageError,
    ValidatedSaverError,
)

if TYPE_CHECKING:
    from .capture import DEFAULT_IGNORE, config_hash, declare
    from .proof.results import Proof, Proofs
    from .repair.plan import Plan
    from .runs.outputs import Output
    from .runs.progress import Progress, progress
    from .runs.questions import Question
    from .saver import ValidatedSaver
    from .storage.events import Event
    from .storage.integrity import Damage
    from .threads.deleting import Expiry
    from .threads.listing import ThreadInfo
    from .threads.questions import Answer
    from .threads.releases import Release
    from .threads.timeline import Timeline, TimelineEntry
    from .threads.transfer import Transfer
    from .validation.accepted import AcceptedChange
    from .validation.migrations import Migration
    from .validation.report import Change, Report
    from .validation.survey import Survey

# Imported on first use: pytest loads this package's plugin in every project that has it.
_HOMES = {
    "AcceptedChange": ".validation.accepted",
    "Answer": ".threads.questions",
    "Change": ".validation.report",
    "DEFAULT_IGNORE": ".capture",
    "Damage": ".storage.integrity",
    "Event": ".storage.events",
    "Expiry": ".threads.deleting",
    "Migration": ".validation.migrations",
    "Output": ".runs.outputs",
    "Plan": ".repair.plan",
    "Progress": ".runs.progress",
    "Proof": ".proof.results",
    "Proofs": ".proof.results",
    "Question": ".runs.questions",
    "Release": ".threads.releases",
    "Report": ".validation.report",
    "Survey": ".validation.survey",
    "ThreadInfo": ".threads.listing",
    "Timeline": ".threads.timeline",
    "TimelineEntry": ".threads.timeline",
    "Transfer": ".threads.transfer",
    "ValidatedSaver": ".saver",
    "config_hash": ".capture",
    "declare": ".capture",
    "progress": ".runs.progress",
}

__all__ = [
    "DEFAULT_IGNORE",
    "AcceptedChange",
    "Answer",
    "Change",
    "CorruptCheckpointError",
    "Damage",
    "Event",
    "Expiry",
    "GraphNotFoundError",
    "Migration",
    "Output",
    "OutputNotFoundError",
    "Plan",
    "Progress",
    "Proof",
    "Proofs",
    "Question",
    "Release",
    "RepairError",
    "Report",
    "SideEffectError",
    "StaleAnswerError",
    "StaleCheckpointError",
    "StaleCheckpointWarning",
    "StorageError",
    "Survey",
    "ThreadBusyError",
    "ThreadInfo",
    "ThreadNotFoundError",
    "Timeline",
    "TimelineEntry",
    "Transfer",
    "UnsupportedVersionError",
    "UsageError",
    "ValidatedSaver",
    "ValidatedSaverError",
    "config_hash",
    "declare",
    "progress",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
