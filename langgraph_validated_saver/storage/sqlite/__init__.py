"""The SQLite back end."""

from .backend import SqliteBackend

__all__ = ["SqliteBackend"]
