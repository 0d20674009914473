"""Read a function from its instructions, for code that has no source.

Instructions differ between versions of Python, so they can be compared only under one version.
"""

from __future__ import annotations

import dis
import re
import sys
from bisect import bisect_left
from collections.abc import Callable
from dis import Instruction
from operator import attrgetter
from types import CodeType
from typing import Any, NamedTuple

from ..privacy import marker, sha256
from ..secrets import MASK, WRAPPERS, conceal, is_secret_name, mask, scrub, words
from .references import (
    ANY_ATTRIBUTE,
    FORMATS,
    MUTATORS,
    Chain,
    Constant,
    Occurrence,
    Role,
    Step,
    Write,
    quoted,
)
from .scanner import LOG_METHODS, Scan, ambient_uses
from .source import codes_in
from .syntax import INTROSPECTS

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_PADDING = words("CACHE COPY_FREE_VARS EXTENDED_ARG NOP NOT_TAKEN PRECALL PUSH_NULL RESUME")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CONSTANTS = frozenset(dis.hasconst)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_NAMES = frozenset(dis.hasname)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_LOGGER = re.compile(r"(?i)logging|.*logger_?")
_LOOK_AHEAD = 60


class Bytecode(NamedTuple):
    """What pairs a function that has source with one that has none, or with 0.1.0's record."""

    python: str
    # Made as 0.1.0 made it, which masks every single word in a function that mentions a secret.
    digest: str
    # A private marker that covers the words which `digest` leaves out, or "".
    words: str = ""

    def __str__(self) -> str:
        return " ".join(self).rstrip()

    @classmethod
    def parse(cls, text: str) -> Bytecode | None:
        """Read `Item.bytecode`."""
        return cls(*text.split(" ", 2)) if text else None


def bytecode_of(code: CodeType, secrets: list[str]) -> str:
    """`Item.bytecode` for the code. It is "" if a digest would cover one of the `secrets`."""
    literals = _literals(code, lambda word: MASK, scrub)
    if any(quoted(secret)[1:-1] in literals for secret in secrets):
        return ""
    bodies = [f"{inner.co_code.hex()} {inner.co_names}" for inner in codes_in(code)]
    digest = sha256("\n".join([*bodies, literals]))[:16]
    if MASK not in literals:
        return str(Bytecode(PYTHON, digest))
    return str(Bytecode(PYTHON, digest, marker(_literals(code, conceal, mask))))


def _literals(code: CodeType, hide: Callable[[str], str], clean: Callable[[str], str]) -> str:
    found: list[str] = []
    for inner in codes_in(code):
        writer = _ConstantWriter(inner, hide, clean)
        found += map(writer.text, inner.co_consts)
    return "\n".join(found)


class _ConstantWriter:
    """Writes constants. With no tree to tie a literal to a name, any word may be the secret."""

    def __init__(
        self, code: CodeType, hide: Callable[[str], str], clean: Callable[[str], str]
    ) -> None:
        self.hide = hide
        self.clean = clean
        self.is_cautious = _mentions_secret(code)

    def text(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({', '.join(map(self.text, value))})"
        if type(value) is frozenset:
            return f"({', '.join(sorted(map(self.text, value)))})"
        if type(value) is bytes:
            return "b" + self.text(value.decode("latin-1"))
        if type(value) is CodeType:
            return "<code>"
        if type(value) is not str:
            return quoted(value)
        if self.is_cautious and len(value.split()) == 1 and not is_secret_name(value):
            return quoted(self.hide(value))
        return quoted(self.clean(value))


def _mentions_secret(code: CodeType) -> bool:
    constants = list(code.co_consts)
    constants += [item for value in constants if type(value) is tuple for item in value]
    names = [value for value in constants if type(value) is str and len(value.split()) == 1]
    if any(map(is_secret_name, (*code.co_names, *code.co_varnames, *names))):
        return True
    return "login" in code.co_names or not WRAPPERS.isdisjoint(code.co_names)


def listing(code: CodeType) -> str:
    """The instructions as text, free of line numbers, log lines and the names of variables."""
    lines = []
    numbers: dict[str, int] = {}
    for inner in codes_in(code):
        constants = _ConstantWriter(inner, conceal, mask)
        items = _instructions(inner)
        lines.append(f"CODE {inner.co_argcount}")
        for name in inner.co_varnames[: inner.co_argcount + inner.co_kwonlyargcount]:
            numbers.setdefault(name, len(numbers))
        for item in items:
            argument: object = item.argrepr or item.arg or ""
            if item.opcode in _CONSTANTS:
                argument = constants.text(inner.co_consts[item.arg or 0])
            elif item.opcode in _JUMPS:
                argument = bisect_left(items, item.argval, key=attrgetter("offset"))
            elif item.opcode in _VARIABLES or item.opname.endswith("_GLOBAL"):
                argument = f"v{numbers.setdefault(item.argval, len(numbers))}"
            elif item.opcode in _NAMES:
                argument = item.argval
            lines.append(f"{item.opname.replace('LOAD_METHOD', 'LOAD_ATTR')} {argument}".rstrip())
    return "\n".join(lines)


def _instructions(code: CodeType) -> list[Instruction]:
    """The instructions that mean something, with the pairs of Python 3.13 taken apart."""
    found: list[Instruction] = []
    for item in dis.get_instructions(code):
        if item.opcode in _VARIABLES and type(item.argval) is tuple:
            verbs = [word for word in item.opname.split("_") if word in ("LOAD", "STORE")]
            for verb, name in zip(verbs, item.argval, strict=True):
                opname = f"{verb}_FAST"
                found.append(item._replace(opname=opname, opcode=dis.opmap[opname], argval=name))
        elif item.opname == "POP_TOP" and _drop_log_line(found):
            continue
        elif item.opname not in _PADDING:
            found.append(item._replace(opname=item.opname.removesuffix("_BORROW")))
    return found


def _start(item: Instruction) -> tuple[int, int]:
    where = item.positions or dis.Positions()
    return where.lineno or 0, where.col_offset or 0


def _end(item: Instruction) -> tuple[int, int]:
    where = item.positions or dis.Positions()
    return where.end_lineno or 0, where.end_col_offset or 0


def _drop_log_line(items: list[Instruction]) -> bool:
    """Remove the last statement if it is one call, to `print` or a logger, with no call in it."""
    if not items or not items[-1].opname.startswith("CALL"):
        return False
    start, end = _start(items[-1]), _end(items[-1])
    first = len(items) - 1
    while first and start <= _start(items[first - 1]) and _end(items[first - 1]) <= end:
        first -= 1
    if start >= end or any(item.opname.startswith("CALL") for item in items[first:-1]):
        return False
    match [item.argval for item in items[first : first + 2] if item.opcode in _NAMES]:
        case ["print", *_]:
            del items[first:]
        case [name, method] if _LOGGER.fullmatch(name) and method in LOG_METHODS:
            del items[first:]
        case _:
            return False
    return True


def scan_instructions(code: CodeType) -> Scan:
    """What `scan` finds in source, as far as instructions tell."""
    uses: list[Occurrence] = []
    writes: list[Write] = []
    names, texts = {FORMATS}, set[str]()
    for inner in codes_in(code):
        items = _instructions(inner)
        names.update(inner.co_names)
        texts.update(value for value in inner.co_consts if type(value) is str)
        for index, item in enumerate(items):
            root = _root_at(items, index, code, inner is code)
            if root is None:
                continue
            if item.opname.startswith(("STORE", "DELETE")):
                if root.scope == "outer":
                    writes.append(Write(root, "rebind"))
                continue
            chain, end = _follow_steps(root, items, index + 1)
            write = _write_after(items, index, end, chain)
            if write is not None and chain.scope != "local":
                writes.append(write)
            if write is None or write.how == "mutate":
                uses.append(_use_before(chain, items[end : end + 1]))
    if "getattr" in names:
        names.add(ANY_ATTRIBUTE)
    distinct = tuple(dict.fromkeys(uses))
    return Scan(
        uses=tuple(use for use in distinct if use.chain.scope != "local"),
        writes=tuple(writes),
        words=frozenset(names | texts),
        texts=frozenset(texts),
        ambient=ambient_uses(distinct),
        computed_globals=("",) if names & {"globals", "eval", "exec"} else (),
        introspects=bool(names & INTROSPECTS or "vars" in names or code.co_cellvars),
    )


def _use_before(chain: Chain, following: list[Instruction]) -> Occurrence:
    """A text that is loaded next is taken for the first argument, as in `getenv("NAME")`."""
    if following and following[0].opname == "LOAD_CONST" and type(following[0].argval) is str:
        return Occurrence(chain, Role.READ, ((0, Constant(following[0].argval)),))
    return Occurrence(chain)


def _root_at(items: list[Instruction], index: int, outer: CodeType, is_outer: bool) -> Chain | None:
    item = items[index]
    name = item.argval
    if item.opname == "IMPORT_NAME":
        level, wanted = items[index - 2].argval, items[index - 1].argval
        return Chain("import", "." * level + (name if wanted else name.partition(".")[0]))
    if item.opname.endswith("_GLOBAL"):
        return Chain("outer", name)
    if item.opcode not in _VARIABLES or item.opname in ("MAKE_CELL", "LOAD_CLOSURE"):
        return None
    if name in outer.co_freevars:
        return Chain("outer", name)
    parameters = outer.co_varnames[: outer.co_argcount + outer.co_kwonlyargcount]
    if name in parameters and (is_outer or item.opname.endswith("_DEREF")):
        return Chain("param", name)
    return Chain("local", name)


def _follow_steps(chain: Chain, items: list[Instruction], end: int) -> tuple[Chain, int]:
    """The chain with the plain steps that come next, and the index after them."""
    while end + 1 < len(items):
        item, following = items[end], items[end + 1]
        if item.opname in _ATTRIBUTE_LOADS:
            size = _size_of_get(items[end : end + 4])
            if size:
                chain, end = chain.then(Step("get", following.argval)), end + size
            else:
                chain, end = chain.then(Step("attr", item.argval)), end + 1
        elif item.opname in _CONSTANT_LOADS and type(item.argval) in (str, int):
            if following.opname != "BINARY_SUBSCR" and following.argrepr != "[]":
                break
            chain, end = chain.then(Step("key", item.argval)), end + 2
        else:
            break
    return chain, end


def _size_of_get(items: list[Instruction]) -> int:
    """How many instructions spell `.get("key")` or `.get("key", default)` here, if any do."""
    if items[0].argval != "get" or type(items[1].argval) is not str:
        return 0
    match [item.opname for item in items[1:]]:
        case ["LOAD_CONST", "CALL", *_]:
            return 3
        case ["LOAD_CONST", "LOAD_CONST" | "LOAD_SMALL_INT" | "BUILD_MAP", "CALL"]:
            return 4
    return 0


def _write_after(items: list[Instruction], first: int, end: int, chain: Chain) -> Write | None:
    """A store or a mutating call whose target, going by its place in the line, starts here."""
    if chain.steps and chain.steps[-1].kind == "attr" and chain.steps[-1].key in MUTATORS:
        return Write(chain._replace(steps=chain.steps[:-1]), "mutate")
    for item in items[end : end + _LOOK_AHEAD]:
        if _start(item) != _start(items[first]):
            continue
        if item.opname in ("STORE_ATTR", "DELETE_ATTR"):
            return Write(chain.then(Step("attr", item.argval)), "rebind")
        if item.opname in _ATTRIBUTE_LOADS and item.argval in MUTATORS:
            return Write(chain, "mutate")
        if item.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
            return Write(chain, "mutate")
    return None
