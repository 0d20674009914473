"""Comparing two runs of a task apart from the times and the UUIDs that each of them made.

A request is stored only as a digest, so its own times and UUIDs are masked before that is taken.
A question or a result is stored whole, so two of those are compared side by side.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from .digests import canonical, digest, plain_data
from .model import Span

_DAY = 86_400
_TIME_OF_DAY = re.compile(
    r"(?<![\d:+-])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?"
    r"(?P<half> ?[AaPp][Mm]\b)?(?P<zone>[+-]\d\d:?\d\d\b)?"
)
# Far quicker to search for than the pattern above.
_MINUTES = re.compile(r":\d\d")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)")
_EPOCH = re.compile(r"(?<![\d.])(?:\d{10}(?:\.\d+)?|\d{13}|\d{16}|\d{19})(?!\d)")
_HEX = re.compile(r"[0-9a-f]{6}(?:-?[0-9a-f]){0,26}", re.IGNORECASE)
# Longer forms come first. "{d}" is the day with no leading zero, which strftime cannot give.
_DATE_FORMATS = (
    *("%A, %B {d}, %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%a %b {d}, %Y", "%a %b %d, %Y"),
    *("%a, %d %b %Y", "%B %d, %Y", "%B {d}, %Y", "%b %d, %Y", "%d %B %Y", "{d} %B %Y"),
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y年%m月%d日"),
)
# A number this far from the clock is not taken for a deadline.
_FURTHEST_DEADLINE = 31 * _DAY


class Moment:
    """The times and UUIDs that count as made by one task.

    Args:
        spans: When it ran. A resumed task has the span of its first run too.
        uuids: The random UUIDs that it made, each as 32 hex digits.
    """

    def __init__(self, spans: Sequence[Span], uuids: Collection[str]) -> None:
        self.spans = spans
        self._uuids = {made[:6]: made for made in uuids}

    def timeless_digest(self, data: bytes) -> bytes | None:
        """The digest of canonical `data` with these masked, or None if it holds none of them."""
        # Most requests hold none, and a search of the bytes tells that far sooner than a walk.
        if not self._uuids and not any(hint in data for hint in self._hints()):
            return None
        masked = canonical(self._masked(plain_data(data))).data
        if masked == data:
            return None
        return digest(masked)

    def _hints(self) -> set[bytes]:
        hints: set[bytes] = set()
        for span in self.spans:
            for instant in span:
                hints |= _hints_at(int(instant) // 60)
        return hints

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, int | float) and self._is_epoch(value):
            return "\0epoch"
        return value

    def mask(self, text: str) -> str:
        """The text with a mark for each time and UUID. A mark keeps the form of what it hides."""
        if self._uuids:
            text = _HEX.sub(self._mask_uuid, text)
        if _MINUTES.search(text):
            text = _TIME_OF_DAY.sub(self._mask_time, text)
        if any(str(int(instant))[:4] in text for span in self.spans for instant in span):
            text = _EPOCH.sub(self._mask_epoch, text)
        for day in self._days():
            if str(day.year) in text:
                for number, (written, whole) in enumerate(_spellings(day)):
                    if written in text:
                        text = whole.sub(f"\0date{number}", text)
        return text

    def is_fresh_uuid(self, token: str) -> bool:
        """Whether the token is a UUID that the task made, or the start of one."""
        digits = token.replace("-", "").lower()
        return self._uuids.get(digits[:6], "").startswith(digits)

    def _mask_uuid(self, match: re.Match[str]) -> str:
        if self.is_fresh_uuid(match[0]):
            return f"\0uuid{len(match[0])}"
        return match[0]

    def _mask_epoch(self, match: re.Match[str]) -> str:
        if self._is_epoch(float(match[0])):
            return f"\0epoch{len(match[0].partition('.')[0])}"
        return match[0]

    def _is_epoch(self, number: float) -> bool:
        for per_second in (1, 1e3, 1e6, 1e9):
            for span in self.spans:
                if math.floor(span.start) <= number / per_second <= span.end + 0.001:
                    return True
        return False

    def _mask_time(self, match: re.Match[str]) -> str:
        if any(_shows_time_in(match, span) for span in self.spans):
            return f"\0time{bool(match['second'])}{bool(match['half'])}{match['zone']}"
        return match[0]

    def _days(self) -> list[date]:
        instants = [instant for span in self.spans for instant in span]
        days = {datetime.fromtimestamp(at, zone).date() for at in instants for zone in (None, UTC)}
        return sorted(days)


@lru_cache(maxsize=16)
def _hints_at(minute: int) -> set[bytes]:
    """Bytes of which any usual spelling of a time in this minute has at least one."""
    hints = {str(minute * 60)[:6].encode()}
    for zone in (None, UTC):
        now = datetime.fromtimestamp(minute * 60, zone)
        hints.add(str(now.year).encode())
        hints.add(f"{now.hour}:{now.minute:02}".encode())
        hints.add(f"{now.hour % 12 or 12}:{now.minute:02}".encode())
    # How msgpack begins this time as a float, and as an integer.
    hints.add(canonical(minute * 60.0).data[:4])
    hints.add(canonical(minute * 60).data[:3])
    return hints


@lru_cache(maxsize=16)
def _spellings(day: date) -> list[tuple[str, re.Pattern[str]]]:
    """Each way to write the day, with a pattern that does not find it inside a longer number."""
    written = (day.strftime(form.format(d=day.day)) for form in _DATE_FORMATS)
    return [(text, re.compile(rf"(?<!\d){re.escape(text)}(?!\d)")) for text in written]


def _shows_time_in(match: re.Match[str], span: Span) -> bool:
    """Whether a time of day was on the clock during the span."""
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * ("p" in match["half"].lower())
    shown = hour * 3600 + int(match["minute"]) * 60 + int(match["second"] or 0)
    precision = 1 if match["second"] else 60
    start = span.start // precision * precision
    if match["zone"]:
        digits = match["zone"].replace(":", "")
        offsets = {int(digits[:3]) * 3600 + int(digits[0] + digits[3:]) * 60}
    else:
        offsets = {0, time.localtime(start).tm_gmtoff}
    return any((shown - offset - start) % _DAY <= span.end - start for offset in offsets)


class TwoRuns:
    """Compares what a task gave when it first ran with what it gives now.

    Args:
        then: When it first ran.
        now: When it ran again.
        uuids: The random UUIDs that it made when it ran again.
        old_uuids: The first six digits of those that it made the first time. With None, a fresh
            UUID may stand for any other.
        is_ordered: Whether the order of a dict's keys counts.
    """

    def __init__(
        self,
        then: Span,
        now: Span,
        uuids: Collection[str],
        old_uuids: Collection[str] | None = None,
        is_ordered: bool = False,
    ) -> None:
        self._old_uuids = old_uuids
        self._is_ordered = is_ordered
        # The first digits of each fresh UUID that has been met, and of the one that it stands for.
        self._pairs: dict[str, str] = {}
        self._then, self._now = then, now
        self._moment = Moment([then, now], uuids)
        self._times = Moment([then, now], ())

    def difference(self, old: Any, new: Any, where: str = "") -> tuple[str, Any, Any] | None:
        """The first place at which two plain values differ, with what each holds there."""
        if type(old) is not type(new):
            return where, old, new
        if isinstance(old, dict) and old.keys() == new.keys():
            if self._is_ordered and list(old) != list(new):
                return f"{where}'s order", list(old), list(new)
            pairs = [(key, old[key], new[key]) for key in old]
        elif isinstance(old, list) and len(old) == len(new):
            pairs = list(zip(range(len(old)), old, new, strict=True))
        elif self._is_same_scalar(old, new):
            return None
        else:
            return where, old, new
        for key, before, after in pairs:
            found = self.difference(before, after, f"{where}[{key!r}]")
            if found:
                return found
        return None

    def _is_same_scalar(self, old: Any, new: Any) -> bool:
        if isinstance(old, str):
            return old == new or self._is_same_text(old, new)
        if isinstance(old, int | float):
            return repr(old) == repr(new) or self._is_same_epoch(old, new)
        return bool(old is None or (isinstance(old, bytes) and old == new))

    def _is_same_epoch(self, old: float, new: float) -> bool:
        for per_second in (1, 1e3, 1e6, 1e9):
            if abs(new / per_second - self._now.start) < _FURTHEST_DEADLINE:
                precision = 1 if isinstance(new, int) and per_second == 1 else 0.001
                return self._moved_with_the_clock((new - old) / per_second, precision)
        return False

    def _moved_with_the_clock(self, seconds: float, precision: float) -> bool:
        """Whether a time has moved as far as the clock has, as "now" and "in an hour" both do."""
        least = self._now.start // precision - self._then.end // precision
        most = self._now.end // precision - self._then.start // precision
        slack = 1 if precision < 1 else 0  # For rounding.
        return least - slack <= seconds / precision <= most + slack

    def _is_same_text(self, old: str, new: str) -> bool:
        new = self._with_old_uuids(old, new)
        old_parts, new_parts = _TIMESTAMP.split(old), _TIMESTAMP.split(new)
        if len(old_parts) != len(new_parts):
            return False
        for index, (before, after) in enumerate(zip(old_parts, new_parts, strict=True)):
            is_timestamp = index % 2 == 1
            if before == after or (is_timestamp and self._is_same_timestamp(before, after)):
                continue
            if self._times.mask(before) != self._times.mask(after):
                return False
        return True

    def _is_same_timestamp(self, old: str, new: str) -> bool:
        if len(old[:19]) != len(new[:19]) or old[10:11] != new[10:11]:
            return False
        try:
            moved = datetime.fromisoformat(new) - datetime.fromisoformat(old)
        except ValueError:
            return False
        precision = {10: _DAY, 16: 60, 19: 1}.get(max(len(old), len(new)), 0.001)
        return self._moved_with_the_clock(moved.total_seconds(), precision)

    def _with_old_uuids(self, old: str, new: str) -> str:
        """`new`, with each fresh UUID replaced by the token that `old` has in its place."""
        old_tokens = _HEX.findall(old)
        if len(old_tokens) != len(_HEX.findall(new)):
            return new
        remaining = iter(old_tokens)

        def replaced(match: re.Match[str]) -> str:
            before: str = next(remaining)
            if self._stands_for(match[0], before):
                return before
            return match[0]

        return _HEX.sub(replaced, new)

    def _stands_for(self, new: str, old: str) -> bool:
        """Whether `new` is a fresh UUID that takes the place of `old` everywhere."""
        if len(old) != len(new) or not self._moment.is_fresh_uuid(new):
            return False
        new, old = new[:6].lower(), old[:6].lower()
        if self._old_uuids is not None and old not in self._old_uuids:
            return False
        if new not in self._pairs and old in self._pairs.values():
            return False
        return self._pairs.setdefault(new, old) == old
