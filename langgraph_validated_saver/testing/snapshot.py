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
    from ..compare import GraphFingerprint, NodeFingerprint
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


def _fingerprint(graph: Graph, context: Any) -> GraphFingerprint:
    from ..saver import ValidatedSaver

    saver = getattr(graph, "checkpointer", None)
    if isinstance(saver, ValidatedSaver):  # its `nodes`, `ignore` and `packages` count
        return saver.fingerprint(graph, context=context)
    with ValidatedSaver() as default_saver:
        return default_saver.fingerprint(graph, context=context)


def _render(graph: GraphFingerprint) -> list[str]:
    """Every line names its node, so that any hunk of a diff does."""
    from ..compare import fingerprint_of

    rows = {row for path, node in graph.nodes.items() for row in _rows(path, node)}
    for prefix, level in graph.levels.items():
        for name, key in level.keys.items():
            kind = "required key" if key.required else "key"
            digest = _digest(key.type + fingerprint_of(key.reducer).digest)
            rows.add((prefix + _STATE, f"{kind} {name}", digest))
    return [_header(), *sorted(_SEPARATOR.join(map(_on_one_line, row)) for row in rows)]


def _header() -> str:
    from ..compare import RULES_VERSION

    return f"# Fingerprints, algorithm {RULES_VERSION}. Rewrite with `pytest {UPDATE_FLAG}`."


def _rows(path: str, node: NodeFingerprint) -> Iterator[tuple[str, str, str]]:
    fingerprints = node.body, node.routes, node.ambient
    yield path, _WHOLE, _digest("".join(one.digest for one in fingerprints))
    for part in (part for one in fingerprints for part in one.parts):
        yield path, f"{part.kind} {part.name}", part.digest[:12]


def _deciding(lines: list[str]) -> set[str]:
    """The parts' lines only explain: renaming a helper changes them, and not its node."""
    marks = f"{_SEPARATOR}{_WHOLE}{_SEPARATOR}", f"{_STATE}{_SEPARATOR}"
    return {line for line in lines if any(mark in line for mark in marks)}


def _explain(path: Path, recorded: list[str], current: list[str]) -> str | None:
    remedy = f"If that is meant, run `pytest {UPDATE_FLAG}` and commit {path}."
    changed = {line.partition(_SEPARATOR)[0] for line in _deciding(recorded) ^ _deciding(current)}
    if not changed:
        return None
    if recorded[:1] != current[:1]:
        return _explain_upgrade(path, recorded, current)
    diff = [f"  {line}" for line in difflib.unified_diff(recorded, current, n=0, lineterm="")][2:]
    lines = [line for line in diff if line[3:].partition(_SEPARATOR)[0] in changed]
    return "\n".join([f"Fingerprints changed: {listed(changed)}.", *lines, remedy])


def _explain_upgrade(path: Path, recorded: list[str], current: list[str]) -> str:
    """Another release gives code other digests. Those of values hold, so they show an edit."""
    old, new = (_values(lines) for lines in (recorded, current))
    edited = [f"{row[1]} of {row[0]}" for row in old.keys() & new.keys() if old[row] != new[row]]
    lines = [
        "The snapshot was not made by this version of the fingerprint algorithm, so it cannot show "
        "whether code has changed. An upgrade alone makes no thread stale.",
        f"In a commit that only upgrades, run `pytest {UPDATE_FLAG}` and commit {path}.",
    ]
    if edited:
        lines.append(f"These values differ from it as well: {listed(edited)}.")
    return "\n".join(lines)


def _values(lines: list[str]) -> dict[tuple[str, str], set[str]]:
    """The digests of the models' settings and the named values, by node and name."""
    found: dict[tuple[str, str], set[str]] = {}
    for row in (line.split(_SEPARATOR) for line in lines):
        if len(row) == 3 and row[1].startswith(("value ", "closure ", "model ", "declared ")):
            found.setdefault((row[0], row[1]), set()).add(row[2])
    return found


def _on_one_line(text: str) -> str:
    return "".join(c if c.isprintable() and c != "|" else f"\\u{ord(c):04x}" for c in text)


def _file_stem(name: str) -> str:
    """Test ids can hold anything. The digest keeps apart those that are cleaned up alike."""
    cleaned = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[:100]
    return name if cleaned == name else f"{cleaned}-{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:12]
