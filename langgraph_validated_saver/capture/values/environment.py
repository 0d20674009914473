"""Environment variables that a node's code names. Their text is kept only as a digest."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache, partial
from typing import Any

from ..code.references import Constant, Role, Steps, Usage
from ..peek import class_attribute, has_base
from ..schema import Fact, Form, Sight, When
from ..secrets import is_secret_variable
from .schemas import SchemaField, TypeText
from .spots import Privacy, Spot
from .walk import Walk

_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{2,}")
_AFTER_DOLLAR = re.compile(r"\$\{?(\w+)")


def is_environment(value: object) -> bool:
    """Whether it is `os.environ` or `os.getenv`."""
    return value is os.environ or value is os.getenv


def _read(walk: Walk, name: str) -> str | None:
    value: str | None = walk.watch.equal(("environment", name), partial(os.environ.get, name))
    return value


def describe_variable(walk: Walk, name: str, spot: Spot, default: str | None = None) -> None:
    """Describe one variable. `default` is what a `.env` file has for it."""
    spot = spot.but(name=name, kind="env", role=Role.READ).at_least(Privacy.TEXT)
    if walk.is_assigned(os.environ, name):
        walk.opaque(spot, "written", "is set by the graph's own code")
        return
    value = _read(walk, name)
    if value is None:
        value = default
    if is_secret_variable(name) or walk.is_plumbing(name, ""):
        spot.item.sight = Sight.NAMED_VALUES
    if walk.ignores("", spot):
        walk.put(spot, Form.IGNORED)
    elif value is None:
        walk.absent(spot)
        if is_secret_variable(name):  # A job that checks threads may lack the server's credentials.
            spot.item.facts |= {Fact.UNSET}
    else:
        walk.named(name, value, spot.at_least(Privacy.SECRET) if is_secret_variable(name) else spot)


def describe_environment(walk: Walk, steps: Steps, usage: Usage, spot: Spot) -> Steps:
    """`os.environ` or `os.getenv`, as code uses it. Returns the steps that were not taken."""
    if steps and steps[0].kind != "attr":
        at = spot.at_least(Privacy.SECRET) if usage.is_secret else spot
        describe_variable(walk, str(steps[0].key), at)
        return steps[1:]
    given = [call.get(0, call.get("key")) for call in usage.calls] + usage.keys
    for name in given:
        if isinstance(name, Constant):
            describe_variable(walk, str(name.value), spot.child(name.value))
    if not given or not all(isinstance(name, Constant) for name in given):
        is_listed = bool(usage.role & Role.ITERATE) or (bool(steps) and not any(usage.calls))
        walk.by_words(partial(_describe_mentioned, walk, spot, is_listed), spot)
    return steps


def _describe_mentioned(walk: Walk, spot: Spot, is_listed: bool) -> None:
    """The name is computed, as in `def setting(name): return os.environ[name]`.

    A variable counts if a text in the code is its name, or the first or last part of it.
    """
    names = walk.watch.equal("environment's names", lambda: sorted(os.environ))
    texts = {text.strip("_").upper() for text in walk.texts}
    for name in names:
        if name in spot.item.members:
            continue
        start, _, end = name.upper().partition("_")
        if name in walk.words and _VARIABLE.fullmatch(name):
            is_setting = walk.is_plumbing(name, "") or is_secret_variable(name)
            describe_variable(walk, name, spot.child(name, when=_when(is_setting)))
        elif (is_listed and end and start in texts) or (start in texts and end in texts):
            at = spot.child(name)
            describe_variable(walk, name, at)
            at.item.sight = Sight.COMPUTED_NAMES


def describe_expanded(walk: Walk, spot: Spot) -> None:
    """The variables that `os.path.expandvars` may fill in: those that a text names after a `$`."""

    def pick() -> None:
        names = {name for text in walk.texts for name in _AFTER_DOLLAR.findall(text)}
        for name in sorted(names.difference(spot.item.members)):
            at = spot.child(name)
            describe_variable(walk, name, at)
            at.item.sight = Sight.COMPUTED_NAMES

    walk.by_words(pick, spot)


def _when(is_setting: bool) -> When:
    return When.NAMED if is_setting else When.ALWAYS


def describe_setting_variables(
    walk: Walk, cls: type, name: str, field: SchemaField, spot: Spot
) -> bool:
    """The variables behind a field of a settings class. True if one replaces its default."""
    if walk.ignores("", spot) or "Secret" in TypeText(prose=False).of(field.type):
        return False
    if not has_base(cls, "pydantic_settings", "BaseSettings"):
        # LangGraph's templates look each field up under its name in capitals.
        if walk.words & {"environ", "getenv"} and _read(walk, name.upper()) is not None:
            describe_variable(walk, name.upper(), spot.child("env"))
        return False
    config = class_attribute(cls, "model_config")
    alias = field.info.validation_alias
    aliases = [one for one in getattr(alias, "choices", [alias]) if type(one) is str]
    wanted = [spelt.upper() for spelt in aliases or [config.get("env_prefix", "") + name]]
    known = _in_files(config.get("env_file") or ()) | dict.fromkeys(os.environ)
    spellings = {variable.upper(): variable for variable in known}
    variable = next((spellings[one] for one in wanted if one in spellings), wanted[0])
    at = walk.under_name(name, "", spot.child("env"))
    describe_variable(walk, variable, at, known.get(variable))
    delimiter = config.get("env_nested_delimiter")
    if delimiter:
        start = wanted[0] + delimiter
        nested = {one: known[one] for upper, one in spellings.items() if upper.startswith(start)}
        walk.by_words(partial(_describe_nested, walk, nested, delimiter, spot), spot)
    return variable in known


def _describe_nested(walk: Walk, variables: dict[str, Any], delimiter: str, spot: Spot) -> None:
    """Variables such as `LLM__MODEL`, each of which counts if the code mentions its last part."""
    for variable, in_file in variables.items():
        word = variable.rpartition(delimiter)[2].lower()
        if word in walk.words:
            describe_variable(walk, variable, spot.child(word, when=When.NAMED), in_file)


def _in_files(files: Any) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for file in files if type(files) in (list, tuple) else [files]:
        found |= _env_file(os.path.abspath(file))
    return found


@lru_cache(maxsize=64)
def _env_file(path: str) -> dict[str, str | None]:
    """Read once, as a cached settings object does. pydantic-settings has loaded the parser."""
    return dict(sys.modules["dotenv"].dotenv_values(path)) if os.path.isfile(path) else {}
