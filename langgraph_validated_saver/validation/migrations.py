"""`Migration`: how a release brings the threads of earlier releases into its own shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..errors import UsageError
from .record import Record

Migrate = Callable[[dict[str, Any]], Mapping[str, Any]]
MAX_NAME = 100


@dataclass(frozen=True, eq=False)
class Migration:
    """A change of structure, for `ValidatedSaver(migrations=[…])`.

    It is applied once to each thread that an earlier release wrote, when that thread next runs or
    is edited. It accepts no change of code. One with `migrate` stays in the list for good: a
    release without it refuses the threads whose state has its form.

    Args:
        name: Identifies it in every thread that has been through it, so never change or reuse it.
        renames: The new name of each renamed node or tool, as in `{"old": "new"}`.
        migrate: A function from the old state, a dict, to the whole new state. Or a mapping to
            such functions, from "" for the root graph, from the path of a subgraph with a state of
            its own, or from that of a node whose `Send`s have an argument of their own.

    Raises:
        UsageError: An argument has the wrong form.
    """

    name: str
    _: KW_ONLY
    renames: Mapping[str, str] | None = None
    migrate: Migrate | Mapping[str, Migrate] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 0 < len(self.name.strip()) <= MAX_NAME:
            raise UsageError(
                f"A Migration needs a name of up to {MAX_NAME} characters, "
                'as in Migration("euros-to-cents", migrate=to_cents).'
            )
        if not self.name.isprintable():
            raise UsageError(f"The Migration name {self.name!r} has unprintable characters.")
        check_renames(self.renames)
        check_functions(self.migrate)


def check_renames(renames: Any) -> None:
    """Raise `UsageError` unless a `renames=` argument is None or maps names to names."""
    if renames is None:
        return
    if not isinstance(renames, Mapping) or not all(map(_is_name, (*renames, *renames.values()))):
        raise UsageError('renames takes old and new node names, as in renames={"old": "new"}.')


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name != ""


def check_functions(migrate: Any) -> None:
    """Raise `UsageError` unless a `migrate=` argument is None, a function or a mapping to some."""
    functions = migrate.values() if isinstance(migrate, Mapping) else [migrate]
    if migrate is not None and not all(map(callable, functions)):
        raise UsageError("migrate= takes a function from the old state, a dict, to the new one.")


def pending_for(record: Record | None, migrations: Iterable[Migration]) -> list[Migration]:
    """Those of the migrations that a checkpoint with this record has not been through, in order."""
    applied = record.migrations if record else ()
    return [one for one in migrations if one.name not in applied]


def checked_migrations(given: Any) -> tuple[Migration, ...]:
    """The saver's `migrations=`, in order. Raises `UsageError` for anything but distinct ones."""
    if given is None:
        return ()
    if isinstance(given, Set):
        raise UsageError("migrations= are applied in order, and a set has none. Pass a list.")
    found = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(one, Migration) for one in found):
        raise UsageError('migrations= takes a list such as [Migration("v2", renames={"a": "b"})].')
    names = [one.name for one in found]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"Two migrations are named {name!r}. Give each a name of its own.")
    return found
