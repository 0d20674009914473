"""Where a walk stands: the item that it is filling, and how the code uses the value there."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from ..code.origins import Origin
from ..code.references import Role, quoted
from ..schema import Item, Member, When

# Under one name in the code, this many values get an item each. The rest count by digests.
ITEMS_PER_NAME = 5_000


class Privacy(enum.IntEnum):
    """Which of the texts at and under a spot are kept only as digests."""

    NONE = 0
    # The pieces of a text that come from the environment.
    ENVIRONMENT = 1
    # Every text, because a caller passed it or a `.env` file holds it.
    TEXT = 2
    # Every text, because it has a secret's name or use. One that looks random does not count.
    SECRET = 3


@dataclass
class Budget:
    """How many more items the values under one name may have."""

    left: int = ITEMS_PER_NAME


@dataclass(slots=True)
class Spot:
    """Where a value was reached, and what it is called and used for there. It is never changed."""

    item: Item
    name: str = ""
    kind: str = "value"
    role: Role = Role.READ
    depth: int = 0
    # The folder that holds the package in which it was found.
    home: str = ""
    # Inside a library's factory, tools are described to a model and run elsewhere.
    only_offers_tools: bool = False
    privacy: Privacy = Privacy.NONE
    # Whether the source shows that neither the clock nor chance has gone into the value.
    is_fixed: bool = False
    # The ids of the objects that the value lies in.
    holders: tuple[int, ...] = ()
    budget: Budget = field(default_factory=Budget)
    # The expressions that made the value, or else the container that it lies in.
    made_by: tuple[Origin, ...] = ()
    # What is declared as `ignore=` on the tool that it is reached through.
    ignore: tuple[str, ...] = ()
    # Whether it is reached through code that ran as the program started, and that no node runs.
    is_start_up: bool = False

    def anew(self, item: Item, name: str, kind: str, home: str) -> Spot:
        """The spot of a function that is met here, or of something that its code names."""
        return Spot(item, name, kind, home=home, ignore=self.ignore, is_start_up=self.is_start_up)

    @property
    def sets_up_a_model(self) -> bool:
        """Whether the values here are a model's settings, of which transport does not count."""
        return self.kind == "model" or Role.CONFIGURE in self.role

    def but(self, **changes: Any) -> Spot:
        """Like `dataclasses.replace`, which is too slow for thousands of calls."""
        copy = Spot(
            self.item,
            self.name,
            self.kind,
            self.role,
            self.depth,
            self.home,
            self.only_offers_tools,
            self.privacy,
            self.is_fixed,
            self.holders,
            self.budget,
            self.made_by,
            self.ignore,
            self.is_start_up,
        )
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy

    def child(
        self, label: object, suffix: str = "", role: Role | None = None, when: When = When.ALWAYS
    ) -> Spot:
        """The spot of one of the item's members. `suffix` is added to the name."""
        member = self.item.members.get(str(label))
        if member is None:
            member = self.item.members[str(label)] = Member(Item(), when)
        name = (self.name + suffix).removeprefix(".")
        child = self.but(item=member.item, name=name, depth=self.depth + 1)
        if role is not None:
            child.role = role
        return child

    def attribute(self, name: str, role: Role | None = None, when: When = When.ALWAYS) -> Spot:
        """The spot of an attribute."""
        return self.child(name, f".{name}", role, when)

    def entry(self, key: str | int) -> Spot:
        """The spot of the entry with this key or index."""
        return self.labelled(quoted(key))

    def labelled(self, label: str, when: When = When.ALWAYS) -> Spot:
        """The spot of the entry whose key is written as `label`."""
        if label[:1] == '"' and label[1:-1].isidentifier():
            return self.child(f"_{label[1:-1]}", f"[{label}]", when=when)
        return self.child(f" {label}", f"[{label}]", when=when)

    def inside(self, holder: object) -> Spot:
        """The same spot, for describing what lies in this object."""
        return self.but(holders=(*self.holders, id(holder)))

    def at_least(self, privacy: Privacy) -> Spot:
        """The same spot, with this much privacy or more."""
        return self.but(privacy=max(self.privacy, privacy))
