"""What the rows of each table hold, for the operations that cover all of them.

Deleting, pruning, copying, re-keying and verifying know no table but through this module. To add a
table, add it to a migration and list it here; a test fails until both are done.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .backend import Row
from .schema import THREAD_TABLES

# A row by column name, without `tk`.
Columns = Mapping[str, Any]
# Gives the `place` that a frame in this row was made with (see `frames.frame`).
Place = Callable[[Columns], bytes]


def _columns(*names: str) -> Place:
    """The place that is these columns as text, with spaces between them."""
    return lambda row: " ".join(str(row[name]) for name in names).encode()


def _raw_column(name: str) -> Place:
    return lambda row: bytes(row[name])


_NOWHERE = _columns()


@dataclass(frozen=True)
class Table:
    """One table. If it has a `checkpoint_id` column, its rows are deleted with that checkpoint."""

    name: str
    # The columns that hold frames, each with its place. These are what encryption covers.
    frames: Mapping[str, Place] = field(default_factory=dict)
    # The frames whose payload is msgpack in which each list that ends in a text and bytes holds
    # a value of the user's serializer: its tag and its data.
    serialized: tuple[str, ...] = ()
    # Whether pruning keeps the rows of a checkpoint that it deletes. `delete_for_runs` does not.
    outlives_pruning: bool = False
    # For a table that all threads share, its columns.
    shared_columns: str = ""
    # What an import does with a shared row that the target has already.
    on_conflict: str = "ON CONFLICT DO NOTHING"

    @property
    def columns(self) -> list[str]:
        """Its columns in order, without `tk`."""
        return (self.shared_columns or THREAD_TABLES[self.name]).split(", ")

    def by_name(self, row: Row) -> dict[str, Any]:
        """A row, which is without `tk`, by column name."""
        return dict(zip(self.columns, row, strict=True))


CHECKPOINTS = Table(
    "vs_checkpoints",
    {
        "record": _columns("id"),
        "body": _columns("ns", "id", "tags", "run", "parent", "origin", "ns_name"),
    },
)
WRITES = Table(
    "vs_writes", {"body": _columns("checkpoint_id", "seq", "ns", "kind", "node", "root_id")}
)
BLOBS = Table("vs_blobs", {"body": _columns("chain", "seq", "base")})
JSON_VIEW = Table("vs_json")
PRINT_USES = Table("vs_print_uses")
EVENTS = Table("vs_events", {"body": _NOWHERE})

# The tables that hold a thread's data, by name.
OF_THREADS = {
    table.name: table
    for table in (
        CHECKPOINTS,
        WRITES,
        BLOBS,
        JSON_VIEW,
        PRINT_USES,
        EVENTS,
        Table("vs_transcripts", {"body": _columns("position")}, serialized=("body",)),
        Table("vs_progress", {"label": _NOWHERE, "body": _NOWHERE}, serialized=("body",)),
        Table("vs_answers", {"body": _NOWHERE}, serialized=("body",), outlives_pruning=True),
        Table("vs_repaired_ids"),
        Table("vs_kept_work", {"body": _columns("id")}, serialized=("body",)),
        Table("vs_pruned_runs", outlives_pruning=True),
        Table("vs_takeovers"),
    )
}

# The place of the one frame in a thread's own row.
THREAD_METADATA_PLACE = b"metadata"

# Captures, which are copied with the threads that use them.
CAPTURES = Table(
    "vs_prints", {"body": _raw_column("digest")}, shared_columns="digest, first_seen, body"
)
# What belongs to no thread, and is copied by every import between two of our databases.
OF_THE_DATABASE = (
    Table(
        "vs_accepted_changes",
        {"body": _columns("id")},
        shared_columns="id, created_at, revoked_at, body",
        on_conflict="ON CONFLICT (id) DO UPDATE SET "
        "revoked_at = coalesce(vs_accepted_changes.revoked_at, excluded.revoked_at)",
    ),
)
