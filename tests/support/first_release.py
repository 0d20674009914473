"""Runs code under release 0.1.0 itself, taken from the repository's history, in a child process.

The code can import `langgraph_validated_saver` and `tests.*` as they were then, and whatever is in
`cwd`. A test of an upgrade writes its app there, so that both releases run the same file.
"""

from __future__ import annotations

import atexit
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .processes import ROOT, finish, start_python

COMMIT = "556db62"


@functools.cache
def source_folder() -> Path:
    """The files of that commit, unpacked once for each test process."""
    command = ["git", "archive", COMMIT, "langgraph_validated_saver", "tests", "examples"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"Commit {COMMIT} is not in this clone: run git fetch --unshallow.")
    folder = Path(tempfile.mkdtemp(prefix="validated-saver-0.1.0-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def start_first_release(code: str, *args: object, cwd: Path | None = None, env=None):
    """A running process with text pipes, for a `with` block. See `start_python`."""
    folder = source_folder()
    # Python puts the working folder first on its path, so that must not be this checkout.
    assert cwd is None or not (cwd / "langgraph_validated_saver").exists()
    environment = {**(env or {}), "PYTHONPATH": str(folder)}
    return start_python(code, *args, cwd=cwd or folder, env=environment)


def run_first_release(code: str, *args: object, cwd: Path | None = None, env=None) -> str:
    """Run `code` to its end and return what it printed."""
    with start_first_release(code, *args, cwd=cwd, env=env) as process:
        return finish(process)
