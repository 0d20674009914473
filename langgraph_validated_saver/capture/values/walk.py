"""The state of one walk from a node through everything that it reaches."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..._langgraph import structure
from ...errors import UsageError
from .. import ownership
from ..code.references import Occurrence, Write
from ..code.source import users_sources
from ..declaration import Declaration
from ..ignore import is_ignored, is_setting_name
from ..peek import attributes_of, bases_of, dict_descriptor, has_base, is_a, module_of, wrapped_by
from ..privacy import has_marker, keyed, marker, sha256
from ..results import ToolCapture
from ..schema import TARGET, Capture, Fact, Form, Item, Member, Sight, When, reachable
from ..secrets import is_json_schema, is_key_under, is_private_under, is_prose, is_secret_name
from .spots import Privacy, Spot
from .watch import Watch

MAX_DEPTH = 100
MAX_FUNCTIONS = 5_000
MAX_VISITS = 500_000
# A value's text is kept only for diffs. Once a node has this much, further ones keep a short head.
MAX_TEXT, MAX_NODE_TEXT, MAX_LATE_TEXT = 200_000, 400_000, 2_000

# Something true of the whole graph. `(id, key)`: a node assigns to that entry of that object.
# `(id,)`: a node changes that container. `("package", name)`: that package is the user's.
# `("state", id)`: that class is a state schema. `("runs", id)`: a node runs that function's tree.
Finding = tuple[Any, ...]
_SHELLS_OWN = ("_", "LANG", "OLDPWD", "PATH", "PWD", "SHELL", "TERM")
_CODE = (FunctionType, MethodType, BuiltinFunctionType, ModuleType, type, partial)


class TooLarge(UsageError):
    """A value is past a stated limit, so the run is refused."""

    def __init__(self, name: str, excess: str) -> None:
        name = name or "a value"
        self.name, self.excess = name, excess
        super().__init__(
            f"Cannot tell whether {name:.200} has changed: it {excess}. Leave it out with "
            f"ValidatedSaver(ignore=[…]) or declare(auto=False), and put its version or a digest "
            "of it in declare(config=…)."
        )


class Declared(NamedTuple):
    """A declaration that a walk met, on a node, a helper or a tool."""

    declaration: Declaration
    # The tool that it is on, or "".
    tool: str = ""


@dataclass
class Reach:
    """What a walk met besides items."""

    # Attribute names and short strings in the code, and the marks for what the code does.
    words: set[str] = field(default_factory=set)
    # What the code reads from the run's context and config, and what it changes there.
    ambient: list[Occurrence] = field(default_factory=list)
    ambient_writes: list[Write] = field(default_factory=list)
    subgraphs: list[Any] = field(default_factory=list)
    tasks: dict[str, list[Any]] = field(default_factory=dict)
    declared: list[Declared] = field(default_factory=list)
    # The tools that the code can run, by name.
    tools: dict[str, ToolCapture] = field(default_factory=dict)
    # Texts that may name a file or a folder, and the folders that hold the user's code.
    paths: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Walked:
    """What a walk found, and what has to stay as it is for that to remain true."""

    capture: Capture
    reach: Reach
    watch: Watch
    findings: set[Finding]
    # What it took to be true, and what it took to be false.
    affirmed: set[Finding]
    denied: set[Finding]
    # The absolute paths of the files and folders that the values name.
    paths: frozenset[str]

    def agrees_with(self, findings: Set[Finding]) -> bool:
        """Whether the walk would have gone the same way, had it known all this."""
        return self.affirmed <= findings and self.denied.isdisjoint(findings)


class _Owner(NamedTuple):
    """Whose a module is."""

    is_users: bool
    # The installed package that would become the user's by supplying a node, or "".
    adoptable: str
    # Keeps alive the object by whose id this is filed.
    kept: object


class Walk:
    """Fills the items of one capture.

    Args:
        describe: Decides what each kind of value contributes. See `dispatch.py`.
        known: What other walks have found out about the graph.
        ignore: The user's patterns for names that do not count.
        packages: Installed packages that count as the user's code.
        code_kind: What a report calls the functions that are met.
        tools: What `nodes=` declares for the node's tools, by name.
        hides_by_name: Leave out settings and secrets by their names, as `config_hash` promises.
    """

    def __init__(
        self,
        describe: Callable[[Walk, Any, Spot], None],
        known: Set[Finding] = frozenset(),
        ignore: tuple[str, ...] = (),
        packages: tuple[str, ...] = (),
        code_kind: str = "code",
        tools: Mapping[str, Declaration] | None = None,
        hides_by_name: bool = False,
    ) -> None:
        self._describe, self._known = describe, known
        self.ignore, self.packages, self.code_kind = ignore, packages, code_kind
        self.tools, self.hides_by_name = tools or {}, hides_by_name
        self._prefixes = tuple(f"{name}." for name in packages)
        self.root = Spot(Item())
        self.watch = Watch()
        self.reach = Reach()
        self.words = self.reach.words
        # Those of the words that are texts, in the code or in its data.
        self.texts: set[str] = set()
        self.findings: set[Finding] = set()
        # Whether the items will be dropped, so that only subgraphs, tasks and writes matter.
        self.only_explores = False
        # For a walk of routes. See `graphs.past_idle_nodes`.
        self.past_idle_nodes: Mapping[str, str] = {}
        self.credentials: frozenset[str] | None = None
        # What is being described right now, so that a cycle ends.
        self.active: set[Hashable] = set()
        self._unchecked: set[str] = set()
        self._words_of_data: set[str] = set()
        self._assumed: dict[Finding, bool] = {}
        self._shared: dict[Hashable, tuple[Item, object]] = {}
        # Functions wait their turn, so a long chain of calls needs no deep stack.
        self._waiting: deque[tuple[Callable[[], None], Spot]] = deque()
        # Run again whenever more code has been seen, since what they pick depends on its words.
        self._pickers: list[tuple[Callable[[], None], Spot]] = []
        self._last: deque[tuple[Callable[[], None], Spot]] = deque()
        self._owners: dict[Hashable, _Owner] = {}
        self._visits = self._characters = 0

    # Filling items

    def put(self, spot: Spot, form: Form, text: str = "", *facts: Fact) -> None:
        """Say what lies at a spot."""
        item = spot.item
        item.form, item.kind, item.name = form, spot.kind, storable(spot.name[:300])
        item.text = storable(text)
        if facts:
            item.facts = item.facts.union(facts)

    def label(self, spot: Spot, text: str, *facts: Fact) -> None:
        """Put something that is known by a name alone, such as a library's function."""
        self.put(spot, Form.LABEL, text, *facts)

    def add(
        self, spot: Spot, content: str, shown: str | None = None, portable: str | None = None
    ) -> None:
        """Put a value.

        Args:
            content: Its canonical form, all of which counts.
            shown: Its text for a diff, if that is another.
            portable: `content` without what differs from process to process.
        """
        text = content if shown is None else shown
        is_private = has_marker(text)
        room = MAX_TEXT if self._characters < MAX_NODE_TEXT else MAX_LATE_TEXT
        if len(text) > room:
            tail = marker(content) if is_private else sha256(content)[:12]
            text = f"{text[:room]}\n… {len(text) - room} more characters ({tail})"
        self._characters += len(text)
        self.put(spot, Form.VALUE, text)
        item = spot.item
        item.digest = item.portable_digest = ""
        if is_private:
            item.facts |= {Fact.PRIVATE}
            item.digest = keyed(sha256(content))
        elif item.text != content:
            item.digest = sha256(content)
        if portable is not None and portable != content:
            item.portable_digest = sha256(portable)
            if is_private:
                item.portable_digest = keyed(item.portable_digest)

    def opaque(self, spot: Spot, label: str, reason: str) -> None:
        """Put an object whose content cannot be known, and list it as unchecked."""
        self.put(spot, Form.OPAQUE, label)
        self.note(f"{spot.name or 'the node'} {reason}")

    def absent(self, spot: Spot) -> None:
        """Put a variable, an attribute or an entry that has no value."""
        self.put(spot, Form.VALUE, "(not set)", Fact.ABSENT)

    def mention(self, words: Iterable[str]) -> None:
        """Note short texts of the data, by which code may pick an attribute."""
        found = set(words)
        self._words_of_data |= found
        self.words |= found
        self.texts |= found

    def note(self, text: str) -> None:
        """List something as unchecked."""
        self._unchecked.add(storable(text[:400]))

    def share(self, spot: Spot, key: Hashable, kept: object) -> Spot | None:
        """Make a spot stand for a function or class, which has one item however often it is met.

        Returns that item's spot if it is yet to be filled. `kept` holds the objects whose ids are
        in `key`.
        """
        key = key, spot.ignore, spot.is_start_up
        is_new = key not in self._shared
        if is_new:
            self._shared[key] = Item(), kept
        if len(self._shared) > MAX_FUNCTIONS:
            raise TooLarge(spot.name, f"leads to more than {MAX_FUNCTIONS:,} functions and classes")
        item = self._shared[key][0]
        spot.item.members[TARGET] = Member(item)
        return spot.anew(item, spot.name, spot.kind, spot.home) if is_new else None

    # Describing values

    def value(self, value: Any, spot: Spot) -> None:
        """Describe any value."""
        self.guarded(partial(self._describe, self, value, spot), spot)

    def named(self, word: object, value: Any, spot: Spot) -> None:
        """Describe an attribute, an entry or a variable, unless the user has it ignored."""
        if self.ignores(value, spot) or (self.hides_by_name and self.is_plumbing(word, value)):
            self.put(spot, Form.IGNORED)
        else:
            self.value(value, self.under_name(word, value, spot))

    def setting(self, word: object, value: Any, spot: Spot) -> None:
        """Describe what a library has been given, unless it only connects or waits with it."""
        if not self.is_plumbing(word, value):
            self.named(word, value, spot)

    def under_name(self, word: object, value: Any, spot: Spot) -> Spot:
        """The spot with what the value's name says: it may be a setting, or a secret."""
        if type(word) is not str or is_code(value):
            return spot
        if self.is_plumbing(word, value):
            spot.item.sight = Sight.NAMED_VALUES
        return spot.at_least(Privacy.SECRET) if self.is_secret(word, value) else spot

    def is_secret(self, word: str, value: Any) -> bool:
        """Whether a value of this name may be a secret, or hold some."""
        if self.hides_by_name:  # `config_hash` shows nothing, and has left out what it must.
            return False
        if type(value) is str:
            return is_private_under(word, value)
        if type(value) is bytes:
            return is_private_under(word, value.decode("latin-1"))
        return is_secret_name(word) and not self._is_substance(value)

    def ignores(self, value: Any, spot: Spot) -> bool:
        """Whether the user's `ignore=` matches. Code is ignored only by its exact name."""
        patterns = self.ignore + spot.ignore
        if not patterns:
            return False
        return spot.name in patterns if is_code(value) else is_ignored(spot.name, patterns)

    def ignores_code(self, spot: Spot) -> bool:
        """Whether `ignore=` has the exact name of this function, class or tool. If so, say it."""
        is_listed = spot.name in self.ignore or spot.name in spot.ignore
        if is_listed:
            self.put(spot, Form.IGNORED)
        return is_listed

    def is_plumbing(self, word: object, value: Any) -> bool:
        """Whether a value has the name of a setting or a secret, and may be what that says."""
        if type(word) is not str:
            return False
        if is_secret_name(word):
            if type(value) is bool or (type(value) is str and is_prose(value)):
                return is_setting_name(word)
        elif not is_setting_name(word):
            return type(value) is str and word.lower().endswith("key") and is_key_under(word, value)
        elif type(value) is str:
            return value.count(" ") < 2 and not is_prose(value)
        return not is_code(value) and not self._is_substance(value)

    def _is_substance(self, value: Any) -> bool:
        """Whether it is plainly no setting and no secret, whatever it is called."""
        cls = type(value)
        if is_json_schema(value) or structure.is_graph(value):
            return True
        if has_base(cls, "langchain_core", "Runnable"):
            return True
        if not self.owns_class(cls) or bases_of(cls)[1:] != (object,) or not dict_descriptor(value):
            return False
        held = attributes_of(value).items()
        return all(type(item) in (int, float, bool) or is_secret_name(key) for key, item in held)

    def guarded(self, action: Callable[[], None], spot: Spot) -> None:
        """Run a step of the walk. An odd object does not fail a run, but a limit does."""
        self._visits += 1
        try:
            if spot.depth > MAX_DEPTH:
                raise TooLarge(spot.name, f"wraps objects more than {MAX_DEPTH} levels deep")
            if self._visits > MAX_VISITS:
                raise TooLarge(spot.name, f"is one of more than {MAX_VISITS:,} values")
            action()
        except TooLarge:
            if not self.only_explores:
                raise
        except UsageError:
            raise
        except RecursionError:
            if not self.only_explores:
                raise TooLarge(spot.name, "is nested too deeply for Python's stack") from None
        except Exception as error:
            self.opaque(spot, "", f"could not be read ({type(error).__name__})")

    def later(self, action: Callable[[], None], spot: Spot) -> None:
        """Run a step once the stack is shallow again."""
        self._waiting.append((action, spot.but(depth=0)))

    def by_words(self, picker: Callable[[], None], spot: Spot) -> None:
        """Run a step again and again, for as long as the code that is met brings new words."""
        self._pickers.append((picker, spot))

    def at_last(self, action: Callable[[], None], spot: Spot) -> None:
        """Run a step that depends on what the code does not do."""
        self._last.append((action, spot))

    def settle(self) -> None:
        """Run all steps that are waiting."""
        self._run_waiting()
        while self._last:
            self.guarded(*self._last.popleft())
            self._run_waiting()

    def _run_waiting(self) -> None:
        seen = None
        while self._waiting or seen != (len(self.words), len(self._pickers)):
            while self._waiting:
                self.guarded(*self._waiting.popleft())
            seen = len(self.words), len(self._pickers)
            for picker, spot in list(self._pickers):
                self.guarded(picker, spot)

    def forget_items(self) -> None:
        """Drop all that has been described, for a node that counts only by what is declared."""
        for label in self.root.item.members:
            self.root.item.members[label] = Member(Item(Form.IGNORED))
        self._unchecked.clear()
        self._shared.clear()
        self.only_explores, self._visits = False, 0
        self.reach.paths.clear()

    def finish(self) -> Walked:
        """End the walk."""
        self.settle()
        _tidy(self.root.item, self._words_of_data)
        return Walked(
            Capture(self.root.item, tuple(sorted(self._unchecked))),
            self.reach,
            self.watch,
            self.findings,
            {finding for finding, answer in self._assumed.items() if answer},
            {finding for finding, answer in self._assumed.items() if not answer},
            frozenset(map(os.path.abspath, filter(_may_be_a_path, self.reach.paths))),
        )

    # What is known of the graph and of the process

    def is_mutated(self, target: object) -> bool:
        """Whether the graph's code changes this object in a way that names no key."""
        return self.knows(id(target))

    def is_assigned(self, holder: object, key: object) -> bool:
        """Whether the graph's code assigns to this entry, attribute or global."""
        return self.knows(id(holder), key)

    def has_assigned_key(self, holder: object) -> bool:
        """Whether the graph's code assigns to any entry or attribute of this object."""
        return self.knows(id(holder), ...)

    def is_written(self, holder: object, key: object) -> bool:
        """Whether the graph's code may change this entry or attribute, in either way."""
        return self.is_assigned(holder, key) or self.is_mutated(holder)

    def knows(self, *finding: Any) -> bool:
        """Whether this has been found. The walk is repeated if a later one finds otherwise."""
        answer = finding in self.findings or finding in self._known
        self._assumed.setdefault(finding, answer)
        return answer

    @cached_property
    def environment(self) -> frozenset[str]:
        """The values of the environment's variables, but for those that every shell sets."""
        return frozenset(value for name, value in os.environ.items() if name not in _SHELLS_OWN)

    @cached_property
    def named_environment(self) -> frozenset[str]:
        """The values of those variables that the user's source names."""
        sources = [source for source, _ in users_sources(self.installed_packages())]
        names = {name for source in sources for name in source.capitals}.intersection(os.environ)
        return self.environment.intersection(os.environ[name] for name in names)

    def owns(self, module: str, namespace: dict[str, Any] | None = None) -> bool:
        """Whether a module is the user's."""
        key = module, id(namespace)
        if key not in self._owners:
            self._owners[key] = self._owner(module, namespace, namespace)
        return self._is_users(self._owners[key])

    def owns_class(self, cls: type) -> bool:
        """Whether a class is the user's."""
        if id(cls) not in self._owners:
            self._owners[id(cls)] = self._owner(module_of(cls), None, cls)
        return self._is_users(self._owners[id(cls)])

    def owns_function(self, function: FunctionType) -> bool:
        """Whether a function is the user's."""
        namespace = function.__globals__
        module = namespace.get("__name__")
        if "__file__" not in namespace and ownership.is_library_file(function.__code__.co_filename):
            return False
        return self.owns(module if type(module) is str else "", namespace)

    def _owner(self, module: str, namespace: dict[str, Any] | None, kept: object) -> _Owner:
        if f"{module}.".startswith(self._prefixes) or not ownership.is_library(module, namespace):
            return _Owner(True, "", kept)
        if ownership.can_be_adopted(module):
            return _Owner(False, ownership.package_of(module), kept)
        return _Owner(False, "", kept)

    def _is_users(self, owner: _Owner) -> bool:
        if owner.adoptable:
            return self.knows("package", owner.adoptable)
        return owner.is_users

    def installed_packages(self) -> frozenset[str]:
        """The packages in site-packages that are known so far to be the user's."""
        adopted = [one[1] for one in (*self._known, *self.findings) if one[0] == "package"]
        return frozenset(map(ownership.package_of, (*self.packages, *adopted)))

    def adopt(self, value: Any) -> None:
        """Make the package that supplies a node, router, tool or schema the user's."""
        for _ in range(MAX_DEPTH):
            if type(value) is MethodType:
                value = value.__self__
            elif type(value) is partial:
                value = value.func
            elif wrapped_by(value) is not None:
                value = wrapped_by(value)
            else:
                break
        if type(value) is FunctionType:
            module = str(value.__globals__.get("__name__"))
        else:
            module = module_of(value if is_a(value, type) else type(value))
        if ownership.can_be_adopted(module) and ownership.is_library(module):
            self.findings.add(("package", ownership.package_of(module)))


def is_code(value: object) -> bool:
    """Whether it is a function, a class or a module, which count under any name."""
    cls = type(value)
    if cls is str or cls is int or cls is dict:  # Most values.
        return False
    return issubclass(cls, _CODE) or wrapped_by(value) is not None


def _may_be_a_path(text: str) -> bool:
    if not text.strip("./\\") or not text.isprintable():
        return False
    return os.sep in text or "/" in text or os.path.exists(text)


def storable(text: str) -> str:
    """The text with its lone surrogates escaped."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def _tidy(root: Item, words_of_data: Set[str]) -> None:
    """Drop the members that nothing was put in, and link straight to functions and classes."""

    def direct(item: Item) -> Item:
        if item.form is not Form.GROUP or item.facts or item.sight:
            return item
        return item.target if list(item.members) == [TARGET] else item

    for item in reversed(reachable(root)):
        for label, (inner, when) in list(item.members.items()):
            is_empty = inner.form is Form.GROUP and not inner.members and not inner.facts
            if is_empty and when not in (When.SHARED, When.VERSIONED):
                del item.members[label]
            elif when in (When.NAMED, When.NAMED_OR_DUMPED) and label in words_of_data:
                item.members[label] = Member(direct(inner))
            else:
                item.members[label] = Member(direct(inner), when)
        for chain, reference in item.references.items():
            item.references[chain] = reference._replace(item=direct(reference.item))
