"""Writes this schema version's databases: `make released`.

Run it only until the version is released. From then on its folder stands for the users' data, and
a test that fails on it has found a break in the format or in the fingerprints.
"""

import subprocess
from pathlib import Path

from langgraph_validated_saver.storage.schema import VERSION
from tests.faults.graphs import thread
from tests.released import graphs
from tests.support.postgres import PostgresServer, postgres_binaries

ORDER = {"order": graphs.Order(domain="example.org", years=2)}


def fill(database):
    with graphs.open_saver(database) as saver:
        graphs.renewal(saver).invoke(ORDER, thread("paused"))
        graphs.renewal(saver).invoke(ORDER, thread("pruned"))
        saver.prune(["pruned"])
        graphs.renewal(saver, days=60).invoke(ORDER, thread("accepted"))
        saver.accept(graphs.renewal(saver), thread("accepted"), reason="Harmless", by="release")
        graphs.search(saver).invoke({}, thread("progress"))
        graphs.functional(saver).invoke(21, thread("functional"))
        for kind in graphs.CHANNELS:
            # The plain chat is long enough to have a link that skips others.
            turns = 28 if kind == "chat" else 3
            for turn in range(turns):
                last = ["reply"] if turn == turns - 1 else None
                graph = graphs.chat(saver, kind)
                graph.invoke(graphs.question(turn), thread(kind), interrupt_before=last)
    with graphs.open_saver(database, encrypted=True) as saver:
        graphs.renewal(saver).invoke(ORDER, thread("encrypted"))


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
    folder = Path(__file__).parent / f"v{VERSION}"
    folder.mkdir(exist_ok=True)
    (folder / "sqlite.db").unlink(missing_ok=True)
    fill(folder / "sqlite.db")
    with PostgresServer(binaries) as server, server.database() as url:
        fill(url)
        (folder / "postgres.sql").write_text(dump(binaries, url), "utf-8")
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()
