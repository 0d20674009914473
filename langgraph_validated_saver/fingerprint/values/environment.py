"""Environment variables that a node's code names."""

from __future__ import annotations

import os
import re

from ..code.references import Reference, Step, quoted
from ..parts import Spot
from ..secrets import scrub
from .attributes import environment_value
from .data import relative
from .walk import Walk

_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{2,}")


def is_environment(value: object) -> bool:
    return value is os.environ or value is os.getenv


def describe_variable(walk: Walk, name: str, spot: Spot) -> None:
    spot = spot._replace(name=name, kind="env")
    if walk.knows(id(os.environ), name) or walk.excludes(name, "", spot):
        walk.skip(spot)
    elif (value := environment_value(walk, name)) is None:
        walk.add(spot, "(not set)")
    else:
        text = quoted(scrub(value))
        walk.add(spot, relative(text, spot.home), text)


def describe_environment(
    walk: Walk, steps: tuple[Step, ...], reference: Reference, spot: Spot
) -> None:
    """`os.environ` or `os.getenv`, as the reference uses it."""
    if steps and steps[0].kind != "attr":
        names: list[str | None] = [str(steps[0].key)]
        walk.add_use(spot, steps[1:])
    else:
        names = reference.arguments or [None]
    for name in dict.fromkeys(names):
        if name is not None:
            describe_variable(walk, name, spot.child(name))
    if None in names:
        walk.by_words(lambda: _describe_mentioned(walk, spot), spot)


def _describe_mentioned(walk: Walk, spot: Spot) -> None:
    """The name is computed, as in `def setting(name): return os.environ[name]`."""
    for word in sorted(filter(_VARIABLE.fullmatch, walk.words)):
        if environment_value(walk, word) is not None:
            describe_variable(walk, word, spot.child(word))
