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
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..code.analysis import parameter_names
from ..code.origins import Origin
from ..code.source import SourceText, users_sources
from ..code.syntax import text_of
from ..code.taints import Taint, taints

# The program's own imports may have read the clock a while before this module was imported.
_EARLIEST = time.time() - 600
# Every branch starts with a digit, which lets the search skip quickly through prose.
_STAMP = re.compile(
    r"\d(?:\d:\d\d|(?<=2)\d{3}(?!\d)|[\da-f]{7}|(?<=[\da-f]{8})|(?<=[\da-f]{4})[\da-f]{4})"
)
_MAY_READ_A_CLOCK = re.compile(r"now\b|today\b|time\(|uuid|random|token_")
_ADDRESS = re.compile(r" at 0x[\dA-Fa-f]{6,16}>")
_RANDOM_ID = re.compile(r"[\da-f]{8}")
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
        elif type(value.tzinfo).__module__ in ("datetime", "zoneinfo"):
            moments = [value.timestamp()]
        else:  # Asking another time zone would run its code.
            return False
    elif type(value) in (int, float) and 1e9 < value < 1e19:
        moments = [value, value / 1e3, value / 1e9]
    else:
        return False
    return any(_EARLIEST <= moment <= time.time() + 1 for moment in moments)


def is_random_argument(name: str, value: Any, packages: Callable[[], frozenset[str]]) -> bool:
    """Whether it looks like an id, and the program passes a random one under that name."""
    is_id = type(value) is str and len(value) < 80 and " " not in value and _RANDOM_ID.search(value)
    if not is_id and type(value) is not uuid.UUID:
        return False
    for source, namespace in users_sources(packages()):
        if "random arguments" not in source.notes:
            source.notes["random arguments"] = set(_random_arguments(source, namespace))
        if name.lstrip("_") in source.notes["random arguments"]:
            return True
    return False


def _random_arguments(source: SourceText, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The names of the parameters to which a module passes something random."""
    if not _MAY_READ_A_CLOCK.search(source.text):
        return
    for scope, node in source.nodes_with_scopes():
        if isinstance(node, ast.Call):
            names = parameter_names(namespace, "", node)
            keywords = [(keyword.arg, keyword.value) for keyword in node.keywords]
            for name, argument in (*zip(names, node.args, strict=False), *keywords):
                if name and Taint.RANDOM & taints(Origin(argument, source, namespace, scope)):
                    yield name


def _joins_text(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr | ast.BinOp)


class _Template(NamedTuple):
    """Fixed texts, and between them the holes: a label for a volatile one, "" for any other."""

    fixed: list[str]
    holes: list[str]

    def mirrored(self) -> _Template:
        """The template for the same text read backwards."""
        return _Template(*([piece[::-1] for piece in reversed(side)] for side in self))

    def mask(self, text: str) -> str | None:
        """The text with its volatile holes labelled, or None if this template did not make it."""
        first, *middle, last = self.fixed
        start, stop = len(first), len(text) - len(last)
        if start > stop or not text.startswith(first) or not text.endswith(last):
            return None
        pieces = [first]
        for index, (hole, following) in enumerate(zip(self.holes, [*middle, last], strict=True)):
            end = text.find(following, start + 1, stop) if index < len(middle) else stop
            if end < 0:
                return None
            pieces += [hole or text[start:end], following]
            start = end + len(following)
        return "".join(pieces)


def without_stamps(text: str, packages: Callable[[], frozenset[str]]) -> str:
    """The text with its times and random ids replaced by a label."""
    if " at 0x" in text:
        text = _ADDRESS.sub(">", text)
    if not _STAMP.search(text):
        return text
    sources = users_sources(packages())
    if _is_spelt_out(text, sources):
        return text
    for template in _templates(len(sys.modules), packages()):
        masked = template.mask(text)
        if masked is not None:
            return masked
    if not any(_MAY_READ_A_CLOCK.search(source.text) for source, _ in sources):
        return text
    return _without_today(text, sources)


def _is_spelt_out(text: str, sources: list[tuple[SourceText, Any]]) -> bool:
    """Whether the user's source has this very text, or this date as in `date(2027, 1, 31)`."""
    spellings = [f'"{text}"', f"'{text}'"]
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        spellings.append("({}, {}, {})".format(*map(int, text.split("-"))))
    return any(spelling in source.text for source, _ in sources for spelling in spellings)


def without_dates(text: str) -> str | None:
    """A text without today's date and the time, or None if it holds no such date."""
    steady = _without_today(text, [])
    return None if steady == text else _TIME_OR_WEEKDAY.sub("{time}", steady)


def _without_today(text: str, sources: list[tuple[SourceText, Any]]) -> str:
    """Mask each date in the life of this process, unless the program itself spells it out."""

    def masked(match: re.Match[str]) -> str:
        is_fixed = any(match[0] in source.text for source, _ in sources)
        return match[0] if is_fixed else "{time}"

    today = datetime.date.today()
    is_dated = any(str(today.year + shift) in text for shift in (-1, 0, 1))
    return _today(today).sub(masked, text) if is_dated else text


@lru_cache(maxsize=1)
def _today(last: datetime.date) -> re.Pattern[str]:
    """Matches the usual spellings of the days on which this process has run."""
    first = datetime.date.fromtimestamp(_EARLIEST)
    # One day either way, since the program may keep time in another zone.
    days = {day + datetime.timedelta(shift) for day in (first, last) for shift in (-1, 0, 1)}
    spellings = {day.strftime(form) for day in days for form in _DATE_FORMS}
    spellings |= {re.sub(r"\b0(\d)\b(?![/.-])", r"\1", spelling) for spelling in spellings}
    dates = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?:{_WEEKDAY},? )?(?<!\d)(?:{dates})(?:(?:T|,? |, at | at ){_TIME})?")


@lru_cache(maxsize=8)
def _templates(module_count: int, packages: frozenset[str]) -> list[_Template]:
    """The user's f-strings that hold a time or an id, the most specific first."""
    found: list[_Template] = []
    for source, namespace in users_sources(packages):
        if _MAY_READ_A_CLOCK.search(source.text):
            if "templates" not in source.notes:
                source.notes["templates"] = list(_templates_in(source, namespace))
            found += source.notes["templates"]
    return sorted(found, key=lambda template: (-sum(map(len, template.fixed)), template))


def _templates_in(source: SourceText, namespace: Mapping[str, Any]) -> Iterator[_Template]:
    for scope, node in source.nodes_with_scopes(_joins_text):
        if not _joins_text(node):
            continue
        template = _template_of(Origin(node, source, namespace, scope))
        is_long = sum(map(len, template.fixed)) >= _MIN_FIXED_TEXT
        if is_long and Taint.VOLATILE & taints(Origin(node, source, namespace, scope)):
            yield template


def _template_of(origin: Origin) -> _Template:
    """Split an f-string or a sum of texts into its fixed parts and its holes."""
    template = _Template([""], [])
    for piece in _pieces(origin.expression):
        if (text := text_of(piece)) is not None:
            template.fixed[-1] += text
            continue
        is_unsteady = taints(origin._replace(expression=piece)) & Taint.UNSTEADY
        hole = "{time or id}" if is_unsteady else ""
        if template.holes and not template.fixed[-1]:
            template.holes[-1] = template.holes[-1] or hole
        else:
            template.holes.append(hole)
            template.fixed.append("")
    return template


def steady_text(origin: Origin, text: str) -> str | None:
    """The text that this f-string made, without its unsteady holes. None if that is not clear."""
    template = _template_of(origin)
    if not template.holes:
        return None
    # A separator may occur inside a hole too. Then reading from the other end gives another result.
    forwards, backwards = template.mask(text), template.mirrored().mask(text[::-1])
    return forwards if backwards is not None and backwards[::-1] == forwards else None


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
