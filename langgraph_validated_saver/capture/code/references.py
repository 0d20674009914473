"""The words in which code's use of outside things is described."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from json.encoder import encode_basestring
from typing import Any, Literal, NamedTuple

from ..secrets import words

# Methods that change a built-in container, and library functions that change their first argument.
MUTATORS = words(
    """add append appendleft clear difference_update discard extend extendleft insert
    intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
    subtract update __setitem__ __delitem__"""
)
MUTATING_FUNCTIONS = words(
    "delattr heapify heappop heappush heappushpop heapreplace insort setattr shuffle"
)

# Among the words of a function, these stand for something that it does. No name can spell them.
ANY_ATTRIBUTE = "<any attribute>"
FORMATS = "<formats a value>"
RUNS_TOOLS = "<runs tools>"
RUNS_TOOL_NODE = "<runs a tool node>"
# With one of these words, code may read every field of an object.
DUMPS = frozenset({ANY_ATTRIBUTE, "model_dump", "model_dump_json", "__dict__", "_asdict"})


def quoted(value: Any) -> str:
    """Like `repr` for a literal, but the same under every version of the Unicode tables."""
    if type(value) is str:
        return encode_basestring(value)
    if type(value) is int and value.bit_length() > 256:
        return hex(value)
    return repr(value)


class Step(NamedTuple):
    """One link of `a.b["c"].get("d")`. Only a write passes through `any` item or a `call`."""

    kind: Literal["attr", "key", "get", "any", "call"]
    key: Any = None

    def __str__(self) -> str:
        if self.kind == "attr":
            return f".{self.key}"
        if self.kind == "get":
            return f".get({quoted(self.key)})"
        return f"[{quoted(self.key)}]"

    @property
    def plain(self) -> Step:
        """The step by what it leads to: `.get("a")` finds what `["a"]` does."""
        return Step("key", self.key) if self.kind == "get" else self


Steps = tuple[Step, ...]
ANY = Step("any")
CALL = Step("call")
CLASS = Step("attr", "__class__")
GET = (Step("attr", "get"),)


def spell(steps: Steps) -> str:
    """The steps as code writes them."""
    return "".join(map(str, steps))


class Chain(NamedTuple):
    """A name and the plain steps taken from it, as in `settings.llm["model"]`.

    The scope says what the root is:

    - `outer`: a global, a builtin or a variable of an enclosing function;
    - `param` or `local`: the function's own;
    - `super`: a call of `super()`;
    - `import`: a module that the function imports, as it is loaded;
    - `unloaded`: the same module, as its source defines it;
    - `ambient`: the run's "context" or its "configurable".
    """

    scope: Literal["outer", "param", "local", "super", "import", "unloaded", "ambient"]
    root: str
    steps: Steps = ()

    def __str__(self) -> str:
        return self.root + spell(self.steps)

    def then(self, *steps: Step) -> Chain:
        """This chain, with more steps."""
        return Chain(self.scope, self.root, self.steps + steps) if steps else self

    @property
    def plain(self) -> Chain:
        """The chain under which a capture files this one. See `Step.plain`."""
        return Chain(self.scope, self.root, tuple(step.plain for step in self.steps))

    def is_parameter(self, name: str) -> bool:
        """Whether it starts at that parameter."""
        return self.scope == "param" and self.root == name


class Role(enum.IntFlag):
    """What code does with a value, as bits."""

    NONE = 0
    READ = 1  # Anything at all.
    CALL = 2  # Calls it, or tests against it as a type.
    OFFER = 4  # Describes it to a model, as a tool or an output schema.
    ITERATE = 8
    SPREAD = 16  # Turns all of it into text or arguments.
    CONFIGURE = 32  # Sets up a model or a call with it.
    INDEX = 64  # Takes one entry, whose key is in a variable.
    PUBLISH = 128  # Puts it straight into a node's update, a question or a sentence.
    LEND = 256  # Hands it to a library, which may read fields that no code here names.


class Constant(NamedTuple):
    """A literal in code."""

    value: Any


# An argument or a key, as far as the code tells. It is None where it is computed.
Given = Chain | Constant | None
# An argument's place in a call: a number or a keyword.
Position = int | str
# The position of `*arguments` and `**keywords`.
MORE = "*"


class Occurrence(NamedTuple):
    """One place at which code uses a chain."""

    chain: Chain
    role: Role = Role.READ
    # If it is called: the call's arguments.
    arguments: tuple[tuple[Position, Given], ...] | None = None
    # If one entry is taken from it: the key.
    key: Given = None
    # If it is an argument of a call: what is called, and the position.
    callee: Chain | None = None
    position: Position = MORE
    # If it is only shown by a statement that looks like a log line: what that statement calls.
    logged_by: Chain | None = None
    # Whether it is passed as a credential.
    is_secret: bool = False


@dataclass
class Usage:
    """All that a function does with one chain."""

    chain: Chain
    # What it does other than handing the value to a call in `passed`.
    role: Role = Role.NONE
    # The keys of the entries that it takes, and the arguments of each call of it.
    keys: list[Given] = field(default_factory=list)
    calls: list[dict[Position, Given]] = field(default_factory=list)
    # The calls that get it as an argument: what is called, and the position.
    passed: list[tuple[Chain, Position]] = field(default_factory=list)
    is_secret: bool = False

    def add(self, use: Occurrence) -> None:
        """Take in one more use."""
        self.is_secret |= use.is_secret
        if use.callee is not None and use.role == Role.READ and use.position != MORE:
            self.passed.append((use.callee, use.position))
        else:
            self.role |= use.role
        if use.role == Role.INDEX:
            self.keys.append(use.key)
        if use.arguments is not None:
            self.calls.append(dict(use.arguments))


def usages_of(uses: Iterable[Occurrence]) -> list[Usage]:
    """The uses, gathered by chain."""
    found: dict[Chain, Usage] = {}
    for use in uses:
        chain = use.chain.plain
        if chain not in found:
            found[chain] = Usage(use.chain)
        found[chain].add(use)
    return list(found.values())


class Write(NamedTuple):
    """A change that code makes to something outside it.

    `rebind` assigns to the chain's last link. `mutate` and `setattr` change what it leads to.
    """

    chain: Chain
    how: Literal["rebind", "mutate", "setattr"]


def ambient_chain(chain: Chain) -> Chain | None:
    """The rest of a chain that passes through `runtime.context` or `config["configurable"]`."""
    before = chain.root
    for index, step in enumerate(chain.steps):
        rest = chain.steps[index + 1 :]
        if step.key == "configurable" and step.kind != "attr":
            return Chain("ambient", "configurable", rest)
        if step == ("attr", "context") and before not in ("state", "self", "cls"):
            is_runtime = "runtime" in before.lower() or before == "rt"
            if rest or is_runtime:
                return Chain("ambient", "context", rest)
        before = str(step.key)
    return None
