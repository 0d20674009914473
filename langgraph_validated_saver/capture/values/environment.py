"""Environment variables that a node's code names."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from typing import Any

from ..code.references import Literal, Reference, Step, quoted
from ..parts import Spot
from ..peek import class_attribute, has_base
from ..secrets import is_secret_variable, scrub
from .attributes import environment_value
from .data import relative
from .schemas import Field, TypeText
from .walk import Walk

_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{2,}")


def is_environment(value: object) -> bool:
    return value is os.environ or value is os.getenv


def describe_variable(walk: Walk, name: str, spot: Spot, default: str | None = None) -> None:
    spot = spot.but(name=name, kind="env")
    value = environment_value(walk, name)
    value = default if value is None else value
    if (
        walk.knows(id(os.environ), name)
        or walk.excludes(name, "", spot)
        or is_secret_variable(name)
    ):
        walk.skip(spot)
    elif value is None:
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
        firsts = [call.get(0, call.get("key")) for call in reference.calls] or [None]
        names = [str(first.value) if isinstance(first, Literal) else None for first in firsts]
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


def describe_setting_variables(walk: Walk, cls: type, name: str, field: Field, spot: Spot) -> bool:
    """The variables behind a field of a settings class. True if one replaces its default."""
    at = spot.child(f"env_{name}")
    if walk.excludes(name, "", spot.attribute(name)) or "Secret" in TypeText(prose=False).of(
        field.type
    ):
        return False
    if not has_base(cls, "pydantic_settings", "BaseSettings"):
        # LangGraph's templates look each field up under its name in capitals.
        if walk.words & {"environ", "getenv"} and environment_value(walk, name.upper()) is not None:
            describe_variable(walk, name.upper(), at)
        return False
    config = class_attribute(cls, "model_config")
    alias = field.info.validation_alias
    aliases = [a for a in getattr(alias, "choices", [alias]) if type(a) is str]
    wanted = [spelt.upper() for spelt in aliases or [config.get("env_prefix", "") + name]]
    files: Any = config.get("env_file") or ()
    known: dict[str, str | None] = {}
    for file in files if type(files) in (list, tuple) else [files]:
        known |= _env_file(os.path.abspath(file))
    known |= dict.fromkeys(os.environ)
    spellings = {variable.upper(): variable for variable in known}
    variable = next((spellings[w] for w in wanted if w in spellings), wanted[0])
    describe_variable(walk, variable, at, known.get(variable))
    if delimiter := config.get("env_nested_delimiter"):
        inner = [v for upper, v in spellings.items() if upper.startswith(wanted[0] + delimiter)]

        def pick() -> None:
            for nested in inner:
                if (word := nested.rpartition(delimiter)[2].lower()) in walk.words:
                    describe_variable(walk, nested, at.child(word), known[nested])

        walk.by_words(pick, at)
    return variable in known


@lru_cache(maxsize=64)
def _env_file(path: str) -> dict[str, str | None]:
    """Read once, as a cached settings object does. pydantic-settings has loaded the parser."""
    return dict(sys.modules["dotenv"].dotenv_values(path)) if os.path.isfile(path) else {}
