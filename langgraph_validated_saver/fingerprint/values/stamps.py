"""Recognise the clock's readings in values that reach a node as arguments.

`make_node(time.time())` and `create_agent(system_prompt=f"It is {now()}")` leave no assignment to
look at. So a time is known by its value, and a text by the f-string that could have made it.
"""

from __future__ import annotations

import ast
import datetime
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..code.origins import Origin, taints
from ..code.source import FUNCTIONS, Source, module_source
from ..code.syntax import text_of
from ..ownership import is_library, package_of
from ..parts import Spot
from ..peek import attributes_of
from ..secrets import scrub
from .walk import Walk

# The program's own imports may have read the clock a while before this module was imported.
_EARLIEST = time.time() - 600
_STAMP = re.compile(r"\d\d:\d\d|(?<!\d)2\d\d\d(?!\d)|\d{8}|\b(?=[a-f]{0,7}\d)[\da-f]{8}")
_MAY_READ_A_CLOCK = re.compile(r"now\b|today\b|time\(|uuid|random")
_MIN_FIXED_TEXT = 4
_DATE_FORMS = (
    "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y",
)  # fmt: skip
_WEEKDAY = r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?\b"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME_OR_WEEKDAY = re.compile(f"{_WEEKDAY}|{_TIME}")


def is_clock_reading(value: Any) -> bool:
    """Whether it is a moment in the life of this process."""
    if type(value) is datetime.datetime and 2000 < value.year < 3000:
        if value.tzinfo is None:
            moments = [value.timestamp(), value.replace(tzinfo=datetime.UTC).timestamp()]
        else:
            known = type(value.tzinfo).__module__ in ("datetime", "zoneinfo")
            moments = [value.timestamp()] if known else []
    elif type(value) in (int, float) and 1e9 < value < 1e19:
        moments = [value, value / 1e3, value / 1e9]
    else:
        return False
    return any(_EARLIEST <= moment <= time.time() + 1 for moment in moments)


class _Template(NamedTuple):
    """Fixed texts, and between them the holes: a label for a volatile one, "" for any other."""

    fixed: list[str]
    holes: list[str]

    def mask(self, text: str) -> str | None:
        first, *middle, last = self.fixed
        start, stop = len(first), len(text) - len(last)
        if start > stop or not text.startswith(first) or not text.endswith(last):
            return None
        pieces = [first]
        for index, (hole, following) in enumerate(zip(self.holes, [*middle, last], strict=True)):
            end = text.find(following, start + 1, stop) if index < len(middle) else stop
            if end < 0:
                return None
            pieces += [f"{{{hole}}}" if hole else text[start:end], following]
            start = end + len(following)
        return "".join(pieces)


def without_stamps(text: str, packages: Callable[[], frozenset[str]]) -> str:
    """The text with its times and random ids replaced by a label."""
    if not _STAMP.search(text):
        return text
    for template in _templates(len(sys.modules), packages()):
        if (masked := template.mask(text)) is not None:
            return masked
    return _without_today(text, _sources(len(sys.modules), packages()))


def describe_dated_text(walk: Walk, text: str, spot: Spot) -> None:
    """A text from a file that had the time filled in. Its expression cannot show an edit."""
    steady = _without_today(scrub(text), [])
    if steady == scrub(text):
        walk.skip(spot, "mixes a file's text with the time, so only its expression counts")
    else:
        walk.add(spot, _TIME_OR_WEEKDAY.sub("{time}", steady))


def _without_today(text: str, sources: list[tuple[Source, Any]]) -> str:
    """Mask each date in the life of this process, unless the program itself spells it out."""

    def masked(match: re.Match[str]) -> str:
        is_fixed = any(match[0] in source.text for source, _ in sources)
        return match[0] if is_fixed else "{time}"

    return _today(datetime.date.today()).sub(masked, text)


@lru_cache(maxsize=1)
def _today(last: datetime.date) -> re.Pattern[str]:
    first = datetime.date.fromtimestamp(_EARLIEST)
    # One day either way, since the program may keep time in another zone.
    days = {day + datetime.timedelta(shift) for day in (first, last) for shift in (-1, 0, 1)}
    spellings = {day.strftime(form) for day in days for form in _DATE_FORMS}
    spellings |= {re.sub(r"\b0(\d)\b(?![/.-])", r"\1", spelling) for spelling in spellings}
    dates = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?:{_WEEKDAY},? )?(?<!\d)(?:{dates})(?:(?:T|,? |, at | at ){_TIME})?")


@lru_cache(maxsize=8)
def _sources(module_count: int, packages: frozenset[str]) -> list[tuple[Source, Any]]:
    """The user's modules, each with its namespace. `module_count` only expires the cache."""
    found = []
    for name, module in sys.modules.copy().items():
        namespace = attributes_of(module)
        is_users = package_of(name) in packages or not is_library(name, namespace)
        if is_users and (source := module_source(namespace)) is not None:
            found.append((source, namespace))
    return found


@lru_cache(maxsize=8)
def _templates(module_count: int, packages: frozenset[str]) -> list[_Template]:
    found: list[_Template] = []
    for source, namespace in _sources(module_count, packages):
        if _MAY_READ_A_CLOCK.search(source.text):
            if "templates" not in source.notes:
                source.notes["templates"] = list(_templates_in(source, namespace))
            found += source.notes["templates"]
    return sorted(found, key=lambda template: (-sum(map(len, template.fixed)), template))


def _templates_in(source: Source, namespace: Mapping[str, Any]) -> Iterator[_Template]:
    stack: list[tuple[ast.AST, ast.AST | None]] = [(source.tree, None)]
    while stack:
        node, scope = stack.pop()
        if not isinstance(node, ast.JoinedStr | ast.BinOp):
            inner = node if isinstance(node, FUNCTIONS) else scope
            stack.extend((child, inner) for child in ast.iter_child_nodes(node))
            continue
        template = _Template([""], [])
        for piece in _pieces(node):
            if (text := text_of(piece)) is not None:
                template.fixed[-1] += text
                continue
            is_volatile = "volatile" in taints(Origin(piece, source, namespace, scope))
            hole = "time or id" if is_volatile else ""
            if template.holes and not template.fixed[-1]:
                template.holes[-1] = template.holes[-1] or hole
            else:
                template.holes.append(hole)
                template.fixed.append("")
        if any(template.holes) and sum(map(len, template.fixed)) >= _MIN_FIXED_TEXT:
            yield template


def _pieces(node: ast.expr) -> Iterator[ast.expr]:
    stack = [node]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            stack += [node.right, node.left]
        elif isinstance(node, ast.JoinedStr):
            stack += reversed(node.values)
        else:
            yield node
