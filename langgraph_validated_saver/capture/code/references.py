"""What analysing a function gives: its shape, and the outside things that it refers to."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from ..words import word_set
from .source import Source

# Methods that change a built-in container, and library functions that change their first argument.
MUTATORS = word_set(
    """add append appendleft clear difference_update discard extend extendleft insert
    intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
    subtract update __setitem__ __delitem__"""
)
MUTATING_FUNCTIONS = word_set(
    "delattr heapify heappop heappush heappushpop heapreplace insort setattr shuffle"
)
# Arguments in which a model sees no difference between 0 and 0.0.
_SAMPLING = word_set("temperature= top_p= frequency_penalty= presence_penalty= repetition_penalty=")


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def quoted(value: Any) -> str:
    """Like `repr` for a literal, but the same under every version of the Unicode tables."""
    if type(value) is str:
        return encode_basestring(value)
    return hex(value) if type(value) is int and value.bit_length() > 256 else repr(value)


class Step(NamedTuple):
    """One link of `a.b["c"].get("d")`. Only writes pass through `any` (item) and `call`."""

    kind: str  # attr, key, get, any or call
    key: Any = None

    def __str__(self) -> str:
        if self.kind == "attr":
            return f".{self.key}"
        return f".get({quoted(self.key)})" if self.kind == "get" else f"[{quoted(self.key)}]"


def spelt(steps: tuple[Step, ...]) -> list[str]:
    """Steps as they count. A runnable gives the same result whether or not it is awaited."""
    return [".invoke" if step == ("attr", "ainvoke") else str(step) for step in steps]


ANY, CALL, CLASS = Step("any"), Step("call"), Step("attr", "__class__")


class Chain(NamedTuple):
    """A name and the plain steps taken from it."""

    scope: str  # global, free, param, super, import (the root is a module) or local
    root: str
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> Chain:
        return Chain(self.scope, self.root, self.steps + steps) if steps else self


class Role:
    """What code does with a value, as bits. The operators of `enum.Flag` are too slow here."""

    NONE = 0
    READ = 1  # Anything at all.
    CALL = 2  # Calls it, or tests against it as a type.
    OFFER = 4  # Describes it to a model, as a tool or an output schema.
    ITERATE = 8
    SPREAD = 16  # Turns all of it into text or arguments.
    SECRET = 32  # Uses it as a credential.
    CONFIGURE = 64  # Sets up a model or a call with it, so its tags do not count.
    INDEX = 128  # Takes one entry, whose key is in a variable.


class Literal(NamedTuple):
    value: Any


# An argument or a key, as far as the code tells: None where it is computed.
Given = Chain | Literal | None
# Stands among the arguments of a call that may pass more than are listed.
MORE = "*"
# Words that stand for something that the code does, and that no name can spell.
ANY_ATTRIBUTE, RUNS_TOOLS, READS_FILES = "<any attribute>", "<runs tools>", "<reads files>"
RUNS_TOOL_NODE = "<runs a tool node>"


@dataclass
class Reference:
    chain: Chain
    # Whether the shape has a hole here, which the reference must fill.
    is_slot: bool
    role: int = Role.NONE
    # The arguments of each call to it, by position or keyword, and each key that it is indexed by.
    calls: list[dict[int | str, Given]] = field(default_factory=list)
    keys: list[Given] = field(default_factory=list)
    # The functions that it is handed to, each with a position or a keyword.
    passed: list[tuple[Chain, int | str]] = field(default_factory=list)


class Write(NamedTuple):
    """`rebind` assigns to the chain's last link. `mutate` and `setattr` change what it leads to."""

    chain: Chain
    how: str


@dataclass
class Analysis:
    """Everything about a function that does not depend on current values."""

    shape: str
    text: str
    references: list[Reference]
    writes: list[Write]
    # Attribute names and short strings in the code: what it may pick from an object it is given.
    words: frozenset[str]
    # Chains rooted at "context" or "configurable".
    ambient: list[Reference] = field(default_factory=list)
    returns: list[Chain] = field(default_factory=list)
    # Whether it can reach its variables without naming them, as with `locals()`.
    introspects: bool = False
    # What counts in a helper and not in a node: being async, and the order of returned keys.
    is_async: bool = False
    key_order: str = ""
    # If returned keys were sorted for the shape: the order of the references before that.
    ranks: dict[tuple[Chain, bool], int] = field(default_factory=dict)
    # A digest of the instructions, which compares a function that has source with one that has not.
    bytecode: str = ""
    # The shape before its keys were sorted: text, and the chain in each hole.
    tokens: list[str | Chain] = field(default_factory=list)
    # The closure variable that it hands its arguments to, if it does nothing else.
    forwards_to: str = ""
    # Whether it is a middleware's `return handler(request)`, and nothing else.
    passes_on: bool = False
    source: Source | None = None
    definition: ast.AST | None = None
    enclosing: ast.AST | None = None


def digest_of(tokens: list[str | Chain], filled: Mapping[Chain, str]) -> str:
    """Holes are numbered, except those that are `filled` with a literal."""
    numbers: dict[Chain, int] = {}
    written = [
        token
        if isinstance(token, str)
        else filled.get(token) or f"#{numbers.setdefault(token, len(numbers))}"
        for token in tokens
    ]
    # Here and not in the tree, so that a named constant that is filled in is spelt the same way.
    for index, before in enumerate(written[:-1], 1):
        if before in _SAMPLING:
            written[index] = written[index].removesuffix(".0")
    return sha256(" ".join(written))


def ambient_chain(chain: Chain) -> Chain | None:
    """The rest of a chain that passes through `runtime.context` or `config["configurable"]`."""
    before = chain.root
    for index, step in enumerate(chain.steps):
        is_context = step == ("attr", "context") and before not in ("state", "self", "cls")
        if is_context and len(chain.steps) == index + 1:
            is_context = "runtime" in before.lower() or before == "rt"
        if is_context or (step.key == "configurable" and step.kind != "attr"):
            return Chain("ambient", step.key, chain.steps[index + 1 :])
        before = str(step.key)
    return None
