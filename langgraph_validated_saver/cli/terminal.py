"""All that the command prints. Text is never read as markup, and control characters are escaped."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from .. import UsageError
from ..validation.report import printable
from ..views.formatting import plain

_DIFF_STYLES = {"      - ": "red", "      + ": "green"}
# A wider cell pushes the rest of its own row along, and not every row.
_WIDEST_COLUMN = 48
_COLUMN_GAP = 2
# A longer array gets a line for each item, which is several times faster to write.
_INDENTED_ITEMS = 100

# Some text, or some text and its style in rich's words, such as "bold red".
Cell = str | tuple[str, str]


def say(text: str = "", style: str = "") -> None:
    """Print a result."""
    _print([(line, style)] for line in text.split("\n"))


def note(text: str) -> None:
    """Print for the person at the terminal, and not for a program that reads the output."""
    _print(([line] for line in text.split("\n")), stderr=True)


def complain(text: str) -> None:
    """Print an error."""
    first, *rest = text.split("\n")
    _print([[("Error: ", "bold red"), first], *([line] for line in rest)], stderr=True)


def say_report(text: str) -> None:
    """Print a report of the library's, with its headings and diffs in colour."""

    def style(line: str) -> str:
        if line.startswith(" "):
            return _DIFF_STYLES.get(line[:8], "")
        return "bold"

    _print([(line, style(line))] for line in text.split("\n"))


def say_json(value: Any) -> None:
    """Print any value as strict JSON, in ASCII."""
    if isinstance(value, list) and len(value) > _INDENTED_ITEMS:
        text = "[\n  " + ",\n  ".join(json.dumps(plain(item)) for item in value) + "\n]"
    else:
        text = json.dumps(plain(value), indent=2)
    sys.stdout.write(text + "\n")


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Print aligned columns. No cell is cut or wrapped, so an id can always be copied."""
    lines = list(rows)
    if header:
        lines.insert(0, [(title, "bold") for title in header])
    sizes = [[cell_len(_styled(cell)[0]) for cell in line] for line in lines]
    widths = [
        max((size for size in column if size <= _WIDEST_COLUMN), default=0)
        for column in zip(*sizes, strict=True)
    ]
    _print(_padded(line, own, widths) for line, own in zip(lines, sizes, strict=True))


def _padded(line: Sequence[Cell], sizes: list[int], widths: list[int]) -> list[Cell]:
    """A row's cells with spaces between them. An empty column takes no room, nor does the end."""
    cells: list[Cell] = []
    spaces = 0
    for cell, size, width in zip(line, sizes, widths, strict=True):
        if size:
            cells += [" " * spaces, cell]
            spaces = max(width - size, 0) + _COLUMN_GAP
        elif width:
            spaces += width + _COLUMN_GAP
    return cells


def confirm(question: str, yes: bool) -> None:
    """Ask, unless `yes` is set, and end the command if the answer is not yes."""
    if yes:
        return
    sys.stderr.write(f"{printable(question)} [y/N] ")
    sys.stderr.flush()
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer or not sys.stdin.isatty():
        note("")  # No terminal has echoed the line break.
    if not answer:
        raise UsageError("There is nobody to ask, so nothing was changed. Pass --yes to go ahead.")
    if answer.strip().lower() not in ("y", "yes"):
        note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress_bar(
    label: str, total: int | None = None
) -> Iterator[tuple[Callable[[int], None], Callable[[int], None]]]:
    """Show a bar on a terminal. Gives a function that advances it, and one that sets its total."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield lambda count: None, lambda count: None
        return
    columns = TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count), lambda count: bar.update(task, total=count)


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
    if isinstance(cell, str):
        return printable(cell), ""
    return printable(cell[0]), cell[1]
