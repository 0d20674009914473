"""The schema, as numbered migrations. A new database runs them all, in order.

A migration that has been released never changes. docs/storage.md says what each table is for.

`tk` is a hash of the thread id. Rows that a thread gains are numbered by its counter, in `seq`.
"""

from __future__ import annotations

from .backend import Transaction
from .migration_steps import AddColumn, AddTable, MigrationStep, RenameTable, RunPython, RunSql


def _outputs_view(later_columns: str = "") -> RunSql:
    """The step that creates the view `vs_outputs`. PostgreSQL keeps a replaced view's grants."""
    threads = "vs_thread_rows" if later_columns else "vs_threads"
    view = (
        "VIEW vs_outputs AS SELECT t.thread_id, j.node, j.step, {created_at} AS created_at, j.seq, "
        f"j.value{later_columns} FROM vs_json j JOIN {threads} t ON t.tk = j.tk WHERE j.live = 1"
    )
    as_text = "strftime('%Y-%m-%dT%H:%M:%fZ', j.created_at / 1e6, 'unixepoch')"
    return RunSql(
        "CREATE " + view.format(created_at=as_text),
        postgres="CREATE OR REPLACE " + view.format(created_at="to_timestamp(j.created_at / 1e6)"),
    )


# Release 0.1.
_VERSION_1: list[MigrationStep] = [
    AddTable("vs_schema", "version {int} NOT NULL"),
    AddTable(
        "vs_threads",
        "tk {bytes} NOT NULL, thread_id TEXT NOT NULL, epoch {int} NOT NULL, "
        "counter {int} NOT NULL, head {id}, status TEXT NOT NULL, waiting TEXT NOT NULL, "
        "waiting_key {int} NOT NULL, updated_at {int} NOT NULL, summary {int}, token {int}, "
        "owner TEXT, expires_at {int}",
        primary_key="tk",
        small_rows=True,
    ),
    RunSql("CREATE INDEX vs_threads_status ON vs_threads (status, updated_at, tk)"),
    RunSql("CREATE INDEX vs_threads_waiting ON vs_threads (waiting_key, status, updated_at, tk)"),
    AddTable(
        "vs_checkpoints",
        "tk {bytes} NOT NULL, ns {int} NOT NULL, id {id} NOT NULL, seq {int} NOT NULL, "
        "tags {int} NOT NULL, run {int}, parent {id}, origin TEXT NOT NULL, "
        "ns_name TEXT NOT NULL, record {bytes}, body {bytes} NOT NULL",
        primary_key="tk, ns, id",
    ),
    RunSql("CREATE INDEX vs_checkpoints_id ON vs_checkpoints (id, tags)"),
    RunSql("CREATE INDEX vs_checkpoints_run ON vs_checkpoints (run) WHERE run IS NOT NULL"),
    AddTable(
        "vs_writes",
        "tk {bytes} NOT NULL, checkpoint_id {id} NOT NULL, seq {int} NOT NULL, "
        "ns {int} NOT NULL, kind {int} NOT NULL, node TEXT NOT NULL, root_id {id}, "
        "body {bytes} NOT NULL",
        primary_key="tk, checkpoint_id, seq",
    ),
    AddTable(
        "vs_blobs",
        "tk {bytes} NOT NULL, chain {int} NOT NULL, seq {int} NOT NULL, base {int}, "
        "body {bytes} NOT NULL",
        primary_key="tk, chain, seq",
    ),
    AddTable(
        "vs_transcripts",
        "tk {bytes} NOT NULL, transcript {int} NOT NULL, position {int} NOT NULL, "
        "seq {int} NOT NULL, body {bytes} NOT NULL",
        primary_key="tk, transcript, position",
    ),
    AddTable(
        "vs_progress",
        "tk {bytes} NOT NULL, task {int} NOT NULL, label {bytes} NOT NULL, body {bytes} NOT NULL",
        primary_key="tk, task",
        small_rows=True,
    ),
    AddTable(
        "vs_events",
        "tk {bytes} NOT NULL, seq {int} NOT NULL, body {bytes} NOT NULL",
        primary_key="tk, seq",
        small_rows=True,
    ),
    AddTable(
        "vs_json",
        "tk {bytes} NOT NULL, seq {int} NOT NULL, live {int} NOT NULL, node TEXT NOT NULL, "
        "step {int} NOT NULL, created_at {int} NOT NULL, value {json} NOT NULL",
        primary_key="tk, seq",
        small_rows=True,
    ),
    AddTable(
        "vs_prints",
        "digest {bytes} NOT NULL, first_seen {int} NOT NULL, body {bytes} NOT NULL",
        primary_key="digest",
        small_rows=True,
    ),
    AddTable(
        "vs_print_uses",
        "tk {bytes} NOT NULL, digest {bytes} NOT NULL",
        primary_key="tk, digest",
        small_rows=True,
    ),
    RunSql("CREATE INDEX vs_print_uses_digest ON vs_print_uses (digest)"),
    _outputs_view(),
]


def _shut_out_first_release(tx: Transaction) -> None:
    """Leave a view under the old name of the threads' table, which fails with a plain message.

    A worker of release 0.1 that is already running never reads the schema version again, and it
    would resume a thread whose fingerprints it cannot compare. But before it runs, changes or
    deletes a thread it selects from `vs_threads`.
    """
    message = (
        "This database was upgraded by langgraph-validated-saver 0.2, so release 0.1 can no "
        "longer use it. Upgrade the package on this worker"
    )
    old_columns = (
        "tk, thread_id, epoch, counter, head, status, waiting, waiting_key, updated_at, summary, "
        "token, owner, expires_at"
    )
    if tx.postgres:
        tx.run(
            "CREATE FUNCTION vs_refuse_first_release() RETURNS boolean IMMUTABLE LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION '{message}'; END $$"
        )
        # As a constant, the call is made while the query is planned, whatever rows it asks for.
        failure = "vs_refuse_first_release()"
    else:
        # SQLite has no RAISE outside a trigger, but it quotes a JSON path that it cannot parse.
        failure = f"json_extract('{{}}', '{message}')"
    tx.run(f"CREATE VIEW vs_threads AS SELECT {old_columns} FROM vs_thread_rows WHERE {failure}")


# Release 0.2.
_VERSION_2: list[MigrationStep] = [
    RenameTable("vs_threads", "vs_thread_rows"),
    RunPython(_shut_out_first_release),
    # It stays empty on SQLite, where no reply to a commit can be lost.
    AddTable("vs_commits", "slot {int} NOT NULL, serial {int} NOT NULL", primary_key="slot"),
    AddColumn("vs_thread_rows", "graph TEXT"),
    AddColumn("vs_thread_rows", "built_at TEXT"),
    AddColumn("vs_thread_rows", "version TEXT"),
    AddColumn("vs_thread_rows", "metadata {bytes}"),
    AddColumn("vs_thread_rows", "head_links TEXT"),
    AddTable(
        "vs_accepted_changes",
        "id TEXT NOT NULL, created_at {int} NOT NULL, revoked_at {int}, body {bytes} NOT NULL",
        primary_key="id",
        small_rows=False,
    ),
    AddTable(
        "vs_answers",
        "tk {bytes} NOT NULL, seq {int} NOT NULL, checkpoint_id {id} NOT NULL, "
        "body {bytes} NOT NULL",
        primary_key="tk, seq",
    ),
    AddTable(
        "vs_repaired_ids",
        "tk {bytes} NOT NULL, seq {int} NOT NULL, id TEXT NOT NULL, kept_id TEXT",
        primary_key="tk, seq",
        small_rows=True,
    ),
    AddTable(
        "vs_kept_work",
        "tk {bytes} NOT NULL, id TEXT NOT NULL, checkpoint_id {id} NOT NULL, "
        "is_outdated {int} NOT NULL, body {bytes} NOT NULL",
        primary_key="tk, id",
    ),
    AddColumn("vs_json", "input {json}"),
    RunSql("DROP VIEW vs_outputs", postgres="SELECT 1"),
    _outputs_view(later_columns=", j.input"),
    AddTable("vs_settings", "name TEXT NOT NULL, value TEXT NOT NULL", primary_key="name"),
    AddTable(
        "vs_takeovers",
        "tk {bytes} NOT NULL, stamp TEXT NOT NULL",
        primary_key="tk",
        small_rows=True,
    ),
    AddTable(
        "vs_pruned_runs",
        "tk {bytes} NOT NULL, checkpoint_id {id} NOT NULL, run {int} NOT NULL",
        primary_key="tk, checkpoint_id",
        small_rows=True,
    ),
    RunSql("CREATE INDEX vs_pruned_runs_run ON vs_pruned_runs (run)"),
]

# The steps that lead to each schema version from the one before it.
MIGRATIONS = {1: _VERSION_1, 2: _VERSION_2}
