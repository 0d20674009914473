"""The state of one walk from a node through everything that it reaches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._langgraph import structure
from .. import ownership
from ..code.references import Reference, Step, Write, spelt
from ..ignore import is_ignored, is_ignored_by_default
from ..model import Declaration, Fingerprint, Part
from ..parts import MAX_TEXT, SKIPPED, USE, USE_MARK, Spot, make_part
from ..peek import attributes_of, bases_of, dict_descriptor, has_base, is_a, module_of
from ..secrets import is_json_schema, is_secret, is_secret_name
from .watch import Watch

MAX_DEPTH = 40
MAX_ITEMS = 50_000
MAX_PARTS = 5_000
MAX_VISITS = 50_000
# Text is kept only for diffs. Once a node has this much, each further part keeps a short head.
MAX_NODE_TEXT, MAX_LATE_TEXT = 400_000, 2_000

# Something true of the whole graph. `(id, key)`: a node assigns to that entry of that object.
# `(id,)`: a node changes that container. `("package", name)`: that package is the user's.
# `("state", id)`: that class is a state schema.
Fact = tuple[Any, ...]

# Whether a module is the user's, else the package that could make it so; and its namespace.
_Owner = tuple[bool, str, object]

_CODE = (FunctionType, MethodType, BuiltinFunctionType, ModuleType, type, partial)


class TooLarge(Exception):
    """A value is past a limit. The message completes "NAME …"."""


@dataclass
class Trace:
    """What a walk found, and what has to stay as it is for that to remain true."""

    fingerprint: Fingerprint
    watch: Watch
    facts: set[Fact]
    # What it took to be true, and what it took to be false.
    affirmed: set[Fact]
    denied: set[Fact]
    words: set[str]
    ambient: list[Reference]
    ambient_writes: list[Write]
    subgraphs: list[Any]
    tasks: dict[str, list[Any]]
    declarations: list[Declaration] = field(default_factory=list)

    def agrees_with(self, facts: Set[Fact]) -> bool:
        return self.affirmed <= facts and self.denied.isdisjoint(facts)


class Walk:
    """Collects parts. `describe` decides what each kind of value contributes."""

    def __init__(
        self,
        describe: Callable[[Walk, Any, Spot], None],
        facts: Set[Fact] = frozenset(),
        ignore: tuple[str, ...] = (),
        packages: tuple[str, ...] = (),
        code_kind: str = "code",
    ) -> None:
        self._describe, self._known = describe, facts
        self.ignore, self.packages, self.code_kind = ignore, packages, code_kind
        self._prefixes = tuple([f"{name}." for name in packages])
        self.max_items = MAX_ITEMS
        self.watch = Watch()
        self.parts: dict[str, Part] = {}
        # The places that hold a number or a string, each written as in code.
        self.literals: dict[str, str] = {}
        self.credentials: frozenset[str] | None = None
        self.unchecked: dict[str, None] = {}
        self.facts: set[Fact] = set()
        self.assumed: dict[Fact, bool] = {}
        self.words: set[str] = set()
        self.ambient: list[Reference] = []
        self.ambient_writes: list[Write] = []
        self.subgraphs: list[Any] = []
        self.tasks: dict[str, list[Any]] = {}
        self.declarations: list[Declaration] = []
        # Code that has been described, with its place; and what is being described right now.
        self.described: dict[Hashable, tuple[str, Any]] = {}
        self.active: set[Hashable] = set()
        self._entered: dict[int, tuple[object, list[str]]] = {}
        # Functions wait their turn, so a long chain of calls needs no deep stack.
        self._waiting: deque[tuple[Callable[[], None], Spot]] = deque()
        # Run again whenever more code has been seen, since what they pick depends on its words.
        self._pickers: list[tuple[Callable[[], None], Spot]] = []
        self._last: deque[tuple[Callable[[], None], Spot]] = deque()
        self._owners: dict[tuple[str, int], _Owner] = {}
        self._classes: dict[int, tuple[_Owner, type]] = {}
        self._visits = self._characters = 0

    def add(self, spot: Spot, content: str, text: str | None = None, kind: str = "") -> None:
        text = content if text is None else text
        room = MAX_TEXT if self._characters < MAX_NODE_TEXT else MAX_LATE_TEXT
        part = make_part(kind or spot.kind, spot.name, spot.place, content, text, room)
        self._characters += len(part.text)
        self.parts[spot.place] = part

    def add_use(self, spot: Spot, steps: tuple[Step, ...]) -> None:
        if steps:
            at, text = Spot(spot.place + USE_MARK, spot.name), "".join(map(str, steps))
            content = "".join(spelt(steps)) if "ainvoke" in text else text
            self.add(at, content, spot.name + text, USE)

    def skip(self, spot: Spot, reason: str = "") -> None:
        """Leave a value out. With a reason, it is listed as unchecked."""
        self.add(spot, "", kind=SKIPPED)
        if reason:
            self.note(f"{spot.name or 'the node'} {reason}")

    def note(self, text: str) -> None:
        self.unchecked[text[:400].encode("utf-8", "backslashreplace").decode()] = None

    def knows(self, *fact: Any) -> bool:
        answer = fact in self.facts or fact in self._known
        self.assumed.setdefault(fact, answer)
        return answer

    def owns(self, module: str, namespace: dict[str, Any] | None = None) -> bool:
        """Whether a module is the user's."""
        return self._is_users(self._owner(module, namespace))

    def _is_users(self, owner: _Owner) -> bool:
        is_own, package, _ = owner
        return is_own or (bool(package) and self.knows("package", package))

    def _owner(self, module: str, namespace: dict[str, Any] | None) -> _Owner:
        key = module, id(namespace)
        if (known := self._owners.get(key)) is None:
            is_listed = f"{module}.".startswith(self._prefixes)
            is_own = is_listed or not ownership.is_library(module, namespace)
            package = ownership.package_of(module) if ownership.can_be_adopted(module) else ""
            known = self._owners[key] = is_own, package, namespace
        return known

    def installed_packages(self) -> frozenset[str]:
        """The packages in site-packages that are known so far to be the user's."""
        adopted = [fact[1] for fact in (*self._known, *self.facts) if fact[0] == "package"]
        return frozenset(map(ownership.package_of, (*self.packages, *adopted)))

    def owns_class(self, cls: type) -> bool:
        known = self._classes.get(id(cls))
        if known is None:
            known = self._classes[id(cls)] = self._owner(module_of(cls), None), cls
        return self._is_users(known[0])

    def owns_function(self, function: FunctionType) -> bool:
        namespace = function.__globals__
        module = namespace.get("__name__")
        if "__file__" not in namespace and ownership.is_library_file(function.__code__.co_filename):
            return False
        return self.owns(module if type(module) is str else "", namespace)

    def adopt(self, value: Any) -> None:
        """Make the package that supplies a node, router, tool or schema the user's."""
        for _ in range(MAX_DEPTH):
            if type(value) is MethodType:
                value = value.__self__
            elif type(value) is partial:
                value = value.func
            elif not is_a(value, type) and "__wrapped__" in attributes_of(value):
                value = attributes_of(value)["__wrapped__"]
            else:
                break
        if type(value) is FunctionType:
            module = str(value.__globals__.get("__name__"))
        else:
            module = module_of(value if is_a(value, type) else type(value))
        if ownership.can_be_adopted(module) and ownership.is_library(module):
            self.facts.add(("package", ownership.package_of(module)))

    def excludes(self, word: object, value: Any, spot: Spot) -> bool:
        """Whether the value's name says that it does not count. Code counts under any name."""
        by_default = type(word) is str and (is_ignored_by_default(word) or is_secret(word, value))
        if not by_default and not (self.ignore and is_ignored(spot.name, self.ignore)):
            return False
        if issubclass(type(value), _CODE) or "__wrapped__" in attributes_of(value):
            return False
        if is_ignored(spot.name, self.ignore):
            return True
        return not _is_substance(str(word), value) and not self._holds_only_rules(value)

    def _holds_only_rules(self, value: Any) -> bool:
        """Whether it is the user's object with no text in it that could be a credential."""
        cls = type(value)
        if not self.owns_class(cls) or bases_of(cls)[1:] != (object,) or not dict_descriptor(value):
            return False
        held = attributes_of(value).items()
        return all(type(v) in (int, float, bool) or is_secret_name(k) for k, v in held)

    def value(self, value: Any, spot: Spot) -> None:
        self.guarded(partial(self._describe, self, value, spot), spot)

    def named(self, word: object, value: Any, spot: Spot) -> None:
        """Describe an attribute, entry or variable, unless its name excludes it."""
        if self.excludes(word, value, spot):
            self.skip(spot)
        else:
            self.value(value, spot)

    def guarded(self, action: Callable[[], None], spot: Spot) -> None:
        """No object, however odd, may fail a run."""
        self._visits += 1
        try:
            if spot.depth > MAX_DEPTH:
                raise TooLarge(f"is nested more than {MAX_DEPTH} levels deep")
            if self._visits > MAX_VISITS or len(self.parts) > MAX_PARTS:
                self.skip(spot)
                self.note(f"values past the first {MAX_PARTS} parts of the node are not followed")
            else:
                action()
        except TooLarge as limit:
            self.skip(spot, str(limit))
        except Exception as error:
            self.skip(spot, f"could not be read ({type(error).__name__})")

    def is_inside(self, holder: object, spot: Spot) -> bool:
        """Whether an object leads back to itself, also through members that are picked later."""
        places = self._entered.setdefault(id(holder), (holder, []))[1]
        if any(spot.place.startswith(place) for place in places):
            return True
        places.append(spot.place + "/")
        return False

    def later(self, action: Callable[[], None], spot: Spot) -> None:
        self._waiting.append((action, spot.but(depth=0) if spot.depth else spot))

    def by_words(self, picker: Callable[[], None], spot: Spot) -> None:
        self._pickers.append((picker, spot))

    def at_last(self, action: Callable[[], None], spot: Spot) -> None:
        """For a choice that depends on what the code does not do."""
        self._last.append((action, spot))

    def _settle(self) -> None:
        seen = None
        while seen != (seen := (len(self.words), len(self._pickers))) or self._waiting:
            while self._waiting:
                self.guarded(*self._waiting.popleft())
            for picker, spot in list(self._pickers):
                self.guarded(picker, spot)

    def finish(self) -> Trace:
        self._settle()
        while self._last:
            self.guarded(*self._last.popleft())
            self._settle()
        return Trace(
            Fingerprint(tuple(self.parts.values()), tuple(sorted(self.unchecked))),
            self.watch,
            self.facts,
            {fact for fact, answer in self.assumed.items() if answer},
            {fact for fact, answer in self.assumed.items() if not answer},
            self.words,
            self.ambient,
            self.ambient_writes,
            self.subgraphs,
            self.tasks,
            self.declarations,
        )


def _is_substance(word: str, value: Any) -> bool:
    """Whether a value is plainly not what its name suggests, like `REPLIES["timeout"]`."""
    if not is_secret_name(word) and type(value) is str:
        return value.count(" ") >= 2
    if is_json_schema(value):
        return True
    return structure.is_graph(value) or has_base(type(value), "langchain_core", "Runnable")
