"""How a part records where it was found.

A part's *place* is the route from the node to it, by position and not by name. `0/2/1` is the
second thing named by the third thing that the node names. Two versions of a program are compared
place by place, so a renamed helper is no change, while two constants that swap values are one.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from .code.references import Role, quoted, sha256
from .model import Part

MAX_TEXT = 200_000

# Kinds that never reach a report as such.
SKIPPED = "skipped"  # Nothing at or under this place counts, on either side of a comparison.
USE = "use"  # What code does with a value, or which library function it calls.
REPEAT = "repeat"  # A function that has been described at another place, given as the text.

# Beside a place: what is done with the value there, and how an unloaded module defines it.
USE_MARK, STATIC_MARK = "!", "="
# Beside a place: a library's factory has a variable of that name, which another version may not.
CELL_MARK = "^"
# The root of what the state's class adds. A key that only one side has is no change to a node.
INPUT = "input"

_PLAIN_SEGMENT = re.compile(r"\w{1,40}", re.ASCII)


@dataclass(slots=True)
class Spot:
    """Where a value was reached, and what it is called and used for there. It is never changed."""

    place: str
    name: str
    kind: str = "value"
    role: int = Role.READ
    depth: int = 0
    # The folder that holds the package in which it was found.
    home: str = ""
    # Inside a library factory, tools are described to a model and run elsewhere.
    only_offers_tools: bool = False

    def but(
        self,
        *,
        place: str | None = None,
        name: str | None = None,
        kind: str | None = None,
        role: int | None = None,
        depth: int | None = None,
        only_offers_tools: bool | None = None,
    ) -> Spot:
        """Like `dataclasses.replace`, which is too slow for thousands of calls."""
        return Spot(
            self.place if place is None else place,
            self.name if name is None else name,
            self.kind if kind is None else kind,
            self.role if role is None else role,
            self.depth if depth is None else depth,
            self.home,
            self.only_offers_tools if only_offers_tools is None else only_offers_tools,
        )

    def child(self, segment: object, suffix: str = "", role: int | None = None) -> Spot:
        label = str(segment)
        label = label if _PLAIN_SEGMENT.fullmatch(label) else "~" + sha256(label)[:12]
        return Spot(
            f"{self.place}/{label}",
            (self.name + suffix).removeprefix("."),
            self.kind,
            self.role if role is None else role,
            self.depth + 1,
            self.home,
            self.only_offers_tools,
        )

    def attribute(self, name: str, role: int | None = None) -> Spot:
        return self.child(name, f".{name}", role)

    def entry(self, key: str | int) -> Spot:
        return self.labelled(quoted(key))

    def labelled(self, label: str) -> Spot:
        """The entry whose key is written as `label`."""
        plain = label[:1] == '"' and label[1:-1].isidentifier()
        return self.child(f"_{label[1:-1]}" if plain else f" {label}", f"[{label}]")


def make_part(
    kind: str, name: str, place: str, content: str, text: str, room: int = MAX_TEXT
) -> Part:
    digest = sha256(content)
    if len(text) > room and kind != REPEAT:
        text = f"{text[:room]}\n… {len(text) - room} more characters ({digest[:12]})"
    return Part(kind, _storable(name[:300]), digest, _storable(text), place)


def _storable(text: str) -> str:
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


class Bytecode(NamedTuple):
    form: str  # "source" or "compiled": what the part's digest was made from.
    python: str
    digest: str


def bytecode_of(part: Part) -> Bytecode | None:
    return Bytecode(*part.compiled.split(" ")) if part.compiled else None
