"""Values, times and errors as short text or as plain data."""

from __future__ import annotations

import json
import math
import traceback
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ..validation.report import printable

JSON_HINT = """Write true, false, 12.5, "text" or {"key": "value"}, with plain double quotes."""
_UNITS = {"d": 86400, "h": 3600, "min": 60}


def plain(value: Any) -> Any:
    """Any stored value as strict JSON data. What has no JSON form is given by its repr."""
    try:
        data = to_jsonable_python(value, bytes_mode="base64", fallback=repr)
    except (TypeError, ValueError):
        # One odd item, such as a key with a lone surrogate, must not spoil the rest.
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return repr(value)
    return _with_finite_numbers(data)


def _with_finite_numbers(data: Any) -> Any:
    """JSON has no infinity and no NaN, so they become text."""
    if isinstance(data, dict):
        return {key: _with_finite_numbers(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_with_finite_numbers(item) for item in data]
    if isinstance(data, float) and not math.isfinite(data):
        return str(data)
    return data


def as_text(value: Any, indent: int | None = None) -> str:
    """Text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(plain(value), ensure_ascii=False, indent=indent)


def from_json(text: str | bytes) -> Any:
    """Read the JSON that a person typed or saved.

    Raises:
        ValueError: Also for what Python alone would take: NaN, 1e999, or a key that comes twice.
    """
    try:
        return json.loads(
            text, object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:80]} is not a finite number")
    return float(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key[:80]!r} comes twice")
    return dict(pairs)


def brief(value: Any, width: int = 80) -> str:
    """A value in at most `width` characters."""
    text = as_text(value)
    if len(text) <= width:
        return text
    return f"{text[: width - 1]}…"


def readable(value: Any) -> str:
    """A whole value with a key to a line, and with text as it is rather than in quotes."""
    data = plain(value)
    if not isinstance(data, dict) or not data:
        return _laid_out(data)
    lines = []
    for key, item in data.items():
        text = _laid_out(item)
        if "\n" in text:
            lines.append(f"{key}:\n{indented(text)}")
        else:
            lines.append(f"{key}: {text}")
    return "\n".join(lines)


def _laid_out(data: Any) -> str:
    if len(as_text(data)) <= 80:
        return as_text(data)
    return as_text(data, indent=2)


def indented(text: str) -> str:
    """Each line with two spaces before it."""
    return "  " + text.replace("\n", "\n  ")


def printable_lines(text: str) -> str:
    """Users' text with its line breaks kept, and other control characters spelt out."""
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))


def ago(moment: datetime) -> str:
    """How long ago it was, in its largest unit."""
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in _UNITS.items():
        if seconds >= size:
            return f"{int(seconds // size)} {unit} ago"
    return "just now"


def local_time(moment: datetime) -> str:
    """The date and the time in this machine's zone."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def amount(done: float | None, total: float | None) -> str:
    """A task's saved progress, such as "40 of 100"."""
    if done is None:
        return "saved"
    if total is None:
        return f"{done:,.10g}"
    return f"{done:,.10g} of {total:,.10g}"


def describe_error(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's own files that it passed."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, SyntaxError):  # Its message has the place.
        return text
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if _is_users_file(path):
            return f"{text} ({path.relative_to(Path.cwd())}, line {frame.lineno})"
    return text


def _is_users_file(path: Path) -> bool:
    libraries = {"site-packages", __name__.partition(".")[0]}
    return path.is_relative_to(Path.cwd()) and libraries.isdisjoint(path.parts)
