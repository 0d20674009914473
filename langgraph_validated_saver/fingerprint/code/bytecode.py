"""Analyse a function from its instructions, for code that has no source."""

from __future__ import annotations

import dis
import sys
from types import CodeType
from typing import Any

from ..secrets import MASK, WRAPPERS, is_secret_name, scrub
from ..words import word_set
from .inert import LOG_METHODS, LOGGER_NAME
from .references import (
    MUTATORS,
    Analysis,
    Chain,
    Literal,
    Reference,
    Role,
    Step,
    Write,
    ambient_chain,
    quoted,
    sha256,
)
from .source import codes_in
from .syntax import INTROSPECTS

PYTHON = "{}.{}".format(*sys.version_info)
_PADDING = word_set("CACHE COPY_FREE_VARS EXTENDED_ARG NOP PRECALL PUSH_NULL RESUME")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CONSTANTS = frozenset(dis.hasconst)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def _instructions(code: CodeType) -> list[dis.Instruction]:
    """The instructions that mean something, with 3.13's pairs taken apart."""
    found = []
    for item in dis.get_instructions(code):
        if item.opcode in _VARIABLES and type(item.argval) is tuple:
            verbs = [word for word in item.opname.split("_") if word in ("LOAD", "STORE")]
            for verb, name in zip(verbs, item.argval, strict=True):
                opname = f"{verb}_FAST"
                found.append(item._replace(opname=opname, opcode=dis.opmap[opname], argval=name))
        elif item.opname not in _PADDING:
            found.append(item)
    return _without_logging(found)


def _span(item: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last, column, last_column = (n or 0 for n in item.positions or (0, 0, 0, 0))
    return (line, column), (last, last_column)


def _without_logging(items: list[dis.Instruction]) -> list[dis.Instruction]:
    """Drop each statement that is one call to `print` or to a logger."""
    kept: list[dis.Instruction] = []
    for item in items:
        if item.opname == "POP_TOP" and kept and kept[-1].opname.startswith("CALL"):
            start, end = _span(kept[-1])
            first = len(kept) - 1
            while first and start <= _span(kept[first - 1])[0] and _span(kept[first - 1])[1] <= end:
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
        items = _instructions(inner)
        lines.append(f"CODE {inner.co_argcount}")
        for name in inner.co_varnames[: inner.co_argcount + inner.co_kwonlyargcount]:
            numbers.setdefault(name, len(numbers))
        for item in items:
            argument: Any = item.argrepr or ("" if item.arg is None else item.arg)
            if item.opcode in _CONSTANTS:
                argument = _constant(inner.co_consts[item.arg or 0], cautious)
            elif item.opcode in _JUMPS:
                argument = sum(other.offset < item.argval for other in items)
            elif item.opcode in _VARIABLES or item.opname.endswith("_GLOBAL"):
                argument = f"v{numbers.setdefault(item.argval, len(numbers))}"
            elif item.opcode in dis.hasname:
                argument = item.argval
            lines.append(f"{item.opname.replace('LOAD_METHOD', 'LOAD_ATTR')} {argument}".rstrip())
    return "\n".join(lines)


def analyse_code(code: CodeType) -> Analysis:
    text = listing(code)
    found = Analysis(sha256(text), text, [], [], frozenset())
    references: dict[Chain, Reference] = {}
    words: set[str] = set()
    for inner in codes_in(code):
        items = _instructions(inner)
        words.update(inner.co_names, (c for c in inner.co_consts if type(c) is str))
        for index, item in enumerate(items):
            chain, end = _chain_at(items, index, code, inner is code)
            if chain is None:
                continue
            if item.opname.startswith(("STORE", "DELETE")):
                if chain.scope != "param":
                    found.writes.append(Write(chain, "rebind"))
                continue
            write = _write_after(items, index, end, chain)
            found.writes += [write] if write else []
            if write is None or write.how == "mutate":
                reference = references.setdefault(chain, Reference(chain, False, Role.READ))
                following = items[end].argval if end < len(items) else None
                reference.calls.append({0: Literal(following) if type(following) is str else None})
    for reference in references.values():
        if ambient := ambient_chain(reference.chain):
            found.ambient.append(Reference(ambient, False, Role.READ))
    found.references = [r for r in references.values() if r.chain.scope != "local"]
    found.words = frozenset(words)
    found.introspects = True if words & INTROSPECTS or "vars" in words else bool(code.co_cellvars)
    return found


def _chain_at(
    items: list[dis.Instruction], index: int, outer: CodeType, is_outer: bool
) -> tuple[Chain | None, int]:
    item, end = items[index], index + 1
    name = item.argval
    if item.opname == "IMPORT_NAME":
        level, wanted = items[index - 2].argval, items[index - 1].argval
        return Chain("import", "." * level + (name if wanted else name.partition(".")[0])), end
    if item.opname.endswith("_GLOBAL"):
        chain = Chain("global", name)
    elif item.opcode not in _VARIABLES or item.opname in ("MAKE_CELL", "LOAD_CLOSURE"):
        return None, end
    elif name in outer.co_freevars:
        chain = Chain("free", name)
    else:
        parameters = outer.co_varnames[: outer.co_argcount + outer.co_kwonlyargcount]
        is_parameter = name in parameters and (is_outer or item.opname.endswith("_DEREF"))
        chain = Chain("param" if is_parameter else "local", name)
    while item.opname.startswith("LOAD") and end < len(items):
        names = [following.opname for following in items[end : end + 3]]
        key = items[end].argval
        asked = items[end + 1].argval if names[1:2] == ["LOAD_CONST"] else None
        if names[0] in _ATTRIBUTE_LOADS and key == "get" and type(asked) is str:
            # What follows `.get("key"` is a default or an operator, unless it is the call.
            if names[2:] != ["CALL"] and names[2:] not in (["LOAD_CONST"], ["BUILD_MAP"]):
                return chain.then(Step("attr", key)), end + 1
            size = 3 if names[2:] == ["CALL"] else 4
            if items[end + size - 1].opname != "CALL":
                return chain.then(Step("attr", key)), end + 1
            chain, end = chain.then(Step("get", asked)), end + size
        elif names[0] in _ATTRIBUTE_LOADS:
            chain, end = chain.then(Step("attr", key)), end + 1
        elif names[:2] == ["LOAD_CONST", "BINARY_SUBSCR"] and type(key) in (str, int):
            chain, end = chain.then(Step("key", key)), end + 2
        else:
            break
    return chain, end


def _write_after(items: list[dis.Instruction], first: int, end: int, chain: Chain) -> Write | None:
    """A store or a mutating call whose target, going by its place in the line, starts here."""
    if chain.scope == "local":
        return None
    if chain.steps and chain.steps[-1].kind == "attr" and chain.steps[-1].key in MUTATORS:
        return Write(chain._replace(steps=chain.steps[:-1]), "mutate")
    start = _span(items[first])[0]
    for item in items[end : end + 60]:
        if _span(item)[0] != start:
            continue
        if item.opname in ("STORE_ATTR", "DELETE_ATTR"):
            return Write(chain.then(Step("attr", item.argval)), "rebind")
        mutates = item.opname in _ATTRIBUTE_LOADS and item.argval in MUTATORS
        if mutates or item.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
            return Write(chain, "mutate")
    return None
