"""What the text that names a database means: a SQLite file, PostgreSQL, or a mistake.

Almost any text is a valid file name, so a mistyped server address would quietly become a new, empty
SQLite file. Text that looks like such a mistake is refused. No message quotes it, as it may hold a
password.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from ..errors import UsageError

# SQLAlchemy adds the driver's name, as in postgresql+psycopg://.
POSTGRES_URL = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# libpq's other form. One pair alone may be a path, such as env=prod/runs.db.
_LIBPQ_PAIRS = re.compile(
    r"(host|hostaddr|port|dbname|user|password|passfile|service|options|application_name|ssl\w+)"
    r"\s*=|[a-z_]+\s*=.*\s[a-z_]+\s*=",
    re.DOTALL,
)
_SQLITE_URL = re.compile(r"sqlite3?(\+\w+)?://(/|$)", re.IGNORECASE)
_FILE_URI = re.compile(r"file:(//(localhost)?(?=/))?", re.IGNORECASE)
_WINDOWS_DRIVE = re.compile(r"/[A-Za-z]:[/\\]")

_USE_A_URL = "Pass a file path, or a URL such as postgresql://user:password@host/name"
# A pattern that is searched for in a path, and what such a path really is.
_MISTAKES = {
    r"(?i)^jdbc:": f"is a JDBC URL. {_USE_A_URL}",
    r"^[A-Z][A-Z0-9_]*=\S*:": "begins with a variable's name and '='. Pass only the value",
    r"(?i)^sqlite3?(\+\w+)?:": (
        "is a SQLite URL with too few slashes. Pass a path, sqlite:///relative.db or "
        "sqlite:////absolute.db"
    ),
    r"(?i)^postgres(ql)?(\+\w+)?:": f"lacks the two slashes of a URL. {_USE_A_URL}",
    r"^['\"]?[\w+.-]{2,}:/": f"is a URL of a kind that is not supported. {_USE_A_URL}",
    r"(?i)^[\w ]+=[^;]*;\s*[\w ]+=|^(host|server|data source|database)\s*=": (
        f"is a connection string of .NET or ODBC, or libpq's in capitals. {_USE_A_URL}"
    ),
    r"\$\{|\$\(|\{\{|(^|[/\\])\$[A-Za-z_]\w*($|[/\\.])|%[A-Z_]{3,}%|^\{\w+\}$|^<.*>$": (
        "holds a variable that was not expanded. Pass its value, as from os.environ"
    ),
    r"^(None|null|undefined)$": (
        "is named 'None' or 'null', so the setting that it came from is not set. Set it"
    ),
    r"^([^/\\:]{2,}:[^\\]*@[\w.-]+|[\w.-]{2,}:\d+)(:\d+)?(/|$)": (
        f"is a server's address with no scheme. {_USE_A_URL}"
    ),
    r"\?\w+=": "is a path with parameters. Pass a URI, such as file:runs.db?mode=ro",
}
# These say how Python's driver should connect, which the saver settles for itself.
_IGNORED_PARAMETERS = ("check_same_thread", "uri", "isolation_level", "cache")
DEFAULT_LOCK_SECONDS = 60.0


@dataclass(frozen=True)
class SqliteAddress:
    """Where a SQLite file is, and how it may be opened."""

    path: str
    read_only: bool = False
    may_create: bool = True
    # How long to wait for another connection's lock.
    lock_seconds: float = DEFAULT_LOCK_SECONDS
    # The file that the same text names if its parameters and padding count as part of the name.
    literal_path: str | None = None


def cleaned(text: str) -> str:
    """The text without what a secrets file or an env file leaves around it."""
    text = text.removeprefix("\N{BYTE ORDER MARK}").strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1].strip()
    return text


def names_postgres(text: str) -> bool:
    """Whether the text is a PostgreSQL URL, or libpq's `key=value` pairs."""
    text = cleaned(text)
    return bool(POSTGRES_URL.match(text) or _LIBPQ_PAIRS.match(text))


def sqlite_address(database: str | os.PathLike[str]) -> SqliteAddress | None:
    """Read a path, a sqlite:/// URL or a file: URI, without looking at any file. None means memory.

    Raises:
        UsageError: The text is something else, or has a parameter that cannot be honoured.
    """
    given = os.fsdecode(database)
    text = cleaned(given)
    if not text or "\0" in text:
        raise UsageError('The database is not a path. Pass a file path, a URL or ":memory:".')

    literal_path = _SQLITE_URL.sub("", given, count=1)
    url = _SQLITE_URL.match(text)
    if url:
        text = text[url.end() :] or ":memory:"
    uri = _FILE_URI.match(text)
    query = ""
    if url or uri:
        text, _, query = text.partition("?")
    if uri:
        text = text[uri.end() :]
        if not text or text.startswith("//"):
            raise UsageError("The file: URI names no local file. Pass a path, or file:///path.")
    _refuse_mistakes(text)
    if uri:
        text = unquote(text)
        if os.name == "nt" and _WINDOWS_DRIVE.match(text):
            text = text[1:]

    parameters = _checked_parameters(query)
    mode = parameters.get("mode", "rwc")
    if text == ":memory:" or mode == "memory":
        return None
    return SqliteAddress(
        os.path.expanduser(text),
        read_only=mode == "ro" or parameters.get("immutable") in ("1", "true"),
        may_create=mode == "rwc",
        lock_seconds=float(parameters.get("timeout", DEFAULT_LOCK_SECONDS)),
        literal_path=os.path.expanduser(literal_path),
    )


def _refuse_mistakes(path: str) -> None:
    for pattern, problem in _MISTAKES.items():
        if re.search(pattern, path):
            raise UsageError(
                f"The database {problem}. If a file really has this name, write it as a "
                "percent-encoded file: URI."
            )


def _checked_parameters(query: str) -> dict[str, str]:
    allowed = {"mode": "ro|rw|rwc|memory", "immutable": "0|1|true|false", "timeout": r"\d+(\.\d+)?"}
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in parameters.items():
        if name in _IGNORED_PARAMETERS:
            continue
        if name not in allowed:
            raise UsageError(
                f"The SQLite parameter {name[:40]!r} is not supported. Leave it out; "
                "mode, immutable and timeout are."
            )
        if not re.fullmatch(allowed[name], value):
            raise UsageError(
                f"The SQLite parameter {name!r} cannot be {value[:40]!r}. Correct it, as in "
                "mode=ro, immutable=1 or timeout=30."
            )
    return parameters
