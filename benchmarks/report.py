"""Formats figures as Markdown and puts them between their markers in the performance page."""

from __future__ import annotations

import os
import platform
import re
import sqlite3
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psycopg

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


class Figures(NamedTuple):
    """What one part of the benchmark gives: Markdown, and perhaps the page's chart."""

    markdown: str
    chart: str | None = None


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    return f"{_rounded(seconds)} s" if seconds >= 1 else f"{_rounded(seconds * 1000)} ms"


def size(count: int) -> str:
    return f"{_rounded(count / 1e6)} MB" if count >= 1e6 else f"{count / 1e3:.0f} KB"


def ratio(value: float, target: float | None = None) -> str:
    """A ratio, in bold if it is below its target."""
    text = f"{_rounded(value)}x"
    if target is None:
        return text
    return f"{text} (target {target:g})" if value >= target else f"**{text}, misses {target:g}**"


def under(seconds: float, limit: float) -> str:
    """A time, in bold if it is over its limit."""
    target = f"{limit:g} s" if limit >= 1 else f"{limit * 1000:g} ms"
    text = duration(seconds)
    return f"{text} (target {target})" if seconds < limit else f"**{text}, misses {target}**"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table with aligned columns."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine(postgres_url: str | None) -> Figures:
    """The hardware and the releases that are being measured."""
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    if postgres_url:
        with psycopg.connect(postgres_url) as connection:
            release = connection.info.parameter_status("server_version").split()[0]
        software.append(f"PostgreSQL {release} on loopback")
    packages = ("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres")
    software += [f"{package} {version(package)}" for package in packages]
    processor = named[1] if named else platform.machine()
    return Figures(
        f"Measured on {platform.system()} with {os.cpu_count()} cores ({processor}):\n"
        f"{', '.join(software)}."
    )


def publish(part: str, figures: Figures) -> None:
    """Replace what stands between a part's markers in the page."""
    opening, closing = f"<!-- {part} -->\n", f"<!-- /{part} -->"
    before, _, rest = PAGE.read_text().partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise LookupError(f"{PAGE} has no place for {part}: add {opening.strip()} and {closing}.")
    PAGE.write_text(f"{before}{opening}\n{figures.markdown}\n\n{closing}{after}")
    if figures.chart:
        CHART.write_text(figures.chart)
