"""The PostgreSQL back end. Importing it needs the `postgres` extra."""

from .backend import PostgresBackend

__all__ = ["PostgresBackend"]
