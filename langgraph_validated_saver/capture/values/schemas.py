"""Describe types and schema classes in words that are the same in every process."""

from __future__ import annotations

import dataclasses
import enum
import sys
import typing
from collections.abc import Mapping
from types import FunctionType, UnionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..peek import MISSING, bases_of, class_attribute, derives, has_base, is_a, members_of, name_of
from .data import label_of, scalar

_MAX_DEPTH, _MAX_CLASSES = 12, 200
_WRAPPERS = ("Required", "NotRequired", "ReadOnly", "Final", "ClassVar")
_FIELD_SETTINGS = ("description", "title", "alias", "examples", "json_schema_extra")
_MODEL_SETTINGS = (
    "coerce_numbers_to_str", "extra", "str_max_length", "str_min_length", "str_strip_whitespace",
    "str_to_lower", "str_to_upper", "strict", "use_enum_values",
)  # fmt: skip


class SchemaField(NamedTuple):
    """A field of a schema class."""

    type: Any
    default: Any = MISSING
    factory: Any = MISSING
    # Pydantic's own record of the field, with its description and constraints.
    info: Any = None

    @property
    def required(self) -> bool:
        """Whether it has no default."""
        return self.default is MISSING and self.factory is MISSING


def enum_members(cls: type) -> dict[str, Any]:
    """An enum's members by name. Any other class has none."""
    members: dict[str, Any] = members_of(cls).get("_member_map_", {})
    return members if derives(cls, enum.Enum) else {}


def members_text(cls: type) -> str:
    """An enum's members with their plain values."""
    return ", ".join(scalar(member) or "" for member in enum_members(cls).values())


def is_pydantic(cls: type) -> bool:
    """Whether it is a pydantic model or dataclass."""
    return type(class_attribute(cls, "__pydantic_fields__")) is dict


def is_typed_dict(cls: type) -> bool:
    """Whether it is a TypedDict, of `typing` or of `typing_extensions`."""
    return derives(cls, dict) and "__required_keys__" in members_of(cls)


def hints_of(owner: Any) -> Mapping[str, Any]:
    """The annotations of a class or a function, evaluated as far as they can be."""
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception:  # A forward reference to a name that only exists for type checkers.
        return _written_hints(owner)


def _written_hints(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # Annotations are evaluated when they are first read.
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return dict(getattr(owner, "__annotations__", {}))


def fields_of(cls: type) -> dict[str, SchemaField] | None:
    """The fields of a pydantic model, dataclass, TypedDict or named tuple. None for any other."""
    if is_pydantic(cls):
        declared = class_attribute(cls, "__pydantic_fields__")
        return {name: _field_of_pydantic(info) for name, info in declared.items()}
    if has_base(cls, "pydantic.v1", "BaseModel"):
        return _fields_of_pydantic_1(cls)
    if type(class_attribute(cls, "__dataclass_fields__")) is dict:
        return _fields_of_dataclass(cls)
    if is_typed_dict(cls):
        return {name: SchemaField(hint) for name, hint in hints_of(cls).items()}
    names = class_attribute(cls, "_fields")
    if derives(cls, tuple) and type(names) is tuple:
        hints, defaults = hints_of(cls), class_attribute(cls, "_field_defaults")
        return {one: SchemaField(hints.get(one, Any), defaults.get(one, MISSING)) for one in names}
    return None


def _field_of_pydantic(info: Any) -> SchemaField:
    if info.default_factory is not None:
        return SchemaField(info.annotation, factory=info.default_factory, info=info)
    if info.is_required():
        return SchemaField(info.annotation, info=info)
    return SchemaField(info.annotation, info.default, info=info)


def _fields_of_dataclass(cls: type) -> dict[str, SchemaField]:
    found, hints = {}, hints_of(cls)
    for name, field in class_attribute(cls, "__dataclass_fields__").items():
        given = field.default, field.default_factory
        default, factory = (MISSING if one is dataclasses.MISSING else one for one in given)
        if typing.get_origin(hints.get(name)) is not typing.ClassVar:
            found[name] = SchemaField(hints.get(name, field.type), default, factory)
    return found


def _fields_of_pydantic_1(cls: type) -> dict[str, SchemaField]:
    """A field's description and constraints go into its type, where `Annotated` would have them."""
    found = {}
    for name, field in class_attribute(cls, "__fields__").items():
        given = field.field_info.__repr_args__()
        notes = [f"{key}={_literal(one)}" for key, one in given if not key.startswith("default")]
        has_default = not field.required and field.default_factory is None
        found[name] = SchemaField(
            typing.Annotated[field.annotation, " ".join(notes)],
            field.default if has_default else MISSING,
            field.default_factory or MISSING,
        )
    return found


def docstring_of(cls: type) -> str:
    """The docstring that the user wrote, and not one that `dataclass` made up."""
    text = members_of(cls).get("__doc__")
    generated = type(text) is not str or text.startswith(f"{name_of(cls)}(")
    return "" if generated else unindented(str(text))


def unindented(text: str) -> str:
    """Python 3.13 strips a docstring's indentation, and a formatter may change it."""
    return "\n".join(line.strip() for line in text.strip().splitlines())


class TypeText:
    """Writes types. `classes` collects the user-visible classes that they mention."""

    def __init__(self, *, prose: bool) -> None:
        # Whether descriptions count, as they do when a model reads them.
        self.prose = prose
        self.classes: list[type] = []
        self.functions: list[Any] = []

    def of(self, hint: Any, depth: int = 0) -> str:
        """The text of any type."""
        if depth > _MAX_DEPTH:
            return "…"
        if type(hint) in (list, tuple):
            return f"[{', '.join(self.of(item, depth + 1) for item in hint)}]"
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is None:
            return self.plain(hint, depth)
        if origin is typing.Annotated:
            notes = filter(None, [self.note(item) for item in arguments[1:]])
            return " ".join([self.of(arguments[0], depth + 1), *notes])
        if origin is typing.Literal:
            return f"Literal[{', '.join(sorted(scalar(item) or '…' for item in arguments))}]"
        inner = [self.of(argument, depth + 1) for argument in arguments]
        if origin in (typing.Union, UnionType):
            return " | ".join(sorted(set(inner), key=lambda text: (text == "None", text)))
        if getattr(origin, "_name", None) in _WRAPPERS:
            return inner[0]
        if not inner:
            return self.of(origin, depth + 1)
        return f"{self.of(origin, depth + 1)}[{', '.join(inner)}]"

    def plain(self, hint: Any, depth: int) -> str:
        """The text of a type that has no arguments."""
        if hint is None or hint is type(None):
            return "None"
        if is_a(hint, type):
            if not any(hint is known for known in self.classes):
                self.classes.append(hint)
            return name_of(hint)
        if type(hint) is str or type(hint) is typing.ForwardRef:
            return str(getattr(hint, "__forward_arg__", hint))
        if name_of(type(hint)) in ("TypeAliasType", "NewType"):
            return self.of(getattr(hint, "__supertype__", None) or hint.__value__, depth + 3)
        if type(hint).__module__.startswith("typing"):
            return str(getattr(hint, "__name__", None) or getattr(hint, "_name", "Any"))
        return "..." if hint is ... else name_of(type(hint))

    def note(self, item: Any) -> str:
        """A constraint or description from `Annotated` or `Field`."""
        if type(item) is str:
            return f"({scalar(item)})" if self.prose else ""
        if name_of(type(item)) == "FieldInfo":
            return self.settings(item)
        if not type(item).__module__.startswith(("annotated_types", "pydantic")):
            return ""
        names = class_attribute(type(item), "__dataclass_fields__")
        notes = []
        for name in vars(item) if names is MISSING else names:
            value = getattr(item, name)
            if type(value) is FunctionType:  # A validator.
                self.functions.append(value)
            elif value is not None and scalar(value):
                notes.append(f"{name}={scalar(value)}")
        return " ".join(notes)

    def settings(self, info: Any) -> str:
        """What pydantic's `Field(…)` was given."""
        notes = sorted(filter(None, map(self.note, info.metadata)))
        for name in _FIELD_SETTINGS if self.prose else ("alias",):
            value = getattr(info, name, None)
            if value is not None:
                notes.append(f"{name}={_literal(value)}")
        return " ".join(notes)

    def field(self, name: str, field: SchemaField) -> str:
        """One line of a schema."""
        notes = self.settings(field.info) if field.info is not None else ""
        return f"{name}: {self.of(field.type)} {notes}".rstrip()


def _literal(value: Any, depth: int = 0) -> str:
    """The text of a setting's value, with the entries of a dict in sorted order."""
    if type(value) is dict and depth < _MAX_DEPTH:
        pairs = (f"{scalar(key)}: {_literal(item, depth + 1)}" for key, item in value.items())
        return "{" + ", ".join(sorted(pairs)) + "}"
    if type(value) in (list, tuple) and depth < _MAX_DEPTH:
        return "[" + ", ".join(_literal(item, depth + 1) for item in value) + "]"
    return scalar(value) or label_of(value)


def config_text(cls: type, *, prose: bool) -> str:
    """The entries of a pydantic model's config that change what it accepts, holds or shows."""
    if not is_pydantic(cls):
        return ""
    config = class_attribute(cls, "model_config")
    names = list(_MODEL_SETTINGS)
    if prose:
        names += ["json_schema_extra", "title"]
    defaults = None, False, "ignore"
    given = {name: config[name] for name in names if config.get(name) not in defaults}
    return f"  model_config = {_literal(given)}" if given else ""


def describe_state_type(hint: Any, is_users: typing.Callable[[type], bool]) -> str:
    """A type, then the fields of the user's classes in it, so that it changes when they do."""
    try:
        return _state_type(hint, is_users)
    except Exception:  # An annotation can be any object at all.
        return "Any"


def _state_type(hint: Any, is_users: typing.Callable[[type], bool]) -> str:
    writer = TypeText(prose=False)
    pieces = [writer.of(hint)]
    for cls in writer.classes:  # Grows as fields mention more classes.
        if len(pieces) <= _MAX_CLASSES and any(map(is_users, bases_of(cls))):
            content = _content_of_class(writer, cls)
            if content:
                pieces.append(f"{name_of(cls)} = {content}")
    return "; ".join(pieces)


def _content_of_class(writer: TypeText, cls: type) -> str:
    """A schema's fields, with "?" after those that may be left out; or an enum's members."""
    fields = fields_of(cls)
    if fields is None:
        return members_text(cls)
    optional = members_of(cls).get("__optional_keys__", ())
    lines = []
    for name, field in fields.items():
        mark = "" if field.required and name not in optional else "?"
        lines.append(writer.field(name + mark, field))
    return "{" + ", ".join(sorted(lines)) + "}"


_required: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


def required_keys(schema: Any) -> frozenset[str]:
    """Fields without a default. Nothing enforces a TypedDict's keys, so those need a mark."""
    if not is_a(schema, type):
        return frozenset()
    if schema not in _required:
        _required[schema] = frozenset(
            name
            for name, field in (fields_of(schema) or {}).items()
            if (_is_marked_required(field.type) if is_typed_dict(schema) else field.required)
        )
    return _required[schema]


def _is_marked_required(hint: Any) -> bool:
    while typing.get_origin(hint) is typing.Annotated:
        hint = typing.get_args(hint)[0]
    return typing.get_origin(hint) is typing.Required
