"""What a run notes about the tasks of the step that is under way."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from .write_context import Result


@dataclass
class StepNotes:
    """The notes of one step. Tasks are named by their ids. Each checkpoint begins new notes."""

    # What each task that has ended wrote.
    results: dict[str, Result] = field(default_factory=dict)
    # The tasks that took an answer, themselves or in a task that they called.
    answered: set[str] = field(default_factory=set)
    # The tasks whose subgraph was refused as stale. Nothing of them is stored.
    refused: set[str] = field(default_factory=set)
    # The tasks whose results could not be serialized. Only their errors are stored.
    unstorable: set[str] = field(default_factory=set)
    # The nodes whose outputs each task read.
    consulted: dict[str, set[str]] = field(default_factory=dict)
    # A digest of each @task's arguments.
    arguments: dict[str, bytes | None] = field(default_factory=dict)
    # The tasks that use progress, and how far each had got before this run.
    used_progress: set[str] = field(default_factory=set)
    resumed_from: dict[str, float | None] = field(default_factory=dict)
    # The tool calls of one task save to one row, so they take turns.
    progress_locks: dict[str, threading.Lock] = field(default_factory=dict)
    # Whether a task had side effects, where its own trace cannot tell, as for a reused result.
    known_side_effects: dict[str, bool] = field(default_factory=dict)
    # The namespaces of the subgraphs that the step has started.
    subgraph_namespaces: set[str] = field(default_factory=set)
    # The nodes that wait in each task's subgraph, and the outlines of those subgraphs.
    inner_waiting: dict[str, set[str]] = field(default_factory=dict)
    inner_outlines: set[str] = field(default_factory=set)
