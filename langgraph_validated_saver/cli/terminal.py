"""All that the command prints. Text is never read as markup, and control characters are escaped."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from typing import Any

import typer
from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from ..errors import UsageError
from ..validation.report import printable

STATUS_STYLES = {"paused": "yellow", "failed": "red", "abandoned": "red", "running": "cyan"}
_DIFF_STYLES = {"      - ": "red", "      + ": "green"}
# A wider cell pushes the rest of its own row along, and not every row.
_WIDEST_COLUMN = 48
# A longer array gets a line for each item, which is several times faster to write.
_INDENTED_ITEMS = 100

Cell = str | tuple[str, str]


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _print(lines: Iterable[Sequence[Cell]], stderr: bool = False) -> None:
    console = _console(stderr)
    styled = ([_styled(cell) for cell in line] for line in lines)
    if console.is_terminal:
        for line in styled:
            console.print(Text.assemble(*line))
    else:  # Many times faster, which matters for a list of all threads.
        console.file.writelines("".join(text for text, _ in line) + "\n" for line in styled)
        console.file.flush()


def _styled(cell: Cell) -> tuple[str, str]:
    return (printable(cell), "") if isinstance(cell, str) else (printable(cell[0]), cell[1])


def say(text: str = "", style: str = "") -> None:
    _print([(line, style)] for line in text.split("\n"))


def note(text: str) -> None:
    """For the person at the terminal, and not for a program that reads the output."""
    _print(([line] for line in text.split("\n")), stderr=True)


def complain(text: str) -> None:
    first, *rest = text.split("\n")
    _print([[("Error: ", "bold red"), first], *([line] for line in rest)], stderr=True)


def say_report(text: str) -> None:
    """A report of the library's, with its headings and diffs in colour."""

    def style(line: str) -> str:
        return _DIFF_STYLES.get(line[:8], "") if line.startswith(" ") else "bold"

    _print([(line, style(line))] for line in text.split("\n"))


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Aligned columns. No cell is cut or wrapped, so an id can always be copied."""
    lines: list[Sequence[Cell]] = [[(title, "bold") for title in header]] * bool(header)
    lines += rows
    sizes = [[cell_len(_styled(cell)[0]) for cell in line] for line in lines]
    widths = [
        max((size for size in column if size <= _WIDEST_COLUMN), default=0)
        for column in zip(*sizes, strict=True)
    ]

    def padded(line: Sequence[Cell], own: list[int]) -> list[Cell]:
        last = max((index for index, size in enumerate(own) if size), default=0)
        pairs = zip(widths, own, strict=True)
        gaps = [" " * (max(width - size, 0) + 2 * bool(width or size)) for width, size in pairs]
        return [part for pair in zip(line, gaps, strict=True) for part in pair][: 2 * last + 1]

    _print(map(padded, lines, sizes))


def plain(value: Any) -> Any:
    """Any stored value as strict JSON data."""
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    if type(value) is datetime:
        return value.isoformat()
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return {one.name: plain(getattr(value, one.name, None)) for one in fields(value)}
    with suppress(ValueError, TypeError):
        converted = to_jsonable_python(value, bytes_mode="base64", fallback=repr)
        if type(converted) is not type(value):
            return plain(converted)
    return repr(value)


def say_json(value: Any) -> None:
    if isinstance(value, list) and len(value) > _INDENTED_ITEMS:
        text = "[\n  " + ",\n  ".join(json.dumps(plain(item)) for item in value) + "\n]"
    else:
        text = json.dumps(plain(value), indent=2)
    sys.stdout.write(text + "\n")


def brief(value: Any, width: int = 80) -> str:
    """A value on one line."""
    text = value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{int(seconds // size)} {unit} ago"
    return "just now"


def amount(done: float | None, total: float | None) -> str:
    numbers = [f"{number:,.10g}" for number in (done, total) if number is not None]
    return "saved" if done is None else " of ".join(numbers)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    sys.stderr.write(f"{printable(question)} [y/N] ")
    sys.stderr.flush()
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer or not sys.stdin.isatty():
        note("")
    if not answer:
        raise UsageError("There is nobody to ask, so nothing was changed. Pass --yes to go ahead.")
    if answer.strip().lower() not in ("y", "yes"):
        note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress_bar(
    label: str, total: int | None = None
) -> Iterator[tuple[Callable[[int], None], Callable[[int], None]]]:
    """Gives a function that advances the bar, and one that sets its total."""
    console = _console(stderr=True)
    columns = TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    quiet = not console.is_terminal
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=quiet)
    task = bar.add_task(label, total=total)
    if not quiet:
        bar.start()
    try:
        yield lambda count: bar.advance(task, count), lambda count: bar.update(task, total=count)
    finally:
        if not quiet:
            bar.stop()
