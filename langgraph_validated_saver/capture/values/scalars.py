"""Describe a number, a text or other plain data: what of it counts, and what may be shown."""

from __future__ import annotations

import datetime
import enum
import os
import re
from functools import lru_cache
from typing import Any

from ..code.references import Role, quoted
from ..file_secrets import with_private_values
from ..ignore import is_id_of_one_call, is_setting_name
from ..peek import is_a
from ..privacy import has_marker, marker, sha256
from ..schema import Fact, Form, Sight
from ..secrets import MASK, is_prose, looks_random, mask, scrub
from .credentials import is_credential, without_credentials
from .data import ATOMS, MAX_CHARACTERS, as_text
from .spots import Privacy, Spot
from .stamps import is_clock_reading, is_random_argument, without_stamps
from .walk import MAX_TEXT, Walk

# The kinds of value that the program makes as it starts, and so may hold the time of that.
_MADE_AT_START_UP = ("value", "closure", "model", "tool", "code")
_HOME = "<home>"
_SHORTEST_PIECE = 4
_NUMBER_OR_SWITCH = re.compile(r"(?i)[+-]?\d{1,9}(\.\d+)?|true|false|yes|no|on|off|none|")
_MODEL_SETTING = re.compile(r"(?i)((model|deployment)(_?name|_?id)?|llm|provider)\W*$")
_MODEL_NAME = re.compile(r"(?!.*://)[\w.:/-]{1,100}")
_MAY_BE_A_PATH = re.compile(r"(?!.{0,999}://).{1,999}")
_DATABASE_URL = re.compile(r"\b(?!http)[a-z][\w+]{1,30}://[^\s\"?]{0,500}+\?[^\s\"]{1,500}+")


def describe_scalar(walk: Walk, value: Any, canonical: str, spot: Spot) -> None:
    """Put a value that holds no others. `canonical` is what `scalar` gave."""
    text = as_text(value)
    if spot.kind != "declared" and not spot.is_fixed and is_clock_reading(value):
        walk.opaque(spot, "time", "is a reading of the clock")
    elif _is_random_id(walk, value, spot):
        walk.opaque(spot, "id", "is a random id")
    elif text is not None:
        _describe_text(walk, text, spot)
    elif type(value) is bytes and spot.privacy is Privacy.SECRET:
        _describe_text(walk, value.decode("latin-1"), spot)
    elif _hides_scalar(value, spot):
        walk.add(spot, canonical, marker(canonical))
    elif type(value) is datetime.date:
        walk.add(spot, canonical, portable=_steady(walk, canonical, spot))
    else:
        walk.add(spot, canonical)
    if type(value) in ATOMS and spot.item.form is Form.VALUE:
        spot.item.facts |= {Fact.LITERAL}


def _hides_scalar(value: object, spot: Spot) -> bool:
    """Numbers, switches and an enum's members are shown, unless a long number may be a code."""
    if spot.privacy is Privacy.SECRET and type(value) is int:
        return abs(value) >= 1000
    is_shown = type(value) in (type(None), bool, int, float) or is_a(value, enum.Enum)
    return spot.privacy >= Privacy.TEXT and not is_shown


def _is_random_id(walk: Walk, value: Any, spot: Spot) -> bool:
    """Whether it is an id that is made anew in each process, or for each call."""
    if spot.kind not in _MADE_AT_START_UP or spot.is_fixed:
        return False
    name = spot.name.rpartition(".")[2]
    if spot.kind == "closure" and is_id_of_one_call(name):
        return True
    if not is_random_argument(name, value, walk.installed_packages):
        return False
    return type(value) is not str or without_stamps(value, walk.installed_packages) == value


def _describe_text(walk: Walk, original: str, spot: Spot) -> None:
    """Put a text. All of it counts but its credentials, and what is private is not shown."""
    if len(original) > MAX_CHARACTERS:
        spot.item.sight = Sight.LARGE_VALUES
        walk.add(spot, marker(original))
        return
    is_secret = spot.privacy is Privacy.SECRET or is_credential(walk, original)
    if is_secret and not is_prose(original):
        _describe_secret(walk, original, spot)
        return
    text = without_credentials(walk, mask(original))
    _note_text(walk, text, original)
    canonical = quoted(text)
    shown = _without_private_pieces(walk, text, spot)
    # Prose is shown as it is, for a line diff. Quotes show what would be invisible.
    is_bare = "\n" in shown.strip() or (" " in shown and shown == shown.strip())
    steady = quoted(_steady(walk, text, spot))
    _add(walk, spot, canonical, shown if is_bare else quoted(shown), steady)


def _describe_secret(walk: Walk, original: str, spot: Spot) -> None:
    """A generated key counts only where the code publishes it. Any other text always does."""
    spot.item.sight = Sight.NAMED_VALUES
    if spot.kind == "declared" and not walk.hides_by_name:
        walk.add(spot, quoted(original), marker(original))
    elif scrub(original) == MASK or (looks_random(original) and Role.PUBLISH not in spot.role):
        walk.add(spot, quoted(MASK))
    elif not original:
        walk.add(spot, quoted(original))
    else:
        text = mask(original)
        walk.add(spot, quoted(text), marker(text))


def _note_text(walk: Walk, text: str, original: str) -> None:
    """A short text may name an attribute, or a file."""
    if len(text) < 80 and " " not in text:
        walk.mention([text])
    if _MAY_BE_A_PATH.fullmatch(original):
        walk.reach.paths.add(original)


def _without_private_pieces(walk: Walk, text: str, spot: Spot) -> str:
    """The text as it may be shown."""
    if spot.kind == "declared" or _NUMBER_OR_SWITCH.fullmatch(text):
        return text
    # It may have been read from a settings file at import.
    is_file_like = "\n" in text or text.startswith(("{", "<"))
    shown = with_private_values(text) if is_file_like else text
    if spot.privacy >= Privacy.TEXT or (not spot.is_fixed and text in walk.environment):
        shown = marker(text)
    elif not spot.is_fixed:
        shown = _without_environment(walk, shown, spot)
    if shown == text or _is_a_models_name(text, spot):
        return text
    return shown


def _is_a_models_name(text: str, spot: Spot) -> bool:
    return bool(_MODEL_SETTING.search(spot.name) and _MODEL_NAME.fullmatch(text))


def _without_environment(walk: Walk, text: str, spot: Spot) -> str:
    """Where it is not known how a text was made, any variable that the user names may be in it."""
    is_known = spot.privacy is Privacy.ENVIRONMENT
    pieces = _private_pieces(walk.environment if is_known else walk.named_environment)
    found = [piece for piece in pieces if piece in text]
    if not found:
        return text
    return re.sub("|".join(map(re.escape, found)), lambda match: marker(match[0]), text)


@lru_cache(maxsize=4)
def _private_pieces(environment: frozenset[str]) -> list[str]:
    """The environment's texts as they stand in a masked text, the longest first."""
    texts = [value for value in environment if not _NUMBER_OR_SWITCH.fullmatch(value)]
    pieces = {mask(text) for text in texts if len(text) >= _SHORTEST_PIECE}
    return sorted(pieces - {MASK}, key=lambda piece: (-len(piece), piece))


def describe_rendered(walk: Walk, text: str, spot: Spot, formerly: str | None = None) -> None:
    """Put the canonical text of a container of plain data.

    Args:
        formerly: The text without its settings and secrets, which is how 0.1.0 wrote it.
    """
    text = without_credentials(walk, text)
    shown = text
    if spot.privacy >= Privacy.TEXT and '"' in text:
        shown = marker(text)
    elif not spot.is_fixed and spot.kind != "declared":
        shown = _without_environment(walk, text, spot)
    _add(walk, spot, text, shown, _steady(walk, text, spot))
    if formerly is not None and (not has_marker(shown) or shown == text):
        steady = _steady(walk, without_credentials(walk, formerly), spot)
        spot.item.first_release_digest = sha256(relative(steady, spot.home))


def _add(walk: Walk, spot: Spot, content: str, shown: str, steady: str) -> None:
    portable = relative(steady, spot.home)
    if walk.hides_by_name:
        walk.add(spot, scrub(content))
    elif "://" in portable:
        walk.add(spot, content, shown, _DATABASE_URL.sub(_without_settings, portable))
    else:
        walk.add(spot, content, shown, portable)


def _without_settings(match: re.Match[str]) -> str:
    """A database's URL without parameters such as `connect_timeout=5`."""
    address, _, query = match[0].partition("?")
    kept = [pair for pair in query.split("&") if not is_setting_name(pair.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}".removesuffix("?")


def _steady(walk: Walk, text: str, spot: Spot) -> str:
    """The text without the times and random ids that went into it at start-up."""
    if spot.kind not in _MADE_AT_START_UP or spot.is_fixed or len(text) >= MAX_TEXT:
        return text
    return without_stamps(text, walk.installed_packages)


def relative(text: str, home: str) -> str:
    """Paths count relative to the folder that holds the package, or to the one above it."""
    if os.sep not in text:
        return text
    for folder, label in ((home, _HOME), (os.path.dirname(home), f"{_HOME}/..")):
        if len(folder) > 1 and folder in text:
            pattern = rf"(?<![\w.]){re.escape(folder)}(?![\w.-])"
            text = re.sub(pattern, label, text)
    return text
