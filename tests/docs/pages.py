"""Reads the manual's pages and runs their code, as a reader would from top to bottom.

    python            runs, in one namespace for the page; if it begins "# name.py", is that file
    python fragment   is only compiled
    console           each "$ command" runs, and prints the lines under it
    text output       is what the block before it printed

In expected output, "…" stands for anything.
"""

import ast
import contextlib
import io
import os
import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
POSTGRES_URL = re.compile(r"""postgres(ql)?://[^\s"']*""")
RUNNABLE = ("python", "console")
_FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    kind: str
    text: str
    line: int


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text("utf-8")
    return [
        Block(found[2].strip(), textwrap.dedent(found[3]), text.count("\n", 0, found.start()) + 1)
        for found in _FENCE.finditer(text)
    ]


def prose_of(page: Path) -> str:
    return _FENCE.sub("", page.read_text("utf-8"))


def shows(printed: str, expected: str) -> bool:
    """Whether the expected text is in what was printed, however the two are wrapped."""
    parts = (re.escape(" ".join(part.split())) for part in expected.split("…"))
    return re.search(".*?".join(parts), " ".join(printed.split())) is not None


def run_page(page: Path, folder: Path, postgres_url: str = "") -> None:
    """Call it in a process of its own."""
    os.chdir(folder)
    sys.path[:0] = [str(folder), str(ROOT)]
    os.environ |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONIOENCODING": "utf-8",
        "COLUMNS": "200",
    }
    module = sys.modules["page"] = types.ModuleType("page")
    printed = ""
    for kind, text, line in blocks_of(page):
        where = f"{page.name}:{line}"
        if kind in RUNNABLE:
            text = POSTGRES_URL.sub(postgres_url, text)
        if kind == "python" and (name := re.match(r"# (\w+\.py)\n", text)):
            Path(name[1]).write_text(text, "utf-8")
        elif kind == "python":
            source = folder / f"line_{line}.py"
            source.write_text(text, "utf-8")
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(text, source, "exec"), vars(module))
            printed = output.getvalue()
        elif kind == "python fragment":
            compile(text, where, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        elif kind == "text output":
            assert shows(printed, text), f"{where} expects other output than:\n{printed}"
        elif kind == "console":
            _run_commands(text, where)


def _run_commands(text: str, where: str) -> None:
    for step in re.split(r"^\$ ", text.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        done = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        # A command may fail only where the page shows what it then prints.
        as_shown = shows(done.stdout, expected) if expected.strip() else done.returncode == 0
        assert as_shown, f"{where}: `{command}` exits with {done.returncode} after:\n{done.stdout}"
