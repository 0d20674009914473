"""A PostgreSQL URL or connection string, read as libpq's settings.

libpq's own errors quote the text, password and all. None of them is passed on.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from ...errors import UsageError
from ..address import POSTGRES_URL, cleaned

# libpq ends the user and password at the first @, unless a / comes before it.
_URL_PARTS = re.compile(r"(?P<base>postgresql://([^@/]*@)?(?P<place>[^?]*))\??(?P<query>.*)", re.S)
# What is left in a value when pairs are joined by another separator than libpq's.
_FURTHER_PAIR = re.compile(r"[;,&?]\s*\w+\s*=")
_FREE_TEXT_SETTINGS = ("password", "sslpassword", "options")

# Parameters of other drivers. asyncpg, JDBC and node-postgres write ssl= for sslmode=.
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_SCHEMA_PARAMETERS = ("schema", "currentSchema")
# These turn off prepared statements, of which the saver has none.
_IGNORED_PARAMETERS = ("pgbouncer", "statement_cache_size", "prepared_statement_cache_size")

_ENCODE_THE_PASSWORD = "percent-encode special characters in the password, such as @, / and %"


@dataclass(frozen=True)
class PostgresAddress:
    """libpq's settings, and the schema if the URL names one."""

    settings: dict[str, Any] = field(repr=False)
    schema: str | None = None


def libpq_keywords() -> set[str]:
    """The connection parameters that the installed libpq knows."""
    return {option.keyword.decode() for option in pq.Conninfo.get_defaults()}


def postgres_address(text: str) -> PostgresAddress:
    """Read a URL, or `key=value` pairs.

    Raises:
        UsageError: It is malformed, or has a parameter that cannot be honoured.
    """
    text = cleaned(text)
    address = _from_url(text) if POSTGRES_URL.match(text) else _from_pairs(text)

    for name, value in address.settings.items():
        if name not in _FREE_TEXT_SETTINGS and _FURTHER_PAIR.search(value):
            raise UsageError(
                f"The {name} of the PostgreSQL address runs on into other settings. Separate "
                "key=value pairs with spaces; in a URL, put ? before them and & between them."
            )
    ports = address.settings.get("port", "")
    if "@" in address.settings.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", ports):
        raise _no_host()
    return address


def _no_host() -> UsageError:
    # An unescaped @ or / pushes the password's tail into the host or the port, which errors quote.
    return UsageError(
        f"The PostgreSQL address has no valid host and port. Check, and {_ENCODE_THE_PASSWORD}."
    )


def _from_url(url: str) -> PostgresAddress:
    parts = _URL_PARTS.fullmatch(POSTGRES_URL.sub("postgresql://", url, count=1))
    assert parts is not None
    if "@" in parts["place"].partition("/")[2]:
        raise _no_host()

    keywords = libpq_keywords()
    kept: list[str] = []
    schema = None
    # What follows a password, or comes before an @, may be a part of the password.
    may_be_password = "@" in parts["query"]
    for pair in filter(None, parts["query"].split("&")):
        name, _, value = pair.partition("=")
        if name in keywords:
            kept.append(pair)
            may_be_password |= "password" in name
        elif name == "ssl":
            kept.append(f"sslmode={_SSL_MODES.get(value.lower(), value)}")
        elif name in _SCHEMA_PARAMETERS:
            schema = unquote(value)
        elif name not in _IGNORED_PARAMETERS:
            raise _unknown_parameter(None if may_be_password else name)
    try:
        return PostgresAddress(dict(conninfo_to_dict(f"{parts['base']}?{'&'.join(kept)}")), schema)
    except (psycopg.Error, UnicodeError):
        raise UsageError(
            "The PostgreSQL URL is malformed. Write it as postgresql://user:password@host/name, "
            f"and {_ENCODE_THE_PASSWORD}."
        ) from None


def _from_pairs(text: str) -> PostgresAddress:
    try:
        return PostgresAddress(dict(conninfo_to_dict(text)))
    except (psycopg.Error, UnicodeError):
        pass
    before_password = re.split("(?i)password", text)[0]
    for name in re.findall(r"(?:^|\s)(\w+)\s*=", before_password):
        if name not in libpq_keywords():
            raise _unknown_parameter(name)
    raise UsageError(
        "The PostgreSQL connection string is malformed. Write it as host=… dbname=… user=… "
        "password=…, with libpq's keys, and put a value that has spaces in single quotes."
    )


def _unknown_parameter(name: str | None) -> UsageError:
    if name is None:
        return UsageError(
            "The PostgreSQL address has a parameter that libpq does not know. Leave it out, or "
            f"{_ENCODE_THE_PASSWORD}."
        )
    return UsageError(
        f"The PostgreSQL address has the parameter {name[:40]!r}, which libpq does not know. Leave "
        "it out, or use libpq's name for it. A setting of the server goes in options=."
    )


def location_of(settings: Mapping[str, Any]) -> str:
    """The settings as a URL with no password, filled in from the environment as libpq would.

    The user is part of it: the database's name and the search path both default to theirs.
    """
    known = {o.keyword.decode(): o.val.decode() for o in pq.Conninfo.get_defaults() if o.val}
    known.update({name: value for name, value in settings.items() if value})
    user = known.get("user", "")
    host = known.get("host") or known.get("hostaddr", "")
    location = f"postgresql://{user}@{host}:{known.get('port', '')}/{known.get('dbname', user)}"
    # Each of these can lead to other tables.
    for name in ("hostaddr", "service", "options"):
        if known.get(name, host) != host:
            location += f" ({name} {known[name]})"
    return location
