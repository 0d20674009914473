"""A digest of what decides whether a class's stored objects can be rebuilt.

It only tells when stored objects are worth trying again, so a needless difference costs a little
time and never a refusal.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from pydantic.fields import FieldInfo

from .wire import is_users

MISSING = "missing"

_MAX_DEPTH = 24
_SCALARS = (str, bytes, int, float, bool, type(None))
_BUILDERS = ("__new__", "__init__", "__post_init__", "model_post_init", "_missing_")
_VALIDATORS = ("validators", "field_validators", "root_validators", "model_validators")
_shapes: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def class_shape(name: str) -> str:
    """The shape of "module:name", or `MISSING` if this process has not loaded such a class.

    The name comes from the database, and only the serializer's allowlist may let that cause an
    import. `Codec.misfits` does import, so a class that is merely not loaded yet is not refused.
    """
    module, _, attribute = name.partition(":")
    cls = getattr(sys.modules.get(module), attribute, None)
    if not isinstance(cls, type):
        return MISSING
    shape = _shapes.get(cls)
    if shape is None:
        text = _Describer().describe_class(cls, 0)
        shape = _shapes[cls] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return shape


class _Describer:
    """Writes types, constraints and code as text that holds no address and no hash order."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}

    def describe(self, item: Any, depth: int) -> str:
        if type(item) in _SCALARS:
            return repr(item)
        if depth > _MAX_DEPTH:
            return "..."
        depth += 1
        if origin := typing.get_origin(item):
            union = origin in (typing.Union, types.UnionType)
            head = "union" if union else getattr(origin, "__name__", "")
            return head + self.describe(typing.get_args(item), depth)
        if isinstance(item, enum.Enum):
            return f"{item.name}={self.describe(item.value, depth)}"
        if isinstance(item, type):
            own = is_users(item.__module__)
            return self.describe_class(item, depth) if own else item.__name__
        if isinstance(item, (classmethod, staticmethod, types.MethodType)):
            return self.describe(item.__func__, depth)
        if isinstance(item, types.FunctionType):
            return self._describe_function(item, depth)
        if isinstance(item, dict):
            return self.describe(list(item.items()), depth)
        if isinstance(item, (list, tuple)):
            return f"[{','.join(self.describe(part, depth) for part in item)}]"
        if isinstance(item, (set, frozenset)):
            return f"{{{','.join(sorted(self.describe(part, depth) for part in item))}}}"
        return self.describe(_settings(item), depth)

    def describe_class(self, cls: type, depth: int) -> str:
        if not self._first_sight(cls):
            return cls.__name__
        code = [
            vars(base)[name]
            for base in cls.__mro__
            if is_users(base.__module__)
            for name in _BUILDERS
            if name in vars(base) and not _is_generated(vars(base)[name])
        ]
        return self.describe([_fields(cls), code, list(_validators(cls))], depth)

    def _describe_function(self, function: types.FunctionType, depth: int) -> str:
        if not is_users(function.__module__ or "") or not self._first_sight(function):
            return function.__name__
        code = function.__code__
        try:
            body: Any = inspect.getsource(function).split()
        except (OSError, SyntaxError):
            body = [code.co_code, code.co_consts, code.co_names]
        reached = [function.__globals__.get(name) for name in sorted(set(_names(code)))]
        for cell in function.__closure__ or ():
            try:
                reached.append(cell.cell_contents)
            except ValueError:  # The variable is not assigned yet.
                continue
        return self.describe([body, [value for value in reached if value is not None]], depth)

    def _first_sight(self, item: object) -> bool:
        first = id(item) not in self._seen
        self._seen[id(item)] = item
        return first


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_generated(method: Any) -> bool:
    """What `dataclass`, `NamedTuple` and `Enum` write differs between Python versions."""
    function = getattr(method, "__func__", method)
    if not isinstance(function, types.FunctionType):
        return True
    return function.__code__.co_filename == "<string>" or not is_users(function.__module__ or "")


def _fields(cls: Any) -> Any:
    if issubclass(cls, enum.Enum):
        return list(cls.__members__.values())
    if fields := getattr(cls, "__pydantic_fields__", None):
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        return [fields, sorted(config.items())]
    if dataclasses.is_dataclass(cls):
        missing = dataclasses.MISSING
        return [
            (f.name, f.type, f.init, f.default is missing and f.default_factory is missing)
            for f in dataclasses.fields(cls)
        ]
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return [cls._fields, list(cls._field_defaults)]
    if fields := vars(cls).get("__fields__"):  # pydantic 1
        return [
            (
                name,
                f.outer_type_,
                f.required,
                f.alias,
                [v.func for v in f.class_validators.values()],
            )
            for name, f in fields.items()
        ]
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except Exception:  # Resolving annotations evaluates the user's text.
        hints = inspect.get_annotations(cls)
    return [hints, getattr(cls, "__required_keys__", None)]


def _validators(cls: type) -> Iterator[Any]:
    decorators = getattr(cls, "__pydantic_decorators__", None)
    for kind in _VALIDATORS:
        for decorator in getattr(decorators, kind, {}).values():
            yield decorator.func, decorator.info


def _settings(item: Any) -> Any:
    """The plain data inside a field, a constraint or a pattern; for the rest, its type's name."""
    if isinstance(item, FieldInfo):
        return item.annotation, item.is_required(), item.validation_alias, item.metadata
    if isinstance(item, re.Pattern):
        return item.pattern, int(item.flags)
    if isinstance(item, types.CodeType):
        return item.co_code, item.co_consts, item.co_names
    if isinstance(item, typing.ForwardRef):
        return item.__forward_arg__
    kind = type(item)
    if kind.__name__ == "TypeAliasType":
        return item.__value__
    if kind.__module__ in ("datetime", "decimal"):
        return str(item)
    if kind.__module__.partition(".")[0] in ("annotated_types", "pydantic"):
        if dataclasses.is_dataclass(item):
            return kind.__name__, [getattr(item, f.name) for f in dataclasses.fields(item)]
        return kind.__name__, getattr(item, "__dict__", None)
    return kind.__name__
