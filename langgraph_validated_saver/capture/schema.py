"""The stored form of a capture. Users' threads hold it, so it is frozen.

A capture is a graph of items: source, values, and facts about live objects, linked by name. It
holds no judgement of what matters. That is left to `compare`, which any release may change.

A later release may add values to `Fact` and `Sight`, which an earlier one passes over. Any other
change needs a new `ALGORITHM`, and a reader for this one.

As JSON, a capture is an object:

    sees       the values of `Sight` that the capturing release knew
    unchecked  notes on what no process can know
    items      one object for each item, the root first

An item has the fields of `Item` that are not at their defaults. A member is `[name, item's number,
when]`. A reference is `[scope, root, steps, item's number, rest]`, and a step is `[kind, key]`.

A capture of 0.1.0 is instead a list, `[parts, unchecked]`.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from .code.references import Chain, Step, Steps
from .privacy import sha256

# The version of the stored form. That of 0.1.0 is 1.
ALGORITHM = 2
# The name of the member through which an item stands for a function or a class. Those are shared.
TARGET = ""
# The root's member that holds what the state's class adds to a node's input.
INPUT = "input"


class Form(StrEnum):
    """What an item's `text` is."""

    # Nothing. The item only holds its members.
    GROUP = "group"
    # A label that a diff does not show, such as a library function's name.
    LABEL = "label"
    # Data, as a diff shows it.
    VALUE = "value"
    # The source of a function or a lambda.
    FUNCTION = "function"
    # The source of an expression or a statement that stands for the value that it made.
    STATEMENT = "statement"
    # A listing of the instructions of a function that has no source.
    BYTECODE = "bytecode"
    # The class of an object whose content no process can know, such as a connection.
    OPAQUE = "opaque"
    # Nothing. It lies in a module that was not imported yet, so only its source is known.
    UNLOADED = "unloaded"
    # Nothing. The user's `ignore=` or `auto=False` left it out, and it equals anything.
    IGNORED = "ignored"


class Fact(StrEnum):
    """What was learnt from the live object, and cannot be read from source."""

    LIBRARY = "library"  # A library's function, class, module or object. `text` is its name.
    LOGGER = "logger"
    REPORTER = "reporter"  # A tracer, a metric or an error reporter.
    CLASS = "class"  # One of the user's classes.
    OBJECT = "object"  # One of the user's objects, held whole.
    TOOL = "tool"  # `text` is its name.
    RETRIEVER = "retriever"
    MIDDLEWARE = "middleware"  # Its members are handlers, outermost first.
    LITERAL = "literal"  # A number, a switch or a text that code could spell out.
    PRIVATE = "private"  # Its digests are keyed.
    WRITTEN = "written"  # The graph's own code changes it, so it counts by what first made it.
    ABSENT = "absent"  # A variable that has no value yet.
    UNSET = "unset"  # None or absent, and the program may still assign it, as at start-up.
    DEFAULT = "default"  # A context field that the caller left to its class's default.
    PASSED = "passed"  # With DEFAULT: the caller passed an object, which holds that default.


class Sight(StrEnum):
    """A kind of thing that not every release could see.

    An item of such a kind is compared only with a capture that could see that kind too. So a
    release that learns to see more makes no paused thread stale.
    """

    COMPUTED_NAMES = "computed names"
    CONTEXT_DEFAULTS = "context defaults"
    # Where an edge leads, past the nodes of an agent that run no code.
    IDLE_NODES = "idle nodes"
    LARGE_VALUES = "large values"
    LIBRARY_DATA = "library data"
    # Values with the name of a setting or of a secret.
    NAMED_VALUES = "named values"
    # The fields of settings that no code names, where the whole object goes into a result.
    PUBLISHED_SETTINGS = "published settings"
    SUBAGENTS = "subagents"
    WRITTEN_VALUES = "written values"


class When(StrEnum):
    """When a member is part of a result."""

    ALWAYS = ""
    # If the node's code mentions the member's name, or computes a name.
    NAMED = "named"
    # The same, or if the code turns a whole object into a dict.
    NAMED_OR_DUMPED = "dumped"
    # If the node's code turns any object into text.
    FORMATTED = "formatted"
    # Unless the table that holds it is only handed to a library. It has a setting's name.
    READ = "read"
    # If the tool that it belongs to was called.
    CALLED = "called"
    # If the tool that it belongs to was called, or if the code may show that tool to a model.
    OFFERED = "offered"
    # If both captures have it.
    SHARED = "shared"
    # The same, provided that they have some such member in common. It is a variable of a
    # library's factory, which another version of the library may lack.
    VERSIONED = "versioned"


class Member(NamedTuple):
    """A link from an item to a piece of it, such as an attribute or an entry."""

    item: Item
    when: When = When.ALWAYS


class Reference(NamedTuple):
    """A link from code to what one of its names stands for.

    `rest` are the chain's last steps, which could not be taken without running code. In
    `llm.invoke`, the item is the model and the rest is `.invoke`.
    """

    item: Item
    rest: Steps = ()


@dataclass(eq=False, slots=True, repr=False)
class Item:
    """One thing that a node depends on. It is not changed once its capture has been made."""

    form: Form = Form.GROUP
    # What a report calls it, as in "value PROMPT" or "model llm.temperature".
    kind: str = "value"
    name: str = ""
    text: str = ""
    # For a value, the SHA-256 of its canonical form. It is "" if `text` is that form.
    digest: str = ""
    # The same without the program's folder and the time of its start, if that is another.
    portable_digest: str = ""
    # The digest that 0.1.0 gave this value, if that is yet another.
    first_release_digest: str = ""
    facts: frozenset[str] = frozenset()
    sight: str = ""
    # For a function: the Python version and digests of its instructions. See `code/bytecode.py`.
    bytecode: str = ""
    # For a function: how many of its first parameters are bound, as `self` is.
    bound: int = 0
    # Its pieces: attributes by their names, entries by their keys, and anything else by a word.
    members: dict[str, Member] = field(default_factory=dict)
    # For code: what each name from outside it stands for.
    references: dict[Chain, Reference] = field(default_factory=dict)

    @property
    def is_code(self) -> bool:
        """Whether its text is source or instructions."""
        return self.form in (Form.FUNCTION, Form.STATEMENT, Form.BYTECODE)

    @property
    def target(self) -> Item:
        """The function or class that it stands for, or else itself."""
        member = self.members.get(TARGET)
        return self if member is None else member.item


class FirstReleasePart(NamedTuple):
    """One entry of a fingerprint that 0.1.0 stored. `compare/first_release/` reads them."""

    kind: str
    name: str
    digest: str
    text: str
    # The route from the node, by position: "0/2" is the third thing that the node names.
    place: str = ""
    # "source" or "compiled", the Python version, and a digest of the function's instructions.
    compiled: str = ""
    folded: str = ""


@dataclass(frozen=True, eq=False)
class Capture:
    """What a node's body, its routes, its context or a reducer depends on.

    Two captures with one `digest` are the same. Only `compare` can say whether two others differ
    in a way that matters.
    """

    root: Item = field(default_factory=Item)
    # Notes on what no process can know, such as the content of a remote service.
    unchecked: tuple[str, ...] = ()
    sees: frozenset[str] = frozenset(Sight)
    # For one that 0.1.0 stored, in place of `root`.
    first_release: tuple[FirstReleasePart, ...] | None = None
    # Not stored. For a capture of the context: the code that reads it.
    read_by: tuple[Capture, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Capture) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        return self.digest, self.unchecked, self.read_by

    @cached_property
    def digest(self) -> str:
        """The capture's identity, in hex. It is the same in every process and folder."""
        if self.first_release is not None:
            return sha256("\0".join(sorted(f"{p.place} {p.digest}" for p in self.first_release)))
        rows = self._rows()
        for row in rows:
            row.pop("bytecode", None)
            row.pop("first_release_digest", None)
            if "portable_digest" in row:
                row["text"] = row["digest"] = ""
        return sha256(json.dumps([rows, sorted(self.sees)]))

    @property
    def is_empty(self) -> bool:
        """Whether nothing was captured."""
        return not self.root.members and not self.first_release

    @cached_property
    def fields(self) -> frozenset[str]:
        """The context values that the caller chose, such as "context.style"."""
        if self.first_release is not None:
            places = (part.place.split("/")[:2] for part in self.first_release)
            return frozenset(".".join(p) for p in places if p[0] in ("context", "configurable"))
        members = self.root.members.items()
        return frozenset(name for name, one in members if Fact.DEFAULT not in one.item.facts)

    @cached_property
    def passed(self) -> frozenset[str]:
        """`fields`, and those that the caller's context object has at their defaults."""
        members = self.root.members.items()
        return self.fields | {name for name, one in members if Fact.PASSED in one.item.facts}

    def items(self, tools: Collection[str] | None = None) -> list[Item]:
        """Every item once, the root first. With `tools`, no other tool's body is entered."""
        return reachable(self.root, tools)

    def libraries(self, tools: Collection[str] | None = None) -> frozenset[str]:
        """The libraries' functions, and the classes of their objects, that the code reaches.

        Args:
            tools: The tools whose bodies are included. None is all of them.
        """
        if self.first_release is not None:
            return frozenset(part.text for part in self.first_release if part.kind == "use")
        return frozenset(item.text for item in self.items(tools) if Fact.LIBRARY in item.facts)

    def to_json(self) -> Any:
        """The stored form, as data that `json.dumps` takes."""
        if self.first_release is not None:
            return [self.first_release, self.unchecked]
        return {"sees": sorted(self.sees), "unchecked": self.unchecked, "items": self._rows()}

    @classmethod
    def from_json(cls, stored: Any) -> Capture:
        """Read what `to_json` gave, in this release or in 0.1.0."""
        if not isinstance(stored, dict):
            parts = tuple(FirstReleasePart(*part) for part in stored[0])
            return cls(unchecked=tuple(stored[1]), sees=frozenset(), first_release=parts)
        root = _read_items(stored["items"])
        return cls(root, tuple(stored["unchecked"]), frozenset(stored["sees"]))

    def _rows(self) -> list[dict[str, Any]]:
        items = self.items()
        numbers = {item: number for number, item in enumerate(items)}
        return [_row(item, numbers) for item in items]


def linked_from(item: Item, tools: Collection[str] | None = None) -> Iterator[Item]:
    """The items that this one refers to or holds, but for the body of a tool not in `tools`."""
    for reference in item.references.values():
        yield reference.item
    for member in item.members.values():
        if tools is None or member.when is not When.CALLED or item.text in tools:
            yield member.item


def reachable(root: Item, tools: Collection[str] | None = None) -> list[Item]:
    """The item and all that it leads to, each once, nearest first."""
    found, seen = [root], {root}
    for item in found:
        for inner in linked_from(item, tools):
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


_PLAIN_FIELDS = (
    "name", "text", "digest", "portable_digest", "first_release_digest", "sight", "bytecode",
    "bound",
)  # fmt: skip


def _row(item: Item, numbers: dict[Item, int]) -> dict[str, Any]:
    row: dict[str, Any] = {"form": item.form, "kind": item.kind}
    for name in _PLAIN_FIELDS:
        value = getattr(item, name)
        if value:
            row[name] = value
    if item.facts:
        row["facts"] = sorted(item.facts)
    if item.members:
        row["members"] = [[name, numbers[m.item], m.when] for name, m in item.members.items()]
    if item.references:
        links = item.references.items()
        row["references"] = [[*chain, numbers[to.item], to.rest] for chain, to in links]
    return row


def _read_items(rows: list[dict[str, Any]]) -> Item:
    items = []
    for row in rows:
        plain = {name: row[name] for name in _PLAIN_FIELDS if name in row}
        facts = frozenset(row.get("facts", ()))
        items.append(Item(Form(row["form"]), row["kind"], facts=facts, **plain))
    for item, row in zip(items, rows, strict=True):
        for name, number, when in row.get("members", ()):
            item.members[name] = Member(items[number], When(when))
        for scope, root, steps, number, rest in row.get("references", ()):
            chain = Chain(scope, root, _read_steps(steps))
            item.references[chain] = Reference(items[number], _read_steps(rest))
    return items[0]


def _read_steps(stored: list[Any]) -> Steps:
    return tuple(Step(*step) for step in stored)
