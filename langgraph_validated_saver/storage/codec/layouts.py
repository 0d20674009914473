"""How the objects of a dataclass or a pydantic model are taken apart, worked out once per class."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, RootModel

from .wire import is_users

_dataclass_layouts: WeakKeyDictionary[type, DataclassLayout] = WeakKeyDictionary()


@dataclass(frozen=True)
class DataclassLayout:
    """Which of a dataclass's fields go through its constructor."""

    arguments: tuple[str, ...]
    # The fields with `init=False`.
    others: tuple[str, ...] = ()
    # False if the constructor wants something else, such as an `InitVar`.
    takes_fields: bool = True
    # Whether calling the class with its fields might not give the same object.
    needs_hints: bool = False


def dataclass_layout(cls: type) -> DataclassLayout:
    """The layout of a dataclass."""
    layout = _dataclass_layouts.get(cls)
    if layout is None:
        layout = _dataclass_layouts[cls] = _lay_out_dataclass(cls)
    return layout


def _lay_out_dataclass(cls: Any) -> DataclassLayout:
    fields = dataclasses.fields(cls)
    if not is_users(cls.__module__):  # LangGraph's own are made for its serializer.
        return DataclassLayout(tuple(field.name for field in fields))
    arguments = tuple(field.name for field in fields if field.init)
    others = tuple(field.name for field in fields if not field.init)
    try:
        inspect.signature(cls).bind(**dict.fromkeys(arguments))
    except (TypeError, ValueError):
        return DataclassLayout(arguments, others, takes_fields=False, needs_hints=True)
    code = getattr(cls.__init__, "__code__", None)
    runs_own_code = hasattr(cls, "__post_init__") or code is None or code.co_filename != "<string>"
    return DataclassLayout(arguments, others, needs_hints=bool(others) or runs_own_code)


@dataclass(frozen=True)
class ModelLayout:
    """How a pydantic model is stored."""

    # The class that the payload names. For `Box[int]` it is `Box`, which a module can hold.
    stored_as: type[BaseModel]
    # Whether its author chose what it dumps, with a serializer or an excluded field.
    has_own_form: bool
    # Whether calling the class with its fields might not give the same object.
    needs_hints: bool
    # For each field whose annotation names one model class and no other, that class.
    nested: Mapping[str, type[BaseModel]]


def model_layout(cls: type[BaseModel]) -> ModelLayout:
    """The layout of a pydantic model."""
    # It refers to the class, so a weak mapping would never let go of either.
    layout: ModelLayout | None = vars(cls).get("__validated_saver_layout__")
    if layout is None:
        layout = _lay_out_model(cls)
        type.__setattr__(cls, "__validated_saver_layout__", layout)
    return layout


def stored_fields(model: BaseModel) -> dict[str, Any]:
    """A model's fields as they are. `model_dump` would turn every object in them into a dict."""
    cls = type(model)
    held = vars(model)
    fields = {name: held[name] for name in cls.__pydantic_fields__ if name in held}
    for name, nested in model_layout(cls).nested.items():
        if name in fields:
            fields[name] = _as_dicts(fields[name], nested)
    if model.__pydantic_extra__:
        fields.update(model.__pydantic_extra__)
    return fields


def _as_dicts(value: Any, cls: type[BaseModel]) -> Any:
    """Store objects of the class that their field declares as dicts, as the serializer does.

    Validation rebuilds them, also after that class is renamed. A subclass's objects stay objects.
    """
    if type(value) is cls:
        layout = model_layout(cls)
        if layout.has_own_form or layout.needs_hints:
            return value
        return stored_fields(value)
    if type(value) in (list, tuple):
        return [_as_dicts(item, cls) for item in value]
    if type(value) is dict:
        return {key: _as_dicts(item, cls) for key, item in value.items()}
    return value


def _lay_out_model(cls: type[BaseModel]) -> ModelLayout:
    origin = cls.__pydantic_generic_metadata__["origin"]
    nested = {}
    for name, field in cls.__pydantic_fields__.items():
        kinds = set(_leaf_types(field.annotation)) - {type(None), str, int}
        if len(kinds) == 1 and origin is None:
            (kind,) = kinds
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                nested[name] = kind
    needs_hints = is_users(cls.__module__) and not _is_rebuilt_by_call(cls)
    return ModelLayout(origin or cls, _has_own_form(cls), needs_hints, nested)


def _leaf_types(annotation: Any) -> Iterator[Any]:
    """The types that an annotation is made of: `list[A] | None` gives `A` and `NoneType`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _leaf_types(arguments[0])
    elif origin is typing.Literal:
        yield str
    elif arguments:
        for argument in arguments:
            if argument is not Ellipsis:
                yield from _leaf_types(argument)
    elif isinstance(annotation, type):
        yield annotation
    else:
        yield object


def _has_own_form(cls: type[BaseModel]) -> bool:
    decorators = cls.__pydantic_decorators__
    if decorators.field_serializers or decorators.model_serializers:
        return True
    if cls.model_dump is not BaseModel.model_dump:
        return True
    for field in cls.__pydantic_fields__.values():
        if field.exclude or getattr(field, "exclude_if", None):
            return True
        if any(type(item).__name__.endswith("Serializer") for item in field.metadata):
            return True
    return False


def _is_rebuilt_by_call(cls: type[BaseModel]) -> bool:
    """Whether `cls(**fields)` is sure to give back the object that had those fields."""
    if issubclass(cls, RootModel) or cls.__pydantic_post_init__ or cls.__pydantic_custom_init__:
        return False
    if any(field.validation_alias for field in cls.__pydantic_fields__.values()):
        return False
    return not _calls_validator(cls.__pydantic_core_schema__)


def _calls_validator(schema: Any) -> bool:
    """Whether a core schema runs a function, however it was attached to the model."""
    if isinstance(schema, dict):
        if str(schema.get("type")).startswith("function-"):
            return True
        return any(_calls_validator(part) for key, part in schema.items() if key != "default")
    return isinstance(schema, (list, tuple)) and any(map(_calls_validator, schema))
