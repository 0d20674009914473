"""Whether two items that are not code are alike, apart from their members."""

from __future__ import annotations

from typing import NamedTuple

from ..capture.privacy import keyed, sha256
from ..capture.schema import Fact, Form, Item


class Digests(NamedTuple):
    """A value's digests. Both are keyed, since it may be private on one side only."""

    exact: str
    # Without the program's folder and the time of its start.
    portable: str


def digests_of(item: Item) -> Digests:
    """The digests by which a value is compared."""
    exact = item.digest or sha256(item.text)
    portable = item.portable_digest or exact
    if Fact.PRIVATE in item.facts:
        return Digests(exact, portable)
    return Digests(keyed(exact), keyed(portable))


def are_alike(old: Item, new: Item) -> bool:
    """Whether one may stand for the other."""
    match old.form, new.form:
        case Form.VALUE, Form.VALUE:
            pairs = zip(digests_of(old), digests_of(new), strict=True)
            return any(first == second for first, second in pairs)
        # Nothing is known of a connection, so one that is not open yet is as good as any.
        case Form.OPAQUE, Form.VALUE:
            return _is_unset(new)
        case Form.VALUE, Form.OPAQUE:
            return _is_unset(old)
    return (old.form, old.text) == (new.form, new.text)


def _is_unset(item: Item) -> bool:
    return bool(item.facts & {Fact.UNSET, Fact.ABSENT})


def digest_of(item: Item) -> str:
    """What stands for an item in a fingerprint. It is the same in every folder."""
    if item.form is Form.VALUE:
        return digests_of(item).portable
    return sha256(f"{item.form} {item.text}")
