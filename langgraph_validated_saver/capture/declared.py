"""Fingerprint the values that a user has declared."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import UsageError
from .code.references import sha256
from .ignore import is_ignored_by_default, names_of
from .model import Declaration, Fingerprint
from .parts import SKIPPED, Spot
from .secrets import is_secret_name
from .values.dispatch import describe
from .values.walk import Walk

MAX_DECLARED_ITEMS = 5_000_000


def describe_declared(walk: Walk, declaration: Declaration, place: str) -> None:
    """The version, and the config if it is a plain dict, whose changes can be watched."""
    spot = Spot(place, "", "declared")
    if declaration.version is not None:
        walk.value(declaration.version, spot.attribute("version"))
    if type(declaration.config) is dict:
        config = declaration.config
        _describe_config(
            walk, zip(walk.watch.keys(config), walk.watch.values(config), strict=True), spot
        )


def is_read_each_run(declaration: Declaration) -> bool:
    return declaration.config is not None and type(declaration.config) is not dict


def read_declared(declaration: Declaration, place: str, ignore: tuple[str, ...]) -> Fingerprint:
    """Call a declared callable, which is the only user code that fingerprinting runs."""
    walk, spot = Walk(describe, ignore=ignore), Spot(place, "", "declared")
    source: Any = declaration.config
    try:
        config = source if isinstance(source, Mapping) else source()
        entries = list(config.items()) if isinstance(config, Mapping) else [("config", config)]
    except Exception as error:
        at = spot.child("config").but(name="the declared config")
        walk.skip(at, f"raised {type(error).__name__}")
    else:
        _describe_config(walk, entries, spot)
    return walk.finish().fingerprint


def _describe_config(walk: Walk, entries: Iterable[tuple[Any, Any]], spot: Spot) -> None:
    usual, walk.max_items = walk.max_items, MAX_DECLARED_ITEMS
    for key, value in sorted(entries, key=lambda entry: str(entry[0])):
        at = spot.child("config").attribute(str(key))
        if is_ignored_by_default(str(key)) and walk.excludes(key, value, at):
            walk.skip(at, "is declared, but its name is on the default ignore list")
        else:
            walk.named(key, value, at)
    walk.max_items = usual


def config_hash(mapping: Mapping[str, Any], include_keys: Iterable[str] | None = None) -> str:
    """The SHA-256, in hex, of the canonical form that fingerprints use.

    Key order does not matter. Secrets and the names in `DEFAULT_IGNORE` are left out. With
    `include_keys`, only those keys count, even if they are on that list.
    """
    if not isinstance(mapping, Mapping):
        raise UsageError(f"config_hash takes a mapping, not {type(mapping).__name__}.")
    walk, spot = Walk(describe), Spot("config", "", "declared")
    walk.max_items = MAX_DECLARED_ITEMS
    if include_keys is None:
        walk.value(dict(mapping), spot.but(name="mapping"))
    else:
        wanted = [key for key in names_of("include_keys", include_keys) if key in mapping]
        walk.value({}, spot)
        for key in wanted:
            if not is_secret_name(key):
                walk.value(mapping[key], spot.entry(key))
    found = walk.finish().fingerprint
    for note in found.unchecked:
        if " more than " in note or "not followed" in note or "could not be read" in note:
            raise UsageError(f"config_hash cannot cover this mapping: {note}. Pass a digest of it.")
    counted = sorted((part.place, part.digest) for part in found.parts if part.kind != SKIPPED)
    return sha256(json.dumps(counted))
