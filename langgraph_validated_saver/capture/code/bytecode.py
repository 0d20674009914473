"""Analyse a function from its instructions, for code that has no source."""

from __future__ import annotations

from dis import Instruction
from types import CodeType

from .instructions import VARIABLES, instructions_of, listing, span_of
from .references import (
    MORE,
    MUTATORS,
    Analysis,
    Chain,
    Literal,
    Reference,
    Role,
    Step,
    Write,
    ambient_chain,
    sha256,
)
from .source import codes_in
from .syntax import INTROSPECTS

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def analyse_code(code: CodeType) -> Analysis:
    text = listing(code)
    found = Analysis(sha256(text), text, [], [], frozenset())
    references: dict[Chain, Reference] = {}
    words: set[str] = set()
    for inner in codes_in(code):
        items = instructions_of(inner)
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
                first = Literal(following) if type(following) is str else None
                reference.calls.append({0: first, MORE: None})
    for reference in references.values():
        if ambient := ambient_chain(reference.chain):
            found.ambient.append(Reference(ambient, False, Role.READ))
    found.references = [r for r in references.values() if r.chain.scope != "local"]
    found.words = frozenset(words)
    found.introspects = True if words & INTROSPECTS or "vars" in words else bool(code.co_cellvars)
    return found


def _chain_at(
    items: list[Instruction], index: int, outer: CodeType, is_outer: bool
) -> tuple[Chain | None, int]:
    item, end = items[index], index + 1
    name = item.argval
    if item.opname == "IMPORT_NAME":
        level, wanted = items[index - 2].argval, items[index - 1].argval
        return Chain("import", "." * level + (name if wanted else name.partition(".")[0])), end
    if item.opname.endswith("_GLOBAL"):
        chain = Chain("global", name)
    elif item.opcode not in VARIABLES or item.opname in ("MAKE_CELL", "LOAD_CLOSURE"):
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


def _write_after(items: list[Instruction], first: int, end: int, chain: Chain) -> Write | None:
    """A store or a mutating call whose target, going by its place in the line, starts here."""
    if chain.scope == "local":
        return None
    if chain.steps and chain.steps[-1].kind == "attr" and chain.steps[-1].key in MUTATORS:
        return Write(chain._replace(steps=chain.steps[:-1]), "mutate")
    start = span_of(items[first])[0]
    for item in items[end : end + 60]:
        if span_of(item)[0] != start:
            continue
        if item.opname in ("STORE_ATTR", "DELETE_ATTR"):
            return Write(chain.then(Step("attr", item.argval)), "rebind")
        mutates = item.opname in _ATTRIBUTE_LOADS and item.argval in MUTATORS
        if mutates or item.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"):
            return Write(chain, "mutate")
    return None
