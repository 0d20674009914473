"""Runs the benchmarks and prints their tables. With --write, it updates docs/performance.md."""

from __future__ import annotations

import argparse
import os
import time
import traceback
from contextlib import nullcontext

from tests.support.postgres import PostgresServer, postgres_binaries

from .bench import Bench
from .fingerprints import fingerprints
from .many import many_threads
from .memory import huge_value
from .proofs import proofs
from .reads import reads
from .report import Figures, machine, publish
from .runs import async_runs, sync_runs
from .scale import long_threads, progress_saves
from .serving import round_trips, serving
from .tracing import hook_costs, tracing

PARTS = {
    "runs": sync_runs,
    "async": async_runs,
    "serving": serving,
    "trips": round_trips,
    "reads": reads,
    "long": long_threads,
    "many": many_threads,
    "fingerprints": fingerprints,
    "proofs": proofs,
    "memory": huge_value,
    "tracing": tracing,
    "hooks": hook_costs,
    "progress": progress_saves,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="rounds per median (default: 3)")
    parser.add_argument("--quick", action="store_true", help="small sizes and one round")
    parser.add_argument("--sqlite", action="store_true", help="leave PostgreSQL out")
    parser.add_argument("--write", action="store_true", help="rewrite the page's figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}; use {', '.join(PARTS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.write and (arguments.quick or arguments.sqlite or not postgres_binaries()):
        parser.error("--write needs full sizes and both databases, so PostgreSQL's binaries too")
    return arguments


def run_part(name: str, bench: Bench, setting: Figures | None) -> None:
    """Print a part's figures. Given the machine's description, also write both to the page."""
    start = time.monotonic()
    figures = PARTS[name](bench)
    print(f"\n## {name} ({time.monotonic() - start:.0f} s)\n\n{figures.markdown}", flush=True)
    if setting:
        publish(name, figures)
        publish("machine", setting)


def main() -> None:
    arguments = parse_arguments()
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    binaries = None if arguments.sqlite else postgres_binaries()
    if not binaries and not arguments.sqlite:
        print("PostgreSQL's server is not installed, so only SQLite is measured.")
    with PostgresServer(binaries, durable=True) if binaries else nullcontext() as server:
        bench = Bench(server, arguments.quick, 1 if arguments.quick else arguments.rounds)
        setting = machine(server and server.url())
        print(setting.markdown, flush=True)
        failed = []
        for name in arguments.parts or PARTS:
            try:
                run_part(name, bench, setting if arguments.write else None)
            except Exception:  # The other parts still give their figures.
                traceback.print_exc()
                failed.append(name)
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
