"""Describe the user's functions: their code, and a part for each thing that they name."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ..code.origins import Origin, absolute, assignments, imported_from, index_of
from ..code.references import READS_FILES, Chain, Reference, Role, digest_of, sha256
from ..code.source import FUNCTIONS
from ..code.syntax import defaults_of
from ..parts import REPEAT, Spot
from ..peek import MISSING, is_a
from ..words import word_set
from . import data
from .attributes import Instance, class_of, take
from .following import Route, describe_library_data
from .frames import Frame, frame_of, is_rebound, record_writes, start_of
from .unloaded import describe_statically
from .walk import Walk

_ABOUT_THE_MODULE = word_set("__file__ __name__ __package__ __spec__ __path__")
_UNSEEN = word_set("__import__ eval exec globals")


def describe_function(
    walk: Walk, function: FunctionType, arguments: Mapping[str, Any], spot: Spot
) -> None:
    """Queue one of the user's functions, given the arguments that are bound to it."""
    name = function.__code__.co_qualname.rpartition("<locals>.")[2]
    name = (spot.name or "lambda") if name.endswith("<lambda>") else name
    spot = spot.but(name=name, only_offers_tools=False, role=Role.READ, depth=0)
    bound = [(key, id(class_of(v) if type(v) is Instance else v)) for key, v in arguments.items()]
    key = id(function), *bound
    if name in walk.ignore:
        walk.skip(spot)
    elif key in walk.described:
        first = walk.described[key][0]
        walk.add(spot, first, kind=REPEAT)
    else:
        walk.described[key] = spot.place, (function, arguments)
        walk.later(lambda: describe_frame(walk, frame_of(walk, function, arguments), spot), spot)


def describe_frame(walk: Walk, frame: Frame, spot: Spot, kind: str = "") -> None:
    analysis = frame.analysis
    record_writes(walk, frame)
    walk.words |= analysis.words
    walk.words.update(_own_words(walk, frame))
    walk.ambient += analysis.ambient
    # Holes that nothing fills are part of the code: builtins, and `self` without an object.
    unfilled: dict[int, Chain] = {}
    literals: dict[Chain, str] = {}
    kept, home = [], frame.home
    references = sorted(analysis.references, key=lambda reference: not reference.is_slot)
    for index, reference in enumerate(references):
        scope, root, _ = reference.chain
        if scope == "param" and not reference.is_slot and root not in frame.arguments:
            kept.append(index)  # What a caller passes is described there.
            continue
        origin = "value" if scope in ("global", "import") else "closure"
        at = Spot(f"{spot.place}/{index}", root.lstrip("."), origin, home=home)
        if not _describe_reference(walk, frame, reference, at) and _fills_a_hole(reference):
            unfilled[index] = reference.chain
        if reference.is_slot and at.place in walk.literals:
            literals[reference.chain] = walk.literals[at.place]
        else:
            kept.append(index)
    names = {i: f"{chain.root}{''.join(map(str, chain.steps))}" for i, chain in unfilled.items()}
    is_helper = bool(kind) or "/" in spot.place
    marks = ["async"] if is_helper and analysis.is_async else []
    order = [analysis.key_order] if is_helper and analysis.key_order else []
    content = " ".join([analysis.shape, *marks, *order, *(f"{i}:{n}" for i, n in names.items())])
    walk.add(spot, content, analysis.text, kind or walk.code_kind)
    if analysis.ranks:
        ranks = [(not r.is_slot, analysis.ranks[r.chain, r.is_slot]) for r in references]
        kept.sort(key=ranks.__getitem__)
    is_rewritten = analysis.tokens and (literals or analysis.key_order)
    shape = digest_of(analysis.tokens, literals) if is_rewritten else analysis.shape
    holes = [f"{rank}:{names[index]}" for rank, index in enumerate(kept) if index in names]
    folded = sha256(" ".join([shape, *marks, *holes]))
    form = "compiled" if analysis.source is None else "source"
    walk.parts[spot.place] = walk.parts[spot.place]._replace(
        compiled=analysis.bytecode and f"{form} {analysis.bytecode}",
        folded=" ".join([folded[:32], *map(str, kept)]),
    )
    if READS_FILES in analysis.words and not kind:
        walk.note(f"{spot.name} reads a file while it runs, whose contents are not compared")


def _own_words(walk: Walk, frame: Frame) -> Iterator[str]:
    """The names after `self.`, except those of methods, which are followed where they stand."""
    for reference in frame.analysis.references:
        scope, root, steps = reference.chain
        if scope == "param" and reference.is_slot and steps and type(steps[0].key) is str:
            holder = frame.arguments.get(root, MISSING)
            found = None if holder is MISSING else take(walk, holder, steps[0])
            if found is None or type(found.value) not in (MethodType, FunctionType):
                yield steps[0].key


def _fills_a_hole(reference: Reference) -> bool:
    scope = reference.chain.scope
    return scope == "global" or (reference.is_slot and scope != "free")


def _describe_reference(walk: Walk, frame: Frame, reference: Reference, spot: Spot) -> bool:
    """Returns False if the reference leads to nothing that could be described."""
    chain = reference.chain
    if is_rebound(walk, frame, chain):
        walk.skip(spot, data.WRITTEN)
        walk.add_use(spot, chain.steps)
        return True
    if chain.scope == "global" and chain.root in _ABOUT_THE_MODULE:
        return False
    value, steps = start_of(walk, frame, chain)
    if chain.scope == "import":
        module = absolute(chain.root, frame.namespace)
        describe_statically(walk, module, chain.steps, spot)
        if value is MISSING:
            walk.skip(spot)
            return True
    if value is MISSING:
        if chain.scope == "global" and chain.root in _UNSEEN:
            walk.note(f"what {chain.root}() reaches cannot be seen")
        if chain.scope == "free" and chain.root in frame.cells:
            walk.skip(spot, "has no value yet")
            return True
        if chain.scope == "global" and not hasattr(builtins, chain.root):
            walk.skip(spot, "has no value yet")
            return True
        return False
    is_code = type(value) in (FunctionType, ModuleType) or is_a(value, type)
    is_global_data = chain.scope == "global" and not is_code
    imported = imported_from(chain.root, frame.namespace) if is_global_data else None
    if imported and describe_library_data(walk, *imported, value, steps, spot):
        return True
    word = chain.root if chain.scope != "import" else None
    route = Route(walk, frame, reference)
    origins = [] if is_code else _origins(frame, reference)
    walk.guarded(partial(route.follow, word, value, steps, origins, spot), spot)
    return True


def _origins(frame: Frame, reference: Reference) -> list[Origin]:
    """The expressions that gave a variable its value."""
    analysis, (scope, name, _) = frame.analysis, reference.chain
    if scope == "global":
        return assignments(name, frame.namespace, analysis.source)
    if analysis.source is None:
        return []
    values: Sequence[ast.expr] = []
    if scope == "free" and analysis.enclosing is not None:
        values = index_of(analysis.source, analysis.enclosing).values.get(name, [])
    elif scope == "param" and isinstance(analysis.definition, FUNCTIONS):
        values = [v for key, v in defaults_of(analysis.definition).items() if key == name]
    return [Origin(value, analysis.source, frame.namespace, analysis.enclosing) for value in values]
