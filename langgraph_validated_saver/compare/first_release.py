"""Compare a fingerprint that 0.1.0 stored with a capture, so that its threads stay guarded.

0.1.0 kept a flat list of parts, with code that it had already cleaned of logging and timeouts.
Parts and items are paired by name. A function is unchanged if the digest of its instructions is,
or if its stored text is under today's rules. Values and classes go by their digest or their text.
What 0.1.0 did not capture is no change. Anything else is one.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..capture.code.bytecode import Bytecode
from ..capture.code.syntax import text_of as literal_text
from ..capture.ignore import is_ignored, is_setting_name
from ..capture.privacy import keyed, replace_markers, sha256
from ..capture.schema import INPUT, Capture, Fact, FirstReleasePart, Form, Item, When
from ..capture.secrets import MASK
from .code.function import Function
from .code.rewriting import rule
from .code.shape import shape_of
from .code.trees import Shown, last_name, nodes_in
from .context import is_chosen, is_of_context, is_read
from .difference import Difference, distinguishable, text_of
from .pairing import digests_of
from .reading import Reading, late_imports_in, unloaded_in
from .rules import RULES

# Kinds of part that stood for no value: one that was left out, a label, a function met again.
_SKIPPED, _LABEL, _REPEAT = "skipped", "use", "repeat"
# At the end of a place: what was done with a value, a factory's variable, a module's source.
_USE_MARK, _CELL_MARK, _SOURCE_MARK = "!", "^", "="
_CONTEXT_PLACES = ("context", "configurable", "defaults")
_TUNING = re.compile(r"(?i).*timeout.*|.*max_retries|.*seed|.*backoff.*|.*retry_delay.*")


@rule(Shown)
def _lost_with_log_lines(node: Shown, function: Function) -> Any:
    """0.1.0 dropped a log line with all its arguments."""
    return []


@rule(ast.keyword, ast.Assign)
def _lost_numbers(node: Any, function: Function) -> Any:
    """0.1.0 wrote `...` for a number that was given a name such as `timeout`."""
    name = (node.arg or "") if isinstance(node, ast.keyword) else last_name(node.targets[0])
    is_number = type(getattr(node.value, "value", None)) in (int, float)
    if not is_number or not _TUNING.fullmatch(name) or not is_setting_name(name):
        return None
    node.value = ast.Constant(...)
    return node


_RULES = (_lost_with_log_lines, _lost_numbers, *RULES)


def compare_with_first_release(
    before: Capture, after: Capture, ignore: tuple[str, ...], tools: frozenset[str] | None
) -> tuple[Difference, ...]:
    """The differences that matter between a fingerprint of 0.1.0 and a capture."""
    parts = list(before.first_release or ())
    if after.first_release is not None:
        return _between_fingerprints(parts, list(after.first_release))
    if is_of_context(after) or any(_root_of(part) in _CONTEXT_PLACES for part in parts):
        parts, after = _common_fields(parts, after, ignore)
    places = {part.place: part for part in parts}
    unloaded = unloaded_in(after) | _late_imports(places, after)
    reading = Reading(after, ignore, tools, unloaded, _RULES)
    kept = [part for part in parts if _is_in_force(part, places, bool(unloaded))]
    variables = {p.rpartition("/")[2][:-1] for p in places if p.endswith(_CELL_MARK)}
    return _Reader(kept, variables, reading, ignore, tools).differences()


def _between_fingerprints(
    old: list[FirstReleasePart], new: list[FirstReleasePart]
) -> tuple[Difference, ...]:
    sides = [{part.place: part for part in side} for side in (old, new)]
    found = []
    for place, part in (sides[0] | sides[1]).items():
        first, second = (side.get(place) for side in sides)
        if first is None or second is None or first.digest != second.digest:
            found.append(Difference(*part[:2], first and first.text, second and second.text))
    return tuple(found)


def _root_of(part: FirstReleasePart) -> str:
    return part.place.partition("/")[0]


def _lineage(place: str) -> Iterator[str]:
    """A place and those that it lies under, nearest first."""
    while place:
        yield place
        place = place.rpartition("/")[0]


def _common_fields(
    parts: list[FirstReleasePart], after: Capture, ignore: tuple[str, ...]
) -> tuple[list[FirstReleasePart], Capture]:
    """Both sides without the context fields that the resume leaves out."""
    by_field = defaultdict(list)
    for part in parts:
        root, name, *_ = part.place.split("/")
        by_field[f"{'context' if root == 'defaults' else root}.{name}"].append(part)
    readers = [Reading(code, ignore) for code in after.read_by if not code.is_empty]
    members = {}
    for label, member in after.root.members.items():
        earlier = by_field.get(label, [])
        was_default = bool(earlier) and _root_of(earlier[0]) == "defaults"
        if (is_chosen(member.item) or was_default) and is_read(label, readers):
            members[label] = member
    kept = [part for label in members for part in by_field.get(label, ())]
    return kept, replace(after, root=Item(members=members))


def _late_imports(places: dict[str, FirstReleasePart], after: Capture) -> frozenset[str]:
    """The modules that code imports as it runs, if 0.1.0 had one of them only by its source."""
    skipped = (place for place, part in places.items() if part.kind == _SKIPPED)
    if not any(place + _SOURCE_MARK in places for place in skipped):
        return frozenset()
    return late_imports_in(after)


def _is_in_force(
    part: FirstReleasePart, places: dict[str, FirstReleasePart], by_source: bool
) -> bool:
    """A late import was recorded both as it was loaded and by its source. Only one counts."""
    if part.place.endswith((_USE_MARK, _CELL_MARK)):
        return False
    if by_source:
        return not any(place + _SOURCE_MARK in places for place in _lineage(part.place))
    return _SOURCE_MARK not in part.place


class _Reader:
    """One comparison."""

    def __init__(
        self,
        parts: list[FirstReleasePart],
        variables: set[str],
        reading: Reading,
        ignore: tuple[str, ...],
        tools: frozenset[str] | None,
    ) -> None:
        self._reading, self._ignore, self._tools = reading, ignore, tools
        self._variables = variables
        self._places = {part.place: part for part in parts}
        self._parts: dict[str, list[FirstReleasePart]] = defaultdict(list)
        for part in parts:
            self._parts[part.name].append(part)
        self._items: dict[str, list[Item]] = defaultdict(list)
        for item in reading.program.items:
            self._items[item.name].append(item)
        # Each item that counts, with the tool through whose run it does.
        self._counted: dict[Item, str] = {}
        self._found: dict[Difference, None] = {}

    def differences(self) -> tuple[Difference, ...]:
        """Look for what is new or changed, and then for what has gone."""
        self._walk()
        for part in self._places.values():
            if _is_content(part) and not self._is_left_out(part):
                self._check_part(part)
        return tuple(self._found)

    def _report(self, part: FirstReleasePart | None, item: Item | None, tool: str) -> None:
        named = item or part
        assert named is not None
        texts = distinguishable(part and part.text, text_of(item) if item else None)
        is_unset = item is not None and Fact.UNSET in item.facts
        if item is not None and Fact.PRIVATE in item.facts and part is not None:
            texts = "(an earlier value)", texts[1]  # 0.1.0 kept it in the clear.
        self._found[Difference(named.kind, named.name, *texts, tool, is_unset)] = None

    # From the capture to the parts

    def _walk(self) -> None:
        """Go through what counts today. Stop at what 0.1.0 could not see, or left out."""
        reading = self._reading
        # Each with its tool, and with whether 0.1.0 would have recorded it had it been there.
        waiting = [(reading.capture.root, "", True)]
        for given, tool, is_expected in waiting:
            item = reading.resolved(given)
            if item in self._counted or self._is_unseen(item):
                continue
            self._counted[item] = tool
            is_known = item.form is Form.GROUP or item.name in self._parts
            if item.form is not Form.GROUP:
                self._check_item(item, tool, is_expected)
            waiting += [(link.item, tool, False) for link in reading.links(item)]
            expects = is_expected if item.form is Form.GROUP else is_known
            for label, (inner, when) in reading.members(item).items():
                is_run = Fact.TOOL in item.facts and when is not When.ALWAYS
                is_sure = when in (When.ALWAYS, When.CALLED) or self._had_variable(label, when)
                waiting.append((inner, tool or (item.text if is_run else ""), expects and is_sure))
            self._check_table(item, tool)

    def _is_unseen(self, item: Item) -> bool:
        if self._reading.program.is_ignored(item):
            return True
        earlier = self._parts.get(item.name, []) if item.name else []
        if earlier and all(part.kind == _SKIPPED for part in earlier):
            return True
        return bool(item.sight) and not any(map(_is_content, earlier))

    def _had_variable(self, label: str, when: When) -> bool:
        """Whether 0.1.0 met a library's factory with this variable, be it one that held None."""
        return when is When.VERSIONED and label in self._variables

    def _check_item(self, item: Item, tool: str, is_expected: bool) -> None:
        earlier = [part for part in self._parts.get(item.name, ()) if part.kind != _REPEAT]
        if item.form in (Form.OPAQUE, Form.UNLOADED):
            return
        if item.form is Form.LABEL and not any(map(_is_content, earlier)):
            self._check_label(item, earlier, tool, is_expected)
        elif any(self._is_same(part, item) for part in earlier) or any(
            part.kind == _SKIPPED for part in earlier
        ):
            return
        elif any(map(_is_content, earlier)):
            self._report(self._closest(earlier, item), item, tool)
        elif is_expected and not self._was_renamed(item):
            self._report(None, item, tool)

    def _check_label(
        self, item: Item, earlier: list[FirstReleasePart], tool: str, is_expected: bool
    ) -> None:
        """A name that stood for a library's function must still stand for that one."""
        labels = [part for part in earlier if part.kind == _LABEL]
        if labels and Fact.LIBRARY in item.facts:
            if not any(_last_word(part.text) == _last_word(item.text) for part in labels):
                self._report(labels[0], item, tool)
        elif (
            not earlier and is_expected and (Fact.TOOL in item.facts or Fact.LIBRARY in item.facts)
        ):
            self._report(None, item, tool)

    def _closest(self, earlier: list[FirstReleasePart], item: Item) -> FirstReleasePart:
        """Among parts of one name, one that no item equals."""
        parts = list(filter(_is_content, earlier))
        items = self._items[item.name]
        gone = (part for part in parts if not any(self._is_same(part, one) for one in items))
        return next(gone, parts[0])

    def _check_table(self, holder: Item, tool: str) -> None:
        """Functions go by their own names, so a list or a dict of them is checked key by key."""
        members = self._reading.members(holder).items()
        held = {_segment(label): self._reading.resolved(one.item) for label, one in members}
        now = {key: item for key, item in held.items() if item.is_code}
        places = [
            part.place for part in self._parts.get(holder.name, ()) if part.text == holder.text
        ]
        if holder.form is Form.GROUP:  # A chain has no part of its own. Its steps identify it.
            names = {item.name for item in now.values()}
            places = [
                place
                for place, table in self._tables.items()
                if table.keys() == now.keys() and names == {one.name for one in table.values()}
            ]
        elif holder.text not in ("[…]", "{…}"):
            return
        options = [list(self._moves(self._tables.get(place, {}), now)) for place in places]
        for part, item in min(options, key=len, default=()):
            self._report(part, item, tool)

    def _moves(
        self, then: dict[str, FirstReleasePart], now: dict[str, Item]
    ) -> Iterator[tuple[FirstReleasePart | None, Item | None]]:
        for key in then | now:
            part, item = then.get(key), now.get(key)
            if (
                part is None
                or item is None
                or (part.name != item.name and not self._is_same(part, item))
            ):
                yield part, item

    # From the parts to the capture

    def _is_left_out(self, part: FirstReleasePart) -> bool:
        """Whether the user now ignores it, or it is in a tool that was not called."""
        for place in _lineage(part.place):
            above = self._places.get(place)
            if above is None:
                continue
            is_code = _is_code(above) or above.kind in ("code", "tool")
            if above.name in self._ignore or (not is_code and is_ignored(above.name, self._ignore)):
                return True
            items = self._items.get(above.name, ())
            if above.name and items and not any(map(self._is_compared, items)):
                return True
        tool = self._tool_of(part)
        return _root_of(part) == INPUT or (
            bool(tool and self._tools is not None) and tool not in (self._tools or ())
        )

    def _is_compared(self, item: Item) -> bool:
        is_unknown = item.form is Form.OPAQUE and Fact.UNSET not in item.facts
        return self._reading.resolved(item) in self._counted and not (is_unknown and item.sight)

    def _tool_of(self, part: FirstReleasePart) -> str:
        """The tool of a `ToolNode` in which a part lies, or ""."""
        for place in reversed(list(_lineage(part.place))):
            above = self._places.get(place)
            if above is not None and above.kind == "tool" and "/tools/" in place:
                return above.name if "/bound/" not in place else ""
        return ""

    def _check_part(self, part: FirstReleasePart) -> None:
        items = self._items.get(part.name, [])
        if any(self._is_same(part, item) for item in items):
            return
        if any(found.name == part.name for found in self._found):
            return
        if not items and any(self._is_same(part, item) for item in self._unnamed_code):
            return
        shown = next((item for item in items if item.text), None)
        self._report(part, shown, self._tool_of(part))

    # What is the same

    def _is_same(self, part: FirstReleasePart, item: Item) -> bool:
        if item.is_code or _is_code(part):
            return item.is_code and _is_code(part) and self._is_same_code(part, item)
        if part.text == item.text and Fact.PRIVATE not in item.facts:
            return True
        if part.digest == item.first_release_digest or keyed(part.digest) in digests_of(item):
            return True
        return MASK in part.text and part.text == replace_markers(item.text, MASK)

    def _is_same_code(self, part: FirstReleasePart, item: Item) -> bool:
        _, _, stored = part.compiled.partition(" ")
        now = Bytecode.parse(item.bytecode)
        if now is not None and stored == f"{now.python} {now.digest}":
            # The digest leaves out every word of a function that mentions a secret.
            is_whole = not now.words or item.form is Form.BYTECODE
            if is_whole or _has_literals(part, item):
                return True
        if item.form is Form.BYTECODE:
            return part.text == item.text
        texts = part.text.replace("def <lambda>", "def _", 1), replace_markers(item.text, MASK)
        if item.form is Form.STATEMENT:
            texts = texts[0], _value_of(texts[1])
        first, second = (self._shape(replace(item, text=text), part) for text in texts)
        return texts[0] == texts[1] or (first is not None and first == second)

    def _shape(self, item: Item, part: FirstReleasePart) -> str | None:
        function = self._reading.program.rewritten(item)
        is_entry = "/" not in part.place
        return shape_of(function, is_entry, keeps_names=True).digest if function else None

    def _was_renamed(self, item: Item) -> bool:
        parts = (part for part in self._places.values() if part.name not in self._items)
        return item.is_code and any(self._is_same(part, item) for part in parts)

    def _described(self, part: FirstReleasePart) -> FirstReleasePart:
        return self._places.get(part.text, part) if part.kind == _REPEAT else part

    @cached_property
    def _unnamed_code(self) -> list[Item]:
        """The functions whose names 0.1.0 did not record."""
        return [item for item in self._counted if item.is_code and item.name not in self._parts]

    @cached_property
    def _tables(self) -> dict[str, dict[str, FirstReleasePart]]:
        """The functions that lay side by side in a list, a dict or a chain, by their keys."""
        found: dict[str, dict[str, FirstReleasePart]] = defaultdict(dict)
        for place, part in self._places.items():
            holder, _, key = place.rpartition("/")
            is_in_code = holder in self._places and _is_code(self._places[holder])
            if _is_code(self._described(part)) and not is_in_code:
                found[holder][key] = self._described(part)
        return found


def _is_content(part: FirstReleasePart) -> bool:
    return part.kind not in (_SKIPPED, _LABEL, _REPEAT)


def _is_code(part: FirstReleasePart) -> bool:
    """Whether it is a function, or an expression that stood for its value."""
    return bool(part.folded) or _SOURCE_MARK in part.place


def _segment(label: str) -> str:
    """A member's label as 0.1.0 wrote it in a place."""
    return label if re.fullmatch(r"\w{1,40}", label, re.ASCII) else "~" + sha256(label)[:12]


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]


def _value_of(statement: str) -> str:
    """0.1.0 kept only the value of an assignment."""
    try:
        node = ast.parse(statement).body[0]
    except (SyntaxError, IndexError):
        return statement
    return ast.unparse(getattr(node, "value", None) or node)


def _has_literals(part: FirstReleasePart, item: Item) -> bool:
    """Whether the texts that 0.1.0 kept of a function are still in it, in their order."""
    try:
        old, new = (
            _literals(one.replace("def <lambda>", "def _")) for one in (part.text, item.text)
        )
    except SyntaxError:
        return part.compiled.startswith("compiled")
    remaining = iter(new)
    return all(text in remaining for text in old if MASK not in text)


def _literals(source: str) -> list[str]:
    nodes = [node for node in nodes_in(ast.parse(source)) if literal_text(node) is not None]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in nodes if len(node.value.split()) == 1]
