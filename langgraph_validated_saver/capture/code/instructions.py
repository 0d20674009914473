"""A code object's instructions, without padding, logging, secrets or the names of variables."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_left
from dis import Instruction
from operator import attrgetter
from types import CodeType
from typing import Any

from ..secrets import MASK, WRAPPERS, is_secret_name, scrub
from ..words import word_set
from .inert import LOG_METHODS, LOGGER_NAME
from .references import (
    quoted,
    sha256,
)
from .source import codes_in

PYTHON = "{}.{}".format(*sys.version_info)
_PADDING = word_set("CACHE COPY_FREE_VARS EXTENDED_ARG NOP PRECALL PUSH_NULL RESUME")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CONSTANTS = frozenset(dis.hasconst)
VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_NAMES = frozenset(dis.hasname)


def instructions_of(code: CodeType) -> list[Instruction]:
    """The instructions that mean something, with 3.13's pairs taken apart."""
    found = []
    for item in dis.get_instructions(code):
        if item.opcode in VARIABLES and type(item.argval) is tuple:
            verbs = [word for word in item.opname.split("_") if word in ("LOAD", "STORE")]
            for verb, name in zip(verbs, item.argval, strict=True):
                opname = f"{verb}_FAST"
                found.append(item._replace(opname=opname, opcode=dis.opmap[opname], argval=name))
        elif item.opname not in _PADDING:
            found.append(item)
    return _without_logging(found)


def span_of(item: Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last, column, last_column = (n or 0 for n in item.positions or (0, 0, 0, 0))
    return (line, column), (last, last_column)


def _without_logging(items: list[Instruction]) -> list[Instruction]:
    """Drop each statement that is one call to `print` or to a logger."""
    kept: list[Instruction] = []
    for item in items:
        if item.opname == "POP_TOP" and kept and kept[-1].opname.startswith("CALL"):
            start, end = span_of(kept[-1])
            first = len(kept) - 1
            while (
                first
                and start <= span_of(kept[first - 1])[0]
                and span_of(kept[first - 1])[1] <= end
            ):
                first -= 1
            head = [str(i.argval) for i in kept[first : first + 2] if i.opcode not in _CONSTANTS]
            logs = len(head) == 2 and LOGGER_NAME.fullmatch(head[0]) and head[1] in LOG_METHODS
            if start < end and (logs or head[:1] == ["print"]):
                del kept[first:]
                continue
        kept.append(item)
    return kept


def _constant(value: Any, cautious: bool) -> str:
    if type(value) in (tuple, frozenset):
        items = [_constant(item, cautious) for item in value]
        return f"({', '.join(items if type(value) is tuple else sorted(items))})"
    if type(value) is bytes:
        return "b" + _constant(value.decode("latin-1"), cautious)
    if type(value) is str:
        is_word = len(value.split()) == 1 and not is_secret_name(value)
        return quoted(MASK if cautious and is_word else scrub(value))
    return "<code>" if type(value) is CodeType else quoted(value)


def _mentions_secret(code: CodeType) -> bool:
    """Without a tree, no literal can be tied to a name. So any single word may be the secret."""
    constants = [
        c for const in code.co_consts for c in (const if type(const) is tuple else [const])
    ]
    names = [c for c in constants if type(c) is str and len(c.split()) == 1]
    named = any(map(is_secret_name, (*code.co_names, *code.co_varnames, *names)))
    return named or "login" in code.co_names or not WRAPPERS.isdisjoint(code.co_names)


def listing(code: CodeType) -> str:
    """The instructions as text, free of line numbers and of the names of variables."""
    lines = []
    numbers: dict[str, int] = {}
    for inner in codes_in(code):
        cautious = _mentions_secret(inner)
        items = instructions_of(inner)
        lines.append(f"CODE {inner.co_argcount}")
        for name in inner.co_varnames[: inner.co_argcount + inner.co_kwonlyargcount]:
            numbers.setdefault(name, len(numbers))
        for item in items:
            argument: Any = item.argval if item.opcode in _NAMES else item.argrepr or item.arg or ""
            if item.opcode in _CONSTANTS:
                argument = _constant(inner.co_consts[item.arg or 0], cautious)
            elif item.opcode in _JUMPS:
                argument = bisect_left(items, item.argval, key=attrgetter("offset"))
            elif item.opcode in VARIABLES or item.opname.endswith("_GLOBAL"):
                argument = f"v{numbers.setdefault(item.argval, len(numbers))}"
            lines.append(f"{item.opname.replace('LOAD_METHOD', 'LOAD_ATTR')} {argument}".rstrip())
    return "\n".join(lines)


def literals_in(code: CodeType) -> str:
    """The constants, masked as in a listing."""
    found = []
    for inner in codes_in(code):
        cautious = _mentions_secret(inner)
        found += [_constant(value, cautious) for value in inner.co_consts]
    return "\n".join(found)


def digest_of_code(code: CodeType, literals: str) -> str:
    """Stricter than a listing, and far quicker. It pairs a function with and without its source."""
    bodies = [f"{inner.co_code.hex()} {inner.co_names}" for inner in codes_in(code)]
    return sha256("\n".join([*bodies, literals]))[:16]
