"""The tables. docs/storage.md says what each is for."""

from __future__ import annotations

from ..errors import StorageError
from .backend import Transaction

VERSION = 1

# Every key but that of vs_prints starts with `tk`, a hash of the thread id. Rows that a thread
# gains are numbered by its counter, in `seq`.
_STATEMENTS = """
CREATE TABLE vs_schema (version {int} NOT NULL);
CREATE TABLE vs_threads (
  tk {bytes} PRIMARY KEY, thread_id TEXT NOT NULL, epoch {int} NOT NULL, counter {int} NOT NULL,
  head {id}, status TEXT NOT NULL, waiting TEXT NOT NULL, waiting_key {int} NOT NULL,
  updated_at {int} NOT NULL, summary {int}, token {int}, owner TEXT, expires_at {int}){narrow};
CREATE INDEX vs_threads_status ON vs_threads (status, updated_at, tk);
CREATE INDEX vs_threads_waiting ON vs_threads (waiting_key, status, updated_at, tk);
CREATE TABLE vs_checkpoints (
  tk {bytes} NOT NULL, ns {int} NOT NULL, id {id} NOT NULL, seq {int} NOT NULL,
  tags {int} NOT NULL, run {int}, parent {id}, origin TEXT NOT NULL, ns_name TEXT NOT NULL,
  record {bytes}, body {bytes} NOT NULL, PRIMARY KEY (tk, ns, id));
CREATE INDEX vs_checkpoints_id ON vs_checkpoints (id, tags);
CREATE INDEX vs_checkpoints_run ON vs_checkpoints (run) WHERE run IS NOT NULL;
CREATE TABLE vs_writes (
  tk {bytes} NOT NULL, checkpoint_id {id} NOT NULL, seq {int} NOT NULL, ns {int} NOT NULL,
  kind {int} NOT NULL, node TEXT NOT NULL, root_id {id}, body {bytes} NOT NULL,
  PRIMARY KEY (tk, checkpoint_id, seq));
CREATE TABLE vs_blobs (
  tk {bytes} NOT NULL, chain {int} NOT NULL, seq {int} NOT NULL, base {int},
  body {bytes} NOT NULL, PRIMARY KEY (tk, chain, seq));
CREATE TABLE vs_transcripts (
  tk {bytes} NOT NULL, transcript {int} NOT NULL, position {int} NOT NULL, seq {int} NOT NULL,
  body {bytes} NOT NULL, PRIMARY KEY (tk, transcript, position));
CREATE TABLE vs_progress (
  tk {bytes} NOT NULL, task {int} NOT NULL, label {bytes} NOT NULL, body {bytes} NOT NULL,
  PRIMARY KEY (tk, task)){narrow};
CREATE TABLE vs_events (
  tk {bytes} NOT NULL, seq {int} NOT NULL, body {bytes} NOT NULL, PRIMARY KEY (tk, seq)){narrow};
CREATE TABLE vs_json (
  tk {bytes} NOT NULL, seq {int} NOT NULL, live {int} NOT NULL, node TEXT NOT NULL,
  step {int} NOT NULL, created_at {int} NOT NULL, value {json} NOT NULL,
  PRIMARY KEY (tk, seq)){narrow};
CREATE TABLE vs_prints (
  digest {bytes} PRIMARY KEY, first_seen {int} NOT NULL, body {bytes} NOT NULL){narrow};
CREATE TABLE vs_print_uses (
  tk {bytes} NOT NULL, digest {bytes} NOT NULL, PRIMARY KEY (tk, digest)){narrow};
CREATE INDEX vs_print_uses_digest ON vs_print_uses (digest);
CREATE VIEW vs_outputs AS
  SELECT t.thread_id, j.node, j.step, {created_at} AS created_at, j.seq, j.value
  FROM vs_json j JOIN vs_threads t ON t.tk = j.tk WHERE j.live = 1
"""
_SQLITE = {
    "int": "INTEGER",
    "bytes": "BLOB",
    "id": "TEXT",
    "json": "TEXT",
    "narrow": " WITHOUT ROWID",
    "created_at": "strftime('%Y-%m-%dT%H:%M:%fZ', j.created_at / 1e6, 'unixepoch')",
}
_POSTGRES = {
    "int": "BIGINT",
    "bytes": "BYTEA",
    "id": 'TEXT COLLATE "C"',
    "json": "JSONB",
    "narrow": "",
    "created_at": "to_timestamp(j.created_at / 1e6)",
}

# The tables that hold a thread's data, with their columns after `tk`.
THREAD_TABLES = {
    "vs_checkpoints": "ns, id, seq, tags, run, parent, origin, ns_name, record, body",
    "vs_writes": "checkpoint_id, seq, ns, kind, node, root_id, body",
    "vs_blobs": "chain, seq, base, body",
    "vs_transcripts": "transcript, position, seq, body",
    "vs_progress": "task, label, body",
    "vs_events": "seq, body",
    "vs_json": "seq, live, node, step, created_at, value",
    "vs_print_uses": "digest",
}
TABLES = (*THREAD_TABLES, "vs_threads", "vs_prints")


def target(table: str) -> str:
    """The table and all its columns, for an INSERT."""
    return f"{table} (tk, {THREAD_TABLES[table]})"


def is_current(tx: Transaction, location: str) -> bool:
    """Whether the tables exist. Raises if they are of a version that this release cannot read."""
    if tx.postgres:
        # A catalog query, because to_regclass may answer from a cache older than our lock.
        exists = (
            "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "WHERE c.relname = 'vs_schema' AND n.nspname = current_schema()"
        )
    else:
        exists = "SELECT 1 FROM sqlite_master WHERE name = 'vs_schema'"
    if not tx.rows(exists):
        return False
    version = tx.rows("SELECT max(version) FROM vs_schema")[0][0]
    if type(version) is not int or version < 1:
        raise StorageError(f"{location} is damaged: it has no schema version. Restore a backup.")
    if version != VERSION:
        raise StorageError(
            f"{location} has schema version {version}, which is newer than this release of "
            f"langgraph-validated-saver reads ({VERSION}). Upgrade the package. "
            "The database was not changed."
        )
    return True


def create(tx: Transaction, location: str) -> None:
    """Create the tables. The caller holds a lock that keeps other creators out."""
    if not is_current(tx, location):
        for statement in _STATEMENTS.format(**_POSTGRES if tx.postgres else _SQLITE).split(";"):
            tx.run(statement)
        tx.run("INSERT INTO vs_schema VALUES (?)", (VERSION,))
