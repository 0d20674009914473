"""The waits that a CA has asked for (RFC 8555, section 6.6), kept on disk for later runs too."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path

from .authority import FinalError
from .files import write_file

# A limit may concern one certificate alone and last for days, while the others fall due.
LONGEST_GENERAL_WAIT = timedelta(hours=1)
LONGEST_WAIT = timedelta(days=365)


def retry_after(headers: Mapping[str, str]) -> timedelta | None:
    """How long a response asks to wait, in seconds or as a date. None if it does not say."""
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return timedelta(seconds=min(float(value), LONGEST_WAIT.total_seconds()))
    until = _http_date(value)
    if until is None:
        return None
    # By the server's own clock, which may differ from ours.
    now = _http_date(headers.get("Date", "")) or datetime.now(UTC)
    return min(max(until - now, timedelta(0)), LONGEST_WAIT)


def _http_date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)  # HTTP's dates are in GMT, said or not.


@dataclass(frozen=True)
class Waits:
    """One CA's waits: a general one, and one for each certificate whose order it refused."""

    folder: Path
    directory_url: str

    def begin(self, wait: timedelta, names: Sequence[str] = ()) -> None:
        """Hold back every request for up to an hour, and an order for `names` for all of `wait`."""
        now = datetime.now(UTC)
        self._write((), now + min(wait, LONGEST_GENERAL_WAIT))
        if names:
            self._write(names, now + wait)

    def check(self, names: Sequence[str] = ()) -> None:
        """Raise `FinalError` while the general wait, or that of the order for `names`, lasts."""
        path = self._path(names)
        if not path.exists():
            return
        until = datetime.fromisoformat(path.read_text())
        if datetime.now(UTC) < until:
            raise FinalError(f"the CA has asked to wait until {until:%Y-%m-%d %H:%M:%S} UTC")

    def _write(self, names: Sequence[str], until: datetime) -> None:
        write_file(self._path(names), until.isoformat().encode())

    def _path(self, names: Sequence[str]) -> Path:
        subject = " ".join([self.directory_url, *sorted(names)])
        return self.folder / hashlib.sha256(subject.encode()).hexdigest()[:16]
