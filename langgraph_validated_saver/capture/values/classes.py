"""Describe the user's classes, objects and modules when code holds the whole of one."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from ..code.references import ANY_ATTRIBUTE, DUMPS, FORMATS, Chain, Role, Step, Usage
from ..peek import (
    MISSING,
    attributes_of,
    bases_of,
    class_attribute,
    has_base,
    is_a,
    members_of,
    module_of,
    name_of,
    parents_of,
    unwrapped,
)
from ..privacy import sha256
from ..schema import Fact, Member, Sight, When
from ..secrets import words
from . import data
from .attributes import Instance, bound, inherited, is_record, is_settings, stores_of, take
from .constructors import CONSTRUCTORS, attribute_origins
from .environment import describe_setting_variables
from .following import Route, follow
from .names import library_name
from .schemas import (
    SchemaField,
    TypeText,
    config_text,
    docstring_of,
    enum_members,
    fields_of,
    is_pydantic,
    is_typed_dict,
    members_text,
)
from .spots import Spot
from .walk import Walk

# Python 3.14 keeps a class's annotations in a function.
_NEVER_RESULTS = words(
    "__annotate__ __annotate_func__ __class_getitem__ __del__ __init_subclass__ __repr__"
)
_BOOKKEEPING = words("Config _abc_impl _is_protocol model_config model_fields")
_VALIDATORS = ("field_validators", "model_validators", "validators", "root_validators")
_SERIALIZERS = ("field_serializers", "model_serializers", "computed_fields")
# The words that make a member count, besides its own name.
_TRIGGERS = {
    When.NAMED: {ANY_ATTRIBUTE},
    When.NAMED_OR_DUMPED: DUMPS,
    When.FORMATTED: {FORMATS},
}


def describe_attribute(
    walk: Walk, holder: Any, spot: Spot, name: str, when: When = When.ALWAYS
) -> None:
    """Describe one attribute of an object or a module, as a member of its item."""
    step = Step("attr", name)
    found = take(walk, holder, step)
    if found is not None and found.value is not MISSING:
        follow(walk, holder, (step,), spot.child(name, when=when))


def when_mentioned(
    walk: Walk, names: Iterable[str], describe: Callable[[str, When], None], spot: Spot, when: When
) -> None:
    """Describe each name once some code that the node reaches mentions it."""
    waiting = sorted(names)

    def pick() -> None:
        everything = not walk.words.isdisjoint(_TRIGGERS[when])
        for name in [name for name in waiting if everything or name in walk.words]:
            waiting.remove(name)
            describe(name, when)

    if waiting:
        walk.by_words(pick, spot)


class Members(NamedTuple):
    """The names of what the user has written in a class."""

    # Python or a library calls these.
    hooks: list[str]
    # Only code that names them reaches these.
    others: list[str]


def own_members(walk: Walk, cls: type) -> Members:
    """The members that the user's classes among its bases define."""
    libraries = [base for base in bases_of(cls) if not walk.owns_class(base)]
    hooks, others = set(), set()
    for base in filter(walk.owns_class, bases_of(cls)):
        members = members_of(base)
        for name in walk.watch.keys(members):
            member = function = members[name]
            if type(member) in (classmethod, staticmethod):
                function = member.__func__
            if _is_generated(walk, function):
                continue
            is_code = type(function) is FunctionType or type(member) is property
            if name.startswith("__") and name.endswith("__"):
                if is_code and name not in _NEVER_RESULTS:
                    hooks.add(name)
            elif is_code and any(name in members_of(library) for library in libraries):
                hooks.add(name)
            elif type(member) is not MemberDescriptorType and not _is_bookkeeping(name):
                others.add(name)
    return Members(sorted(hooks), sorted(others - hooks))


def _is_bookkeeping(name: str) -> bool:
    return name in _BOOKKEEPING or (name.startswith("_") and name.endswith("_"))


def _is_generated(walk: Walk, function: object) -> bool:
    """Whether `dataclass`, pydantic or the like put this method in the class."""
    inner = unwrapped(function) if type(function) is FunctionType else None
    if type(inner) is not FunctionType:
        return False
    return "__create_fn__" in inner.__code__.co_qualname or not walk.owns_function(inner)


def _decorated(cls: type, groups: tuple[str, ...]) -> list[str]:
    decorators = class_attribute(cls, "__pydantic_decorators__")
    return sorted(name for group in groups for name in getattr(decorators, group, ()))


def _describe_repr(
    walk: Walk, cls: type, describe: Callable[[str, When], None], spot: Spot
) -> None:
    """A `__repr__` is a debugging aid, unless the node turns an object into text."""
    shown = class_attribute(cls, "__repr__")
    if type(shown) is not FunctionType or _is_generated(walk, shown):
        return

    def with_sight(name: str, when: When) -> None:
        describe(name, when)
        if name in spot.item.members:
            spot.item.members[name].item.sight = Sight.COMPUTED_NAMES

    when_mentioned(walk, ["__repr__"], with_sight, spot, When.FORMATTED)


def describe_methods(walk: Walk, value: Any, spot: Spot) -> None:
    """The methods of an object that is handed to code which cannot be followed."""
    cls = type(value)
    hooks, others = own_members(walk, cls)
    describe = partial(describe_attribute, walk, value, spot)
    finished = {*CONSTRUCTORS, *_decorated(cls, _VALIDATORS)}
    for name in (*hooks, *_decorated(cls, _SERIALIZERS)):
        if name not in finished:
            describe(name)
    _describe_repr(walk, cls, describe, spot)
    # Each member of an enum has all the others as attributes, and so has a singleton itself.
    left = set(others) - finished - set(enum_members(cls))
    left = {name for name in left if type(class_attribute(cls, name)) is not cls}
    when_mentioned(walk, left, describe, spot, When.NAMED)


def attribute_names(walk: Walk, value: Any) -> list[str]:
    """The names of an object's own attributes and slots."""
    names = {name for held in stores_of(walk, value) for name in walk.watch.keys(held)}
    for base in filter(walk.owns_class, bases_of(type(value))):
        names.update(n for n, m in members_of(base).items() if type(m) is MemberDescriptorType)
    return sorted(name for name in names if type(name) is str and not name.startswith("__"))


def describe_own_attribute(walk: Walk, value: Any, spot: Spot, name: str) -> None:
    """One attribute of an object that is held whole. A setting counts where it can be read."""
    when = When.ALWAYS
    if spot.kind != "declared" and _holds_plumbing(walk, value, name):
        when = When.READ if _is_plain_data(value) else When.NAMED_OR_DUMPED
    describe_attribute(walk, value, spot, name, when)


def _holds_plumbing(walk: Walk, value: Any, name: str) -> bool:
    """Whether an attribute is a secret, or a setting such as a timeout."""
    found = take(walk, value, Step("attr", name))
    return found is not None and walk.is_plumbing(name, found.value)


def _is_plain_data(value: Any) -> bool:
    """Whether an object is a record of fields, and not something that can be invoked."""
    if class_attribute(type(value), "invoke") is not MISSING:
        return False
    return fields_of(type(value)) is not None or is_record(value)


def describe_object(walk: Walk, value: Any, spot: Spot) -> None:
    """One of the user's objects, or a library's bag of attributes."""
    cls = type(value)
    if spot.role == Role.CALL:
        called = take(walk, value, Step("attr", "__call__"))
        if called is not None and called.value is not MISSING:
            walk.value(called.value, spot)
            return
    walk.label(spot, "object", Fact.OBJECT)
    # A cached property is in the object's dict only once it has been read.
    names = attribute_names(walk, value)
    names = [n for n in names if name_of(type(class_attribute(cls, n))) != "cached_property"]
    describe = partial(describe_attribute, walk, value, spot)
    if is_settings(walk, cls) and not spot.role & Role.SPREAD and spot.kind != "declared":
        when_mentioned(walk, names, describe, spot, When.NAMED_OR_DUMPED)
    else:
        for name in names:
            describe_own_attribute(walk, value, spot, name)
    if spot.role & (Role.PUBLISH | Role.LEND) and is_settings(walk, cls):
        members = own_members(walk, cls).others
        fields = names + [name for name in members if data.scalar(class_attribute(cls, name))]
        if Role.PUBLISH not in spot.role:  # A library's timeouts and keys are no part of a result.
            fields = [name for name in fields if not _holds_plumbing(walk, value, name)]
        _describe_unnamed(walk, fields, describe, spot)
    if is_a(value, BaseException):
        at = spot.attribute("args")
        walk.value(vars(BaseException)["args"].__get__(value), at)
        at.item.sight = Sight.LIBRARY_DATA
    describe_methods(walk, value, spot)


def _describe_unnamed(
    walk: Walk, names: Iterable[str], describe: Callable[[str, When], None], spot: Spot
) -> None:
    """Settings that go into a result count whole, and not only by the fields that code names."""

    def describe_the_rest() -> None:
        members = spot.item.members
        for name in names:
            if name in members:
                members[name] = Member(members[name].item)
                continue
            describe(name, When.ALWAYS)
            if name in members:
                members[name].item.sight = Sight.PUBLISHED_SETTINGS

    walk.at_last(describe_the_rest, spot)


def describe_module(walk: Walk, module: Any, spot: Spot) -> None:
    """One of the user's modules, of which the names that code mentions count."""
    walk.label(spot, "module")
    names = walk.watch.keys(walk.watch.attributes(module))
    public = [name for name in names if not name.startswith("__")]
    when_mentioned(walk, public, partial(describe_attribute, walk, module, spot), spot, When.NAMED)


def describe_payload(walk: Walk, member: Any, spot: Spot) -> None:
    """An enum member's value, if it is a table or an object, which the member's text leaves out."""
    value = attributes_of(member).get("_value_") if is_a(member, enum.Enum) else None
    if data.scalar(value) is None:
        walk.value(value, spot.attribute("value", Role.READ))


def describe_class(walk: Walk, cls: type, spot: Spot) -> None:
    """A class that a node instantiates, tests against, or offers to a model as a schema."""
    is_bag = is_settings(walk, cls) and not spot.role & Role.OFFER
    is_schema = fields_of(cls) is not None and not is_bag
    is_read = is_schema and bool(spot.role & (Role.READ | Role.OFFER))
    spot = spot.but(name=name_of(cls))
    if spot.kind != "tool":
        spot = spot.but(kind=walk.code_kind)
    if walk.ignores_code(spot):
        return
    if is_typed_dict(cls) and not is_read:
        walk.label(spot, "dict")
        return
    shared = walk.share(spot, (id(cls), is_read, is_bag, spot.role & Role.PUBLISH), cls)
    if shared is not None:
        shared = shared.but(role=Role.READ | (spot.role & Role.PUBLISH))
        walk.later(partial(_describe_definition, walk, cls, shared, is_bag, is_read), shared)


def _describe_definition(walk: Walk, cls: type, spot: Spot, is_bag: bool, prose: bool) -> None:
    """Fill a class's item.

    Args:
        is_bag: Whether it is a bag of settings, of which only the fields that code names count.
        prose: Whether a model may read it, so that its name and descriptions count.
    """
    fields = fields_of(cls) or {}
    hooks, others = own_members(walk, cls)
    hooks += _decorated(cls, _VALIDATORS + _SERIALIZERS)
    # A name is all that tells one empty class from another.
    lines = [_heading(walk, cls, is_named=prose or not any([fields, hooks, others]))]
    if prose:
        lines.append(docstring_of(cls))
    lines.append(members_text(cls))
    types = TypeText(prose=prose)
    inside = spot.but(role=Role.READ, kind="tool" if spot.kind == "tool" else "value")
    if is_bag:
        describe = partial(_describe_setting, walk, cls, fields, inside)
        when_mentioned(walk, fields, describe, spot, When.NAMED_OR_DUMPED)
        if Role.PUBLISH in spot.role:
            _describe_unnamed(walk, fields, describe, spot)
    else:
        lines.append(config_text(cls, prose=prose))
        lines += [_describe_field(walk, cls, *field, types, inside) for field in fields.items()]
    walk.add(spot, "\n".join(filter(None, lines)))
    spot.item.facts |= {Fact.CLASS}
    if has_base(cls, "pydantic.v1", "BaseModel"):  # 0.1.0 saw none of its fields.
        spot.item.sight = Sight.LIBRARY_DATA
        spot.item.first_release_digest = sha256(_heading(walk, cls, not any([hooks, others])))
    for key, member in enum_members(cls).items():
        describe_payload(walk, member, inside.attribute(key))
    describe_mentioned_types(walk, types, spot)
    describe_one = partial(describe_member, walk, cls, inside)
    for key in dict.fromkeys(hooks):
        describe_one(key)
    _describe_repr(walk, cls, describe_one, inside)
    left = set(others) - set(hooks) - set(fields) - set(enum_members(cls))
    when_mentioned(walk, left, describe_one, spot, When.NAMED)


def _describe_field(
    walk: Walk, cls: type, name: str, field: SchemaField, types: TypeText, spot: Spot
) -> str:
    """Describe a field's default, and return its line in the text of its class."""
    at = spot.attribute(name)
    if not types.prose and walk.is_plumbing(name, field.default):
        spot.item.members[name] = Member(at.item, When.NAMED_OR_DUMPED)
    describe_default(walk, cls, name, field, at)
    if has_base(cls, "pydantic.v1", "BaseModel"):
        at.item.sight = Sight.LIBRARY_DATA
    elif not types.prose and not is_pydantic(cls):  # Nothing checks or reads its type.
        return f"  {name}"
    return f"  {types.field(name, field)}"


def _heading(walk: Walk, cls: type, is_named: bool) -> str:
    return f"class {name_of(cls) if is_named else ''}({', '.join(_library_bases(walk, cls))})"


def _library_bases(walk: Walk, cls: type) -> list[str]:
    parents = {base for own in filter(walk.owns_class, bases_of(cls)) for base in parents_of(own)}
    return sorted(
        library_name(module_of(base), name_of(base))
        for base in parents - {object}
        if not walk.owns_class(base) and module_of(base) not in ("abc", "typing")
    )


def describe_member(walk: Walk, cls: type, spot: Spot, name: str, when: When = When.ALWAYS) -> None:
    """A method, property or constant of a class whose objects do not exist yet."""
    owner, member = inherited(walk, bases_of(cls), name)
    found = bound(walk, owner, name, member, Instance(cls))
    if found is not None:
        _describe_class_value(walk, cls, name, found.value, spot.attribute(name, when=when))


def _describe_class_value(walk: Walk, cls: type, name: str, value: Any, spot: Spot) -> None:
    origins = [] if callable(value) else attribute_origins(walk, cls, name)
    route = Route(walk, None, Usage(Chain("local", ""), spot.role))
    route.follow(name, value, (), origins, spot)


def describe_mentioned_types(walk: Walk, types: TypeText, spot: Spot) -> None:
    """The user's classes and validators that a schema's text names."""
    role = Role.OFFER if types.prose else Role.CALL
    for index, cls in enumerate(filter(walk.owns_class, types.classes)):
        walk.value(cls, spot.child(f"type{index}", role=role))
    for index, function in enumerate(types.functions):
        walk.value(function, spot.child(f"validator{index}", role=Role.CALL))


def describe_default(walk: Walk, cls: type, name: str, field: SchemaField, spot: Spot) -> None:
    """The default of a field, or the function that makes it, at the field's own spot."""
    if field.factory is list or field.factory is dict:  # The same as `= []` or `= {}`.
        _describe_class_value(walk, cls, name, field.factory(), spot.but(role=Role.READ))
    elif field.factory is not MISSING:
        walk.named(name, field.factory, spot.but(role=Role.CALL))
    elif field.default is not MISSING:
        _describe_class_value(walk, cls, name, field.default, spot.but(role=Role.READ))


def _describe_setting(
    walk: Walk, cls: type, fields: dict[str, SchemaField], spot: Spot, name: str, when: When
) -> None:
    """A field of a settings class that the node instantiates, with its environment variable."""
    at = spot.attribute(name, when=when)
    if not describe_setting_variables(walk, cls, name, fields[name], at):
        describe_default(walk, cls, name, fields[name], at.child("default"))
