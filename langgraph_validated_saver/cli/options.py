"""The arguments and options that several commands share, and how their text is read."""

from __future__ import annotations

import re
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import UsageError
from ..storage.threads import STATUSES, Status
from ..threads import listing
from ..views.formatting import JSON_HINT, from_json
from .loading import find, users_code

UNFINISHED: tuple[Status, ...] = ("paused", "failed", "abandoned", "running")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# About 3,000 years. More would overflow a timedelta, and mean the same.
_LONGEST_SECONDS = 1e11
_GRAPH = "module:name or file.py:name of a compiled graph, a builder or a factory."

Db = Annotated[
    str | None,
    Option("--db", envvar="VALIDATED_SAVER_DB", metavar="PATH|URL", help="The saver's database."),
]
Schema = Annotated[
    str | None, Option("--schema", metavar="NAME", help="The PostgreSQL schema of its tables.")
]
Graph = Annotated[str, Argument(metavar="GRAPH", help=_GRAPH, show_default=False)]
SaverOf = Annotated[
    str | None,
    Option("--graph", metavar="GRAPH", help="Use this graph's saver, with its key and options."),
]
Thread = Annotated[str, Argument(metavar="THREAD", help="The thread id.", show_default=False)]
Threads = Annotated[
    list[str] | None, Argument(metavar="THREAD", help="Thread ids.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
By = Annotated[
    str | None,
    Option("--by", metavar="NAME", help="Who is recorded as deciding. Default: user@host."),
]
Awaited = Annotated[
    bool | None,
    Option("--async/--sync", help="How to run the graph. Default: as each thread was last run."),
]
Statuses = Annotated[
    list[str] | None,
    Option("--status", metavar="STATUS", help=f"Only these: {', '.join(STATUSES)}. Repeatable."),
]
WaitingAt = Annotated[
    str | None, Option("--waiting-at", metavar="NODE", help="Only threads that wait at this node.")
]
IdleFor = Annotated[
    str | None,
    Option("--idle-for", metavar="AGE", help="Only threads untouched for this long, such as 2d."),
]
Context = Annotated[
    str | None,
    Option("--context", metavar="JSON", help="The run's context, as an object or @file."),
]
ContextFrom = Annotated[
    str | None,
    Option("--context-from", metavar="MODULE:NAME", help="A function from thread id to context."),
]
Configurable = Annotated[
    str | None,
    Option("--configurable", metavar="JSON", help="Its configurable keys, as an object or @file."),
]


def statuses(given: list[str] | None, default: tuple[Status, ...]) -> tuple[Status, ...]:
    """What `--status` gives, which may be repeated or hold commas."""
    words = [word.strip() for text in given or () for word in text.split(",")]
    return listing.statuses(words) if words else default


def age(option: str, text: str | None) -> timedelta | None:
    """A duration such as "30d". `option` is its name, for the error."""
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(s|min|m|h|d|w)|0", text.strip().lower())
    if not found:
        raise UsageError(
            f"{option} cannot be {text!r}. Give a number and a unit: 90s, 15m, 12h, 30d or 2w."
        )
    if found[0] == "0":
        return timedelta()
    return timedelta(seconds=min(float(found[1]) * _SECONDS[found[2]], _LONGEST_SECONDS))


def json_value(option: str, text: str) -> Any:
    """JSON as it is typed, or from the file that `@path` names."""
    try:
        if text.startswith("@"):  # As bytes, so that json tells UTF-16 and a byte order mark.
            return from_json(Path(text[1:]).expanduser().read_bytes())
        return from_json(text)
    except OSError as error:
        raise UsageError(f"{option}: {text[1:]} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{option}: {text[1:]} is not in UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(
            f"{option} is not JSON: {error}. {JSON_HINT} "
            "In a shell, put single quotes around it, or name a file as @path."
        ) from None


def json_object(option: str, text: str | None) -> dict[str, Any] | None:
    """As `json_value`, for an option that takes an object and may be left out."""
    value = None if text is None else json_value(option, text)
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"""{option} takes a JSON object, such as '{{"key": "value"}}'.""")
    return value


def context(text: str | None, spec: str | None) -> Any:
    """What `--context` and `--context-from` give: an object, a function of a thread id, or None."""
    if spec is None:
        return json_object("--context", text)
    if text is not None:
        raise UsageError("Choose one of --context and --context-from.")
    function = find(spec)[1]
    if not callable(function):
        raise UsageError(f"{spec} is a {type(function).__name__}. --context-from takes a function.")
    return partial(_context_of, spec)  # A proof pickles this for its sealed process.


def _context_of(spec: str, thread_id: str) -> Any:
    with users_code(f"{spec}({thread_id[:80]!r})"):
        return find(spec)[1](thread_id)
