"""See through a literal that was given a name, or a constant that was written in place.

A function's part has a second digest, made with its plain constants written in, followed by the
numbers of the places that are left. Where that digest is unchanged, only those places are compared.
"""

from __future__ import annotations

from .model import Part
from .parts import REPEAT, STATIC_MARK, USE_MARK, make_part

Places = dict[str, Part]


def align_folded(old: Places, new: Places) -> tuple[Places, Places]:
    while True:
        alike = [
            place
            for place, part in old.items()
            if part.folded
            and place in new
            and part.digest != new[place].digest
            and part.folded.split()[0] == new[place].folded.partition(" ")[0]
        ]
        if not alike:
            return old, new
        outermost = min(alike, key=len)
        old, new = _folded_at(outermost, old), _folded_at(outermost, new)


def _folded_at(function: str, parts: Places) -> Places:
    digest, *kept = parts[function].folded.split()
    ranks = {number: str(rank) for rank, number in enumerate(kept)}

    def moved(place: str) -> str | None:
        if not place.startswith(function + "/"):
            return place
        rest = place.removeprefix(function + "/")
        number = rest.partition("/")[0].rstrip(USE_MARK + STATIC_MARK)
        if number not in ranks:
            return None if number.isdigit() else place
        return f"{function}/{ranks[number]}{rest.removeprefix(number)}"

    found: Places = {}
    for place, part in parts.items():
        if (to := moved(place)) is None:
            continue
        if part.kind == REPEAT and (first := moved(part.text)):
            part = make_part(REPEAT, part.name, to, first, first)
        found[to] = part._replace(place=to, digest=digest if place == function else part.digest)
    return found
