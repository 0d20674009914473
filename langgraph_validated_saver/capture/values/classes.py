"""Describe the user's classes, objects and modules when code holds the whole of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any

from ..code.references import ANY_ATTRIBUTE, Chain, Reference, Role, Step
from ..parts import REPEAT, USE, Spot
from ..peek import (
    MISSING,
    bases_of,
    class_attribute,
    members_of,
    module_of,
    name_of,
    parents_of,
    unwrapped,
)
from . import data
from .attributes import Instance, bound, inherited, is_settings, stores_of, take
from .constructors import CONSTRUCTORS, attribute_origins
from .enums import describe_payload, enum_members, members_text
from .environment import describe_setting_variables
from .expressions import describe_by_expression
from .following import Route
from .schemas import (
    Field,
    TypeText,
    config_text,
    docstring_of,
    fields_of,
    is_pydantic,
    is_typed_dict,
)
from .walk import Walk

_DUMPS = frozenset({ANY_ATTRIBUTE, "model_dump", "model_dump_json", "__dict__", "_asdict"})
_NEVER_RESULTS = frozenset({"__del__", "__init_subclass__", "__class_getitem__", "__repr__"})
_VALIDATORS = ("field_validators", "model_validators", "validators", "root_validators")
_SERIALIZERS = ("field_serializers", "model_serializers", "computed_fields")


def library_name(module: str, name: str) -> str:
    """The package and the name only, since a library moves things between its modules."""
    package = module.partition(".")[0].lstrip("_")
    return name if package in ("", "builtins") else f"{package}.{name}"


def describe_attribute(walk: Walk, holder: Any, name: str, spot: Spot) -> None:
    steps = (Step("attr", name),)
    if (found := take(walk, holder, steps[0])) is not None and found.value is not MISSING:
        role = Role.READ | (spot.role & Role.SPREAD)
        route = Route(walk, None, Reference(Chain("local", ""), False, role))
        at = spot.child(name)
        walk.guarded(partial(route.follow, None, holder, steps, [], at), at)
    elif found is not None and found.written:
        walk.skip(spot.attribute(name), data.WRITTEN)


def when_mentioned(
    walk: Walk,
    names: Iterable[str],
    describe: Callable[[str], None],
    spot: Spot,
    *,
    dumps: bool = False,
) -> None:
    """Describe each name once some code that the node reaches mentions it."""
    waiting = sorted(names)

    def pick() -> None:
        everything = not walk.words.isdisjoint(_DUMPS if dumps else (ANY_ATTRIBUTE,))
        for name in [name for name in waiting if everything or name in walk.words]:
            waiting.remove(name)
            describe(name)

    if waiting:
        walk.by_words(pick, spot)


def own_members(walk: Walk, cls: type) -> tuple[list[str], list[str]]:
    """The user's members that Python or a library calls, and those that only a name reaches."""
    libraries = [base for base in bases_of(cls) if not walk.owns_class(base)]
    hooks, others = set(), set()
    for base in filter(walk.owns_class, bases_of(cls)):
        members = members_of(base)
        for name in walk.watch.keys(members):
            member = members[name]
            function = (
                getattr(member, "__func__", None)
                if type(member) in (classmethod, staticmethod)
                else member
            )
            if type(function) is FunctionType and _is_generated(walk, function):
                continue
            is_code = type(function) is FunctionType or type(member) is property
            if name.startswith("__") and name.endswith("__"):
                hooks.update([name] if is_code and name not in _NEVER_RESULTS else [])
            elif is_code and any(name in members_of(library) for library in libraries):
                hooks.add(name)
            elif type(member) is not MemberDescriptorType and not _is_bookkeeping(name):
                others.add(name)
    return sorted(hooks), sorted(others - hooks)


def _is_bookkeeping(name: str) -> bool:
    return name in ("_abc_impl", "_is_protocol", "model_config", "model_fields", "Config") or (
        name.startswith("_") and name.endswith("_")
    )


def _is_generated(walk: Walk, function: FunctionType) -> bool:
    """Whether `dataclass`, pydantic or the like put this method in the class."""
    inner = unwrapped(function)
    if type(inner) is not FunctionType:
        return False
    return "__create_fn__" in inner.__code__.co_qualname or not walk.owns_function(inner)


def _decorated(cls: type, groups: tuple[str, ...]) -> list[str]:
    decorators = class_attribute(cls, "__pydantic_decorators__")
    return sorted(name for group in groups for name in getattr(decorators, group, ()))


def describe_methods(walk: Walk, value: Any, spot: Spot) -> None:
    """The methods of an object that is handed to code which cannot be followed."""
    cls = type(value)
    hooks, others = own_members(walk, cls)
    if spot.role & Role.SPREAD and "__str__" not in hooks:  # Then it is more than a debugging aid.
        shown = class_attribute(cls, "__repr__")
        hooks += (
            ["__repr__"] if type(shown) is FunctionType and not _is_generated(walk, shown) else []
        )
    finished = (*CONSTRUCTORS, *_decorated(cls, _VALIDATORS))
    for name in (*hooks, *_decorated(cls, _SERIALIZERS)):
        if name not in finished:
            describe_attribute(walk, value, name, spot)
    # Each member of an enum has all the others as attributes, and so has a singleton itself.
    siblings = enum_members(cls)
    others = [
        name
        for name in others
        if name not in finished
        and name not in siblings
        and type(class_attribute(cls, name)) is not cls
    ]
    when_mentioned(walk, others, lambda name: describe_attribute(walk, value, name, spot), spot)


def attribute_names(walk: Walk, value: Any) -> list[str]:
    names = {name for held in stores_of(walk, value) for name in walk.watch.keys(held)}
    for base in filter(walk.owns_class, bases_of(type(value))):
        names.update(n for n, m in members_of(base).items() if type(m) is MemberDescriptorType)
    return sorted(name for name in names if type(name) is str and not name.startswith("__"))


def describe_object(walk: Walk, value: Any, spot: Spot) -> None:
    cls = type(value)
    found = take(walk, value, Step("attr", "__call__")) if spot.role == Role.CALL else None
    if found is not None and found.value is not MISSING:
        return walk.value(found.value, spot)
    if walk.is_inside(value, spot):
        return walk.add(spot, "(itself)", kind=USE)
    walk.add(spot, "object", kind=USE)
    # A cached property is in the object's dict only once it has been read.
    names = [
        name
        for name in attribute_names(walk, value)
        if name_of(type(class_attribute(cls, name))) != "cached_property"
    ]
    describe = partial(describe_attribute, walk, value, spot=spot)
    if is_settings(walk, cls) and not spot.role & Role.SPREAD:
        when_mentioned(walk, names, describe, spot, dumps=True)
    else:
        for name in names:
            describe(name)
    describe_methods(walk, value, spot)


def describe_module(walk: Walk, module: Any, spot: Spot) -> None:
    walk.add(spot, "module", kind=USE)
    if walk.is_inside(module, spot):
        return
    names = walk.watch.keys(walk.watch.attributes(module))
    public = [name for name in names if not name.startswith("__")]
    when_mentioned(walk, public, partial(describe_attribute, walk, module, spot=spot), spot)


def describe_class(walk: Walk, cls: type, spot: Spot) -> None:
    """A class that a node instantiates, tests against, or offers to a model as a schema."""
    fields = fields_of(cls)
    partly = is_settings(walk, cls) and not spot.role & Role.OFFER
    prose = fields is not None and not partly and bool(spot.role & (Role.READ | Role.OFFER))
    spot = spot.but(name=name_of(cls), role=Role.READ, depth=0)
    if spot.name in walk.ignore:
        return walk.skip(spot)
    if (key := (id(cls), prose)) in walk.described:
        return walk.add(spot, walk.described[key][0], kind=REPEAT)
    walk.described[key] = spot.place, cls
    if is_typed_dict(cls) and not prose:
        return walk.add(spot, "dict", kind=USE)
    hooks, others = own_members(walk, cls)
    hooks += _decorated(cls, _VALIDATORS + _SERIALIZERS)
    libraries = [
        library_name(module_of(base), name_of(base))
        for own in filter(walk.owns_class, bases_of(cls))
        for base in parents_of(own)
        if not walk.owns_class(base)
        and module_of(base) not in ("abc", "typing")
        and base is not object
    ]
    # A name is all that tells one empty class from another, and a model reads a schema's name.
    named = prose or not (fields or hooks or others)
    lines = [f"class {name_of(cls) if named else ''}({', '.join(sorted(set(libraries)))})"]
    lines += [docstring_of(cls)] if prose else []
    lines += [members_text(cls), "" if partly else config_text(cls, prose=prose)]
    for name, member in enum_members(cls).items():
        describe_payload(walk, member, spot.attribute(name))
    types = TypeText(prose=prose)
    for name, field in ({} if partly else fields or {}).items():
        lines.append("  " + (types.field(name, field) if prose or is_pydantic(cls) else name))
        describe_default(walk, cls, name, field, spot)
    if partly and fields:
        describe = partial(_describe_setting, walk, cls, fields, spot)
        when_mentioned(walk, fields, describe, spot, dumps=True)
    walk.add(
        spot,
        "\n".join(filter(None, lines)),
        kind=spot.kind if spot.kind == "tool" else walk.code_kind,
    )
    describe_mentioned_types(walk, types, spot)
    for name in dict.fromkeys(hooks):
        describe_member(walk, cls, name, spot)
    members = set(others) - set(hooks) - set(fields or ()) - set(enum_members(cls))
    when_mentioned(walk, members, partial(describe_member, walk, cls, spot=spot), spot)


def describe_member(walk: Walk, cls: type, name: str, spot: Spot) -> None:
    """A method, property or constant of a class whose objects do not exist yet."""
    owner, member = inherited(walk, bases_of(cls), name)
    if owner is None or (found := bound(walk, owner, name, member, Instance(cls))) is None:
        return
    at = spot.attribute(name)
    if found.written:
        walk.skip(at, data.WRITTEN)
    elif not describe_by_expression(walk, found.value, attribute_origins(walk, cls, name), (), at):
        walk.named(name, found.value, at)


def describe_mentioned_types(walk: Walk, types: TypeText, spot: Spot) -> None:
    role = Role.OFFER if types.prose else Role.CALL
    for index, cls in enumerate(filter(walk.owns_class, types.classes)):
        at = spot.child(f"type{index}", role=role)
        walk.later(partial(walk.value, cls, at), at)
    for index, function in enumerate(types.functions):
        walk.value(function, spot.child(f"validator{index}", role=Role.CALL))


def describe_default(walk: Walk, cls: type, name: str, field: Field, spot: Spot) -> None:
    default = field.factory if field.default is MISSING else field.default
    at = spot.attribute(name, Role.CALL if field.default is MISSING else Role.READ)
    if field.factory is list or field.factory is dict:  # The same as `= []` or `= {}`.
        default, at = field.factory(), spot.attribute(name, Role.READ)
    if default is MISSING:
        return
    if walk.excludes(name, default, at):
        walk.skip(at)
    elif not describe_by_expression(walk, default, attribute_origins(walk, cls, name), (), at):
        walk.value(default, at)


def _describe_setting(
    walk: Walk, cls: type, fields: dict[str, Field], spot: Spot, name: str
) -> None:
    """A field of a settings class that the node instantiates, with its environment variable."""
    if describe_setting_variables(walk, cls, name, fields[name], spot):
        walk.skip(spot.attribute(name))
    else:
        describe_default(walk, cls, name, fields[name], spot)
