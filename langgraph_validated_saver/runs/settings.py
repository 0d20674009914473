"""What a saver tells each of its runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ..validation.baseline import RecentReads
from ..validation.checker import Checker
from .corrections import OwnEdits
from .questions import GivenQuestions

if TYPE_CHECKING:
    from .graph_run import Director

OnBusy = Literal["raise", "wait", "allow"]


@dataclass(frozen=True)
class Settings:
    """A saver's settings, and what it remembers from one call to the next."""

    checker: Checker
    on_busy: OnBusy
    lease_seconds: float
    # Whether traces keep every reply.
    record: bool = False
    # Only the scratch saver of a repair has one.
    director: Director | None = None
    given_questions: GivenQuestions = field(default_factory=GivenQuestions)
    own_edits: OwnEdits = field(default_factory=OwnEdits)
    recent_reads: RecentReads = field(default_factory=RecentReads)
