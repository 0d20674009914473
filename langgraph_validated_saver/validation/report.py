"""The verdict on a thread, and how it reads."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

_DIFF_LINES = 24
_LINE_WIDTH = 200
_CHANGES_PER_NODE = 12
_NODES = 20
_CIRCUMSTANTIAL = ("closure", "context", "configurable", "env")
# The kinds that are found in the stored state. They are described by a sentence, in `after`.
STRUCTURAL = ("waiting", "join", "key", "required", "type", "class")
_SENTENCES = (*STRUCTURAL, "removed", "added", "invalidated")
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with nothing left that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


@dataclass(frozen=True)
class Change:
    """`node` is "" for a key of the root graph's state. `step` is None unless the node ran."""

    node: str
    kind: str
    name: str
    before: str | None
    after: str | None
    step: int | None = None
    finished: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def lines(self, limit: int | None = _DIFF_LINES) -> list[str]:
        """The change as text. A long diff is cut to `limit` lines."""
        before, after = self.before, self.after
        if self.kind in _SENTENCES:
            return [printable(f"{self.name}: {after}")]
        both = f"{before or ''}{after or ''}"
        if "\n" not in both and len(both) <= 48 and both.count(" ") < 6:
            old, new = ("(none)" if text is None else text for text in (before, after))
            return [printable(f"{self.name}: {old} -> {new}")]
        diff = list(_diff(before, after, whole=limit is None))
        if limit is not None and len(diff) > limit:
            diff[limit:] = [f"… {len(diff) - limit} more lines; the report has them all"]
        return [printable(f"{self.name}:"), *(f"  {printable(line)}" for line in diff)]


def _diff(before: str | None, after: str | None, whole: bool) -> Iterator[str]:
    old, new = ([] if text is None else text.split("\n") for text in (before, after))
    shared = 0
    while shared < min(len(old), len(new)) - 1 and old[shared + 1 :][:1] == new[shared + 1 :][:1]:
        if old[shared] != new[shared]:
            break
        shared += 1
    # difflib is quadratic, so only so much is compared after the first difference.
    old, new = old[shared : shared + 2000], new[shared : shared + 2000]
    groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1))
    if not groups:
        yield "(changed in a part that is not shown)"
    for number, group in enumerate(groups):
        if number:
            yield "…"
        for action, a, b, c, d in group:
            start = _first_difference(old[a], new[c]) if action == "replace" else 0
            rows = [("  ", line) for line in old[a:b]] if action == "equal" else []
            rows = rows or [*(("- ", x) for x in old[a:b]), *(("+ ", x) for x in new[c:d])]
            yield from (sign + (line if whole else _window(line, start)) for sign, line in rows)


def _first_difference(old: str, new: str) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _window(line: str, around: int) -> str:
    if len(line) <= _LINE_WIDTH:
        return line
    start = max(0, min(around - 60, len(line) - _LINE_WIDTH))
    end = start + _LINE_WIDTH
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"


class Changes(tuple[Change, ...]):
    """`in` takes a node's name as well as a change."""

    def __contains__(self, item: object) -> bool:
        return any(item in (change, change.node) for change in self)

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(change.node for change in self if change.node))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    __hash__ = tuple.__hash__


def describe(changes: Iterable[Change], with_steps: bool = True) -> list[str]:
    by_node: dict[str, list[Change]] = {}
    for change in changes:
        by_node.setdefault(change.node, []).append(change)
    lines = []
    for node, own in list(by_node.items())[:_NODES]:
        ran = next((change for change in own if change.step is not None), None)
        when = f" ({'ran' if ran.finished else 'unfinished'} at step {ran.step})" if ran else ""
        lines.append(f"  {printable(node) or 'state'}{when if with_steps else ''}")
        lines += [f"    {line}" for change in own[:_CHANGES_PER_NODE] for line in change.lines()]
        if len(own) > _CHANGES_PER_NODE:
            lines.append(f"    … {len(own) - _CHANGES_PER_NODE} more changes")
    if len(by_node) > _NODES:
        lines.append(f"  … {len(by_node) - _NODES} more nodes")
    return lines


def quoted(thread_id: str) -> str:
    return f'"{printable(thread_id[:200])}{"…" if len(thread_id) > 200 else ""}"'


@dataclass(frozen=True)
class Report:
    thread_id: str
    changes: Changes = field(default_factory=Changes)
    # Changes to nodes that have not run in this run. They do not make the thread stale.
    upcoming: Changes = field(default_factory=Changes)
    unchecked: tuple[str, ...] = ()
    # False where only the structure could be checked.
    fingerprinted: bool = True
    # This graph was seen in the database before the one that made the thread's results.
    worker_out_of_date: bool = False
    thread_version: str | None = None
    version: str | None = None

    @property
    def stale(self) -> bool:
        return bool(self.changes)

    def to_dict(self) -> dict[str, Any]:
        fields = {**vars(self), "stale": self.stale, "unchecked": list(self.unchecked)}
        listed = {"changes": self.changes, "upcoming": self.upcoming}
        return fields | {key: [c.to_dict() for c in value] for key, value in listed.items()}

    def __str__(self) -> str:
        lines = self._verdict()
        if self.upcoming:
            lines += ["Changed, but not yet run:", *describe(self.upcoming)]
        if not self.fingerprinted:
            lines.append("It has no fingerprints to compare, so only its structure was checked.")
        return "\n".join(lines)

    def warning(self) -> str:
        return "\n".join([*self._verdict(), 'It goes on with them, because of on_stale="warn".'])

    def refusal(self, note: str = "") -> str:
        lines = self._verdict()
        if self.worker_out_of_date:
            lines.append(
                "This worker may be out of date: the thread's results come from a newer graph. "
                "If this is a rollback, rerun needs force=True."
            )
        lines += [note] if note else []
        lines += [
            "Nothing was run or saved. Redo what changed with saver.rerun(graph, config),",
            'or keep the results with saver.accept(graph, config, reason="…").',
        ]
        kinds = {change.kind for change in self.changes}
        if kinds & {"waiting", "join"}:
            lines.append('If a node was renamed, give accept renames={"old": "new"}.')
        if kinds & {"key", "required", "type", "class"}:
            lines.append("To convert the state, give accept migrate=, a function of its values.")
        if "context" in kinds:
            lines.append("Give either of them the context= that you gave this call.")
        if kinds.issubset(_CIRCUMSTANTIAL):
            names = ", ".join(dict.fromkeys(f'"{change.name}"' for change in self.changes))
            lines.append(
                f"If such values do not shape results, add ignore=[{printable(names)}] "
                "to the ValidatedSaver."
            )
        return "\n".join(lines)

    def _verdict(self) -> list[str]:
        name = f"thread {quoted(self.thread_id)}"
        if not self.stale:
            return [f"{name} is fresh."]
        lines = [
            f"{name} holds results that this graph would not produce.",
            *describe(self.changes),
        ]
        if self.thread_version or self.version:
            made, now = (
                printable(label or "unlabelled") for label in (self.thread_version, self.version)
            )
            lines.append(f"They were made by version {made}; this is version {now}.")
        return lines
