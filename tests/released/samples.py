"""Puts a copy of a released database where a test can use it."""

import shutil
from pathlib import Path

from tests.faults import raw

FOLDER = Path(__file__).parent
VERSIONS = sorted(folder.name for folder in FOLDER.glob("v*"))


def restore(version, database, encrypted=False):
    """Fill the empty `database`, and return it."""
    # Version 1 has its encrypted thread beside the others.
    prefix = "encrypted-" if encrypted and version != "v1" else ""
    if raw.is_postgres(database):
        with raw.connect(database) as connection:
            connection.execute((FOLDER / version / f"{prefix}postgres.sql").read_bytes())
    else:
        shutil.copyfile(FOLDER / version / f"{prefix}sqlite.db", database)
    return database
