"""Decide whether two fingerprints differ in a way that matters, and say how."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .ambient import DEFAULTS
from .folding import align_folded
from .ignore import is_ignored
from .model import Difference, Fingerprint, Part
from .parts import CELL_MARK, INPUT, REPEAT, SKIPPED, STATIC_MARK, USE, USE_MARK, bytecode_of

_CODE = ("code", "router", "reducer")
_AMBIENT = ("context", "configurable", DEFAULTS)
Places = dict[str, Part]


def compare(before: Fingerprint, after: Fingerprint, ignore: tuple[str, ...]) -> list[Difference]:
    if before.parts == after.parts:
        return []
    old, new = _given_ambient(*({p.place: p for p in side.parts} for side in (before, after)))
    old, new = align_folded(old, new)
    differences = list(_compare_without_source(old, new, ignore))
    hidden = _hidden(old, new, ignore)
    # A part that an edit only moved may have been at a place which the other side skips.
    kept = [{(p.name, p.digest) for p in side.values()} for side in (old, new)]
    old, new = ({k: p for k, p in side.items() if not _is_under(k, hidden)} for side in (old, new))
    changed = [place for place in old | new if not _same(old.get(place), new.get(place))]
    if changed:
        differences += _explain(old, new, changed, kept)
    return list(dict.fromkeys(differences))


def _lineage(place: str) -> Iterator[str]:
    while place:
        yield place
        place = place.rpartition("/")[0]


def _is_under(place: str, places: set[str]) -> bool:
    return not places.isdisjoint(_lineage(place))


def _given_ambient(old: Places, new: Places) -> tuple[Places, Places]:
    """A context field or configurable key that the resume leaves out is unchanged."""

    def field(place: str) -> str:
        return "/".join(place.split("/")[:2]) if place.partition("/")[0] in _AMBIENT else ""

    def as_given(place: str) -> str:
        return "context" + place.removeprefix(DEFAULTS) if place.startswith(DEFAULTS) else place

    passed_before = {field(place) for place in old}
    new = {
        as_given(place): part
        for place, part in new.items()
        if not place.startswith(DEFAULTS) or field(as_given(place)) not in passed_before
    }
    present = {field(place) for place in new} | {""}
    return {as_given(k): p for k, p in old.items() if field(as_given(k)) in present}, new


def _same(old: Part | None, new: Part | None) -> bool:
    if old is None or new is None:
        return False
    # A fixed path's digest moves with the program, and a fixed date's on the day that it names.
    same_text = old.text == new.text and not old.folded and old.kind not in (*_CODE, REPEAT, USE)
    return (same_text and old.kind == new.kind) or old.digest == new.digest


def _is_ignored(part: Part, ignore: tuple[str, ...]) -> bool:
    is_code = part.kind in (*_CODE, REPEAT, USE)
    return part.name in ignore if is_code else is_ignored(part.name, ignore)


def _hidden(old: Places, new: Places, ignore: tuple[str, ...]) -> set[str]:
    """The places at and under which nothing is compared."""
    skipped = [{k for k, part in side.items() if part.kind == SKIPPED} for side in (old, new)]
    hidden = skipped[0] | skipped[1]
    # What is done with a skipped value counts, if both sides stopped at the same point.
    hidden |= {place + USE_MARK for place in skipped[0] ^ skipped[1]}
    for side in (old, new):
        hidden |= {k for k, part in side.items() if _is_ignored(part, ignore)}
        for place in side:
            if place.endswith(STATIC_MARK):
                needed = place[:-1] in skipped[0] | skipped[1] and place in old and place in new
                hidden |= set() if needed else {place, place + USE_MARK}
    hidden |= {*_without_source(old, new), *_of_another_version(old, new)}
    hidden.update(_of_other_keys(old, new))
    # A function is described where it is first reached, and that may be on one side only.
    for side, other in ((old, new), (new, old)):
        for place, part in side.items():
            if part.kind == REPEAT and _is_under(part.text, hidden):
                hidden |= set() if _same(part, other.get(place)) else {place}
    return hidden


def _of_another_version(old: Places, new: Places) -> Iterator[str]:
    """The variables of a library's factory that only one side's version of it has."""
    cells = [{place for place in side if place.endswith(CELL_MARK)} for side in (old, new)]
    for place in cells[0] ^ cells[1]:
        factory = place.rpartition("/")[0]
        if any(shared.rpartition("/")[0] == factory for shared in cells[0] & cells[1]):
            yield from (place, place.removesuffix(CELL_MARK))


def _of_other_keys(old: Places, new: Places) -> Iterator[str]:
    """The state keys and members that only one side's schema has."""
    keys = [
        {"/".join(p.split("/")[:3]) for p in side if p.startswith(INPUT)} for side in (old, new)
    ]
    return iter(keys[0] ^ keys[1])


def _without_source(old: Places, new: Places) -> Iterator[str]:
    """Functions whose digests cannot be compared: one side had no source, or another Python."""
    for place in old.keys() & new.keys():
        first, second = bytecode_of(old[place]), bytecode_of(new[place])
        is_compiled = first and second and "compiled" in (first.form, second.form)
        if is_compiled and first and second and first[:2] != second[:2]:
            yield place


def _compare_without_source(
    old: Places, new: Places, ignore: tuple[str, ...]
) -> Iterator[Difference]:
    """Under such a function places do not line up, so parts are paired by name."""
    roots = set(_without_source(old, new))
    if not roots:
        return
    named: list[dict[tuple[str, str], list[Part]]] = [{}, {}]
    for side, parts in zip((old, new), named, strict=True):
        for place, part in side.items():
            counts = part.kind not in (SKIPPED, USE, REPEAT) and STATIC_MARK not in place
            if counts and _is_under(place, roots) and not _is_ignored(part, ignore):
                parts.setdefault((part.kind, part.name), []).append(part)
    for key, earlier in named[0].items():
        later = named[1].get(key, [])
        if later and not any(_may_be_same(first, second) for first in earlier for second in later):
            yield _difference(earlier[0], later[0])


def _may_be_same(old: Part, new: Part) -> bool:
    first, second = bytecode_of(old), bytecode_of(new)
    if first and second and "compiled" in (first.form, second.form):
        return first.python != second.python or first.digest == second.digest
    return _same(old, new)


def _explain(
    old: Places, new: Places, changed: list[str], kept: list[set[tuple[str, str]]]
) -> list[Difference]:
    """Name the changes. An edit shifts the places after it, so parts are matched afresh."""
    gone = [old[place] for place in changed if place in old]
    come = [new[place] for place in changed if place in new]
    visible = [[p for p in side if p.kind not in (USE, REPEAT)] for side in (gone, come)]
    gone_shown = [p for p in visible[0] if (p.name, p.digest) not in kept[1]]
    come_shown = [p for p in visible[1] if (p.name, p.digest) not in kept[0]]
    found = _pair(gone_shown, come_shown)
    if not found:  # Things swapped places, or only the use of something changed.
        found = [_moved(old, new, place) for place in changed]
    return found


def _pair(gone: list[Part], come: list[Part]) -> list[Difference]:
    found = []
    for label in (
        lambda p: (p.kind, p.name),
        lambda p: p.name,
        lambda p: p.digest,
        lambda p: p.place,
    ):
        waiting: dict[object, list[Part]] = {}
        for part in come:
            waiting.setdefault(label(part), []).append(part)
        unmatched = []
        for part in gone:
            if not waiting.get(label(part)):
                unmatched.append(part)
                continue
            twin = waiting[label(part)].pop(0)
            if twin.digest != part.digest:
                found.append(_difference(part, twin))
        gone, come = unmatched, [part for parts in waiting.values() for part in parts]
    names = Counter(difference.name for difference in found)
    found += [_difference(part, None) for part in gone if not names[part.name]]
    return found + [_difference(None, part) for part in come if not names[part.name]]


def _moved(old: Places, new: Places, place: str) -> Difference:
    """Show the code that refers to the place if its text changed, or else the place itself."""
    for owner in list(_lineage(place.rstrip(USE_MARK)))[1:]:
        if owner in old and owner in new and old[owner].kind in _CODE:
            if old[owner].text != new[owner].text:
                return _difference(old[owner], new[owner])
            break
    return _difference(old.get(place), new.get(place))


def _difference(old: Part | None, new: Part | None) -> Difference:
    part = new or old
    assert part is not None
    before, after = (
        None if p is None else p.name if p.kind == REPEAT else p.text for p in (old, new)
    )
    kind = next((p.kind for p in (new, old) if p and p.kind not in (USE, REPEAT)), "code")
    return Difference(kind, part.name, before, after)
