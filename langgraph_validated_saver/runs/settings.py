"""What a saver tells each of its runs."""

from __future__ import annotations

from dataclasses import dataclass

from ..validation.checker import Checker
from .graph_run import Director
from .session import OnBusy


@dataclass(frozen=True)
class Settings:
    checker: Checker
    on_busy: OnBusy
    lease_seconds: float
    director: Director | None = None
