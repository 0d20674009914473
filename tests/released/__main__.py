"""Writes this schema version's databases: `make released`.

Run it only until the version is released. From then on its folder stands for the users' data, and
a test that fails on it has found a break in the format or in the fingerprints.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph_validated_saver.storage.schema import VERSION
from tests.support.postgres import PostgresServer, postgres_binaries

HERE = Path(__file__).resolve().parent


def fill(plain, encrypted):
    """Run the graphs in a folder that is then gone, as that of an earlier release would be."""
    with TemporaryDirectory() as folder:
        shutil.copytree(
            HERE.parent, Path(folder, "tests"), ignore=shutil.ignore_patterns("v[0-9]*")
        )
        command = [sys.executable, "-m", "tests.released.filling", plain, encrypted]
        subprocess.run(command, cwd=folder, check=True)


def dump(binaries, url):
    command = [binaries / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    # Comments, psql's own commands, and settings that only some servers know.
    return "".join(
        f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET"))
    )


def main():
    binaries = postgres_binaries()
    if binaries is None:
        raise SystemExit("PostgreSQL's server is not installed: put its initdb on PATH.")
    # Written elsewhere first, so that a failure leaves the old samples whole.
    with TemporaryDirectory() as temporary, PostgresServer(binaries) as server:
        folder = Path(temporary)
        # An encrypted database takes no plain writes, so it has files of its own.
        fill(folder / "sqlite.db", folder / "encrypted-sqlite.db")
        with server.database() as plain, server.database() as keyed:
            fill(plain, keyed)
            (folder / "postgres.sql").write_text(dump(binaries, plain), "utf-8")
            (folder / "encrypted-postgres.sql").write_text(dump(binaries, keyed), "utf-8")
        target = HERE / f"v{VERSION}"
        target.mkdir(exist_ok=True)
        for file in folder.iterdir():
            shutil.copyfile(file, target / file.name)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
