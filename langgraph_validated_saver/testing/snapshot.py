"""A graph's fingerprints as a text file, so that a pull request shows which nodes it changes."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UsageError
from .threads import listed

if TYPE_CHECKING:
    from ..capture.model import GraphPrint, NodePrint
    from .threads import Graph

UPDATE_FLAG = "--update-fingerprints"
_SEPARATOR = " | "
_STATE = "(state)"
_WHOLE = "(all)"


@dataclass
class FingerprintSnapshot:
    """What the `fingerprint_snapshot` fixture gives."""

    folder: Path
    default_name: str
    update: bool = False
    _used: set[Path] = field(default_factory=set, init=False)

    def __call__(self, graph: Graph, *, name: str | None = None, context: Any = None) -> None:
        """Fail unless the file matches the graph. `name` tells several graphs of a test apart."""
        __tracebackhide__ = True
        stem = self.default_name if name is None else f"{self.default_name}.{name}"
        path = self.folder / f"{_file_stem(stem)}.txt"
        if path in self._used:
            raise UsageError("This test has taken that snapshot already. Give each one a name=.")
        self._used.add(path)
        current = _render(_fingerprint(graph, context))
        if self.update:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join([*current, ""]), encoding="utf-8", newline="\n")
        elif not path.exists():
            raise AssertionError(f"There is no {path}. Make it with `pytest {UPDATE_FLAG}`.")
        elif complaint := _explain(path, path.read_text("utf-8", "replace").splitlines(), current):
            raise AssertionError(complaint)


def _fingerprint(graph: Graph, context: Any) -> GraphPrint:
    from ..saver import ValidatedSaver

    saver = getattr(graph, "checkpointer", None)
    if isinstance(saver, ValidatedSaver):  # its `nodes`, `ignore` and `packages` count
        return saver.fingerprint(graph, context=context)
    with ValidatedSaver() as default_saver:
        return default_saver.fingerprint(graph, context=context)


def _render(graph: GraphPrint) -> list[str]:
    """Every line names its node, so that any hunk of a diff does."""
    from ..capture.model import ALGORITHM

    rows = {row for path, node in graph.nodes.items() for row in _rows(path, node)}
    for prefix, level in graph.levels.items():
        for name, key in level.keys.items():
            kind = "required key" if key.required else "key"
            rows.add((prefix + _STATE, f"{kind} {name}", _digest(key.type + key.reducer.digest)))
    header = f"# Fingerprints, algorithm {ALGORITHM}. Rewrite with `pytest {UPDATE_FLAG}`."
    return [header, *sorted(_SEPARATOR.join(map(_on_one_line, row)) for row in rows)]


def _rows(path: str, node: NodePrint) -> Iterator[tuple[str, str, str]]:
    from ..capture.parts import REPEAT, SKIPPED, USE

    fingerprints = node.body, node.routes, node.ambient
    yield path, _WHOLE, _digest("".join(one.digest for one in fingerprints))
    for part in (part for one in fingerprints for part in one.parts):
        if part.kind not in (REPEAT, SKIPPED, USE):
            yield path, f"{part.kind} {part.name}", part.digest[:12]


def _deciding(lines: list[str]) -> set[str]:
    """The parts' lines only explain: renaming a helper changes them, and not its node."""
    marks = f"{_SEPARATOR}{_WHOLE}{_SEPARATOR}", f"{_STATE}{_SEPARATOR}"
    return {line for line in lines if any(mark in line for mark in marks)}


def _explain(path: Path, recorded: list[str], current: list[str]) -> str | None:
    remedy = f"If that is meant, run `pytest {UPDATE_FLAG}` and commit {path}."
    if recorded[:1] != current[:1]:
        return f"The snapshot was not made by this version of the fingerprint algorithm. {remedy}"
    changed = {line.partition(_SEPARATOR)[0] for line in _deciding(recorded) ^ _deciding(current)}
    if not changed:
        return None
    diff = [f"  {line}" for line in difflib.unified_diff(recorded, current, n=0, lineterm="")][2:]
    lines = [line for line in diff if line[3:].partition(_SEPARATOR)[0] in changed]
    return "\n".join([f"Fingerprints changed: {listed(changed)}.", *lines, remedy])


def _on_one_line(text: str) -> str:
    return "".join(c if c.isprintable() and c != "|" else f"\\u{ord(c):04x}" for c in text)


def _file_stem(name: str) -> str:
    """Test ids can hold anything. The digest keeps apart those that are cleaned up alike."""
    cleaned = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[:100]
    return name if cleaned == name else f"{cleaned}-{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:12]
