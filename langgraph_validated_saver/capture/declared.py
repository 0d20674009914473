"""Capture the values that a user has declared."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..errors import UsageError
from .declaration import Declaration
from .ignore import names_of
from .privacy import sha256
from .schema import TARGET, Capture, Fact, Form, Item, Member, Sight, When, reachable
from .secrets import is_secret_name, scrub
from .values.dispatch import describe
from .values.spots import Spot
from .values.walk import Declared, TooLarge, Walk

_PLAIN_LABEL = re.compile(r"\w{1,40}", re.ASCII)


class Labelled(NamedTuple):
    """A declaration, with the member of the node's root item that it fills."""

    label: str
    declaration: Declaration
    # The tool that it is on, or "". Then it counts only if that tool was called.
    tool: str = ""

    @property
    def is_read_each_run(self) -> bool:
        """Whether its config is other than a plain dict, whose changes could be watched."""
        config = self.declaration.config
        return config is not None and type(config) is not dict

    def spot_in(self, walk: Walk) -> Spot:
        """Where its values go."""
        spot = walk.root.child(self.label).but(kind="declared")
        if not self.tool:
            return spot
        walk.put(spot.but(name=self.tool, kind="tool"), Form.VALUE, self.tool, Fact.TOOL)
        return spot.child("declared", when=When.CALLED)


def labelled(node: Declaration, own: list[Declaration], met: list[Declared]) -> list[Labelled]:
    """The node's declaration, then those on the tools and helpers that it reaches."""
    found = [Labelled("declared", node)]
    if not node.auto:
        return found
    seen = set(map(id, own))
    counts: dict[str, int] = {}
    # A tool's declaration is also met on its function, as if that were a helper.
    for declaration, tool in sorted(met, key=lambda one: not one.tool):
        if declaration.config is None and declaration.version is None:
            continue
        if tool or id(declaration) not in seen:
            seen.add(id(declaration))
            number = counts[tool] = counts.get(tool, -1) + 1
            found.append(Labelled(f"declared{number} {tool}".rstrip(), declaration, tool))
    return found


def describe_declared(walk: Walk, declared: Labelled) -> None:
    """The version, and the config if it is a plain dict."""
    spot, config = declared.spot_in(walk), declared.declaration.config
    if declared.declaration.version is not None:
        walk.value(declared.declaration.version, spot.attribute("version"))
    if type(config) is dict:
        entries = zip(walk.watch.keys(config), walk.watch.values(config), strict=True)
        _describe_config(walk, entries, spot)


def with_declared(
    body: Capture, path: str, readers: list[Labelled], ignore: tuple[str, ...]
) -> Capture:
    """The body with what its declared callables return now. No other code of the user's is run."""
    walk = Walk(describe, ignore=ignore)
    for reader in readers:
        spot = reader._replace(label=f"{reader.label} now").spot_in(walk)
        _describe_config(walk, _read(path, reader.declaration.config), spot)
    read = walk.finish().capture
    members: dict[str, Member] = body.root.members | read.root.members
    return Capture(Item(members=members), body.unchecked + read.unchecked)


def _read(path: str, source: Any) -> list[tuple[Any, Any]]:
    try:
        config = source if isinstance(source, Mapping) else source()
        return list(config.items()) if isinstance(config, Mapping) else [("config", config)]
    except Exception as error:
        said = scrub(f"{type(error).__name__}: {error}")
        raise UsageError(
            f"Cannot tell whether {path!r} has changed: its declare(config=…) raised {said:.300}. "
            "Nothing was run. Try again once that can be read."
        ) from error


def _describe_config(walk: Walk, entries: Iterable[tuple[Any, Any]], spot: Spot) -> None:
    for key, value in sorted(entries, key=lambda entry: str(entry[0])):
        at = spot.child("config").attribute(str(key))
        walk.named(key, value, at)
        if at.item.form is Form.OPAQUE and not any(one.text for one in reachable(at.item)[1:]):
            raise UsageError(
                f"declare(config=…) has a {type(value).__name__} under {key!r:.80}, whose content "
                "cannot be read. Declare its version or a digest of it instead."
            )


def config_hash(mapping: Mapping[str, Any], include_keys: Iterable[str] | None = None) -> str:
    """The SHA-256, in hex, of a mapping's canonical form.

    The order of keys does not matter. Secrets and the names in `DEFAULT_IGNORE` are left out.

    Args:
        mapping: The settings to hash.
        include_keys: Only these keys count, even if they are in `DEFAULT_IGNORE`.
    """
    if not isinstance(mapping, Mapping):
        raise UsageError(f"config_hash takes a mapping, not {type(mapping).__name__}.")
    walk = Walk(describe, hides_by_name=True)
    spot = walk.root.but(kind="declared")
    try:
        if include_keys is None:
            walk.value(dict(mapping), spot.but(name="mapping"))
        else:
            walk.value({}, spot)
            for key in names_of("include_keys", include_keys):
                if key in mapping and not is_secret_name(key):
                    walk.value(mapping[key], spot.entry(key))
        root = walk.finish().capture.root
    except TooLarge as limit:
        raise UsageError(
            f"config_hash cannot cover this mapping: {limit.name} {limit.excess}. "
            "Pass a digest of it."
        ) from None
    return sha256(json.dumps(sorted(_digests(root, "config", set()))))


def _digests(item: Item, place: str, seen: set[Item]) -> Iterator[tuple[str, str]]:
    """Each value's digest, with its place. Users keep these hashes, so the form never changes."""
    if item in seen or item.form in (Form.IGNORED, Form.OPAQUE) or item.text == "<secret>":
        return
    if item.sight == Sight.NAMED_VALUES:
        return
    if item.is_code or Fact.CLASS in item.facts:
        seen.add(item)
    if item.form is not Form.GROUP:
        yield place, item.digest or sha256(item.text)
    for number, reference in enumerate(item.references.values()):
        yield from _digests(reference.item, f"{place}/{number}", seen)
    for label, member in item.members.items():
        plain = label if _PLAIN_LABEL.fullmatch(label) else "~" + sha256(label)[:12]
        yield from _digests(member.item, place if label == TARGET else f"{place}/{plain}", seen)
