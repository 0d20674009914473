"""The user's classes that stored objects name: finding one, and telling when it has changed.

A class's shape is a digest of what decides whether its stored objects can be rebuilt. It only
tells when stored objects are worth trying again, so a needless difference costs a little time and
never a refusal.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import importlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from pydantic.fields import FieldInfo

from .wire import is_users

MISSING = "missing"

_MAX_DEPTH = 24
_SCALARS = (str, bytes, int, float, bool, type(None))
_BUILDERS = ("__new__", "__init__", "__post_init__", "model_post_init", "_missing_")
_VALIDATORS = ("validators", "field_validators", "root_validators", "model_validators")
_shapes: WeakKeyDictionary[type, str] = WeakKeyDictionary()
# By module and qualname, the first base of each class that its module does not lead to.
_bases: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()


def find_class(module: str, qualname: str, *, may_import: bool) -> Any:
    """The class of this name, or None.

    A class that a function defines has no path from its module, so it is looked for among the
    live classes. If the function has run more than once, its newest class is taken.
    """
    found: Any = importlib.import_module(module) if may_import else sys.modules.get(module)
    if found is None:
        return None
    for name in qualname.split("."):
        found = getattr(found, name, None)
    if found is not None:
        return found
    base = _bases.get((module, qualname))
    if base is not None:
        found = _newest(type.__subclasses__(base), module, qualname)
    if found is None and ("<locals>" in qualname or base is not None):
        found = _newest(list(_all_classes()), module, qualname)
        if found is not None:
            remember_class(found)
    return found


def remember_class(cls: type) -> None:
    """Note where to look for a class that its module does not lead to."""
    _bases[cls.__module__, cls.__qualname__] = cls.__bases__[0]


def _newest(classes: list[type], module: str, qualname: str) -> type | None:
    """Python lists a class's subclasses in the order in which they were defined."""
    for cls in reversed(classes):
        if cls.__qualname__ == qualname and cls.__module__ == module:
            return cls
    return None


def _all_classes() -> Iterator[type]:
    seen: set[int] = set()
    unvisited: list[type] = [object]
    while unvisited:
        subclasses: list[type] = type.__subclasses__(unvisited.pop())
        for cls in subclasses:
            if id(cls) not in seen:
                seen.add(id(cls))
                unvisited.append(cls)
                yield cls


def class_shape(name: str) -> str:
    """The shape of "module:qualname", or `MISSING` if this process has not loaded such a class.

    The name comes from the database, and only the serializer's allowlist may let that cause an
    import. `Codec.misfits` does import, so a class that is merely not loaded yet is not refused.
    """
    module, _, qualname = name.partition(":")
    cls = find_class(module, qualname, may_import=False)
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
        """Any part of a class's definition: an annotation, a default, a function or a constant."""
        if type(item) in _SCALARS:
            return repr(item)
        if depth > _MAX_DEPTH:
            return "..."
        depth += 1
        origin = typing.get_origin(item)
        if origin in (typing.Union, types.UnionType):
            return "union" + self.describe(typing.get_args(item), depth)
        if origin:
            return getattr(origin, "__name__", "") + self.describe(typing.get_args(item), depth)
        if isinstance(item, enum.Enum):
            return f"{item.name}={self.describe(item.value, depth)}"
        if isinstance(item, type):
            if is_users(item.__module__):
                return self.describe_class(item, depth)
            return item.__name__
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
        """A class's fields, the user's code that builds its objects, and its validators."""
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
        """A function's source, with the globals and the closure variables that it reads."""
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
    """The global names that this code and the functions inside it use."""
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
    """The fields of an enum, a model, a dataclass, a named tuple or an annotated class."""
    if issubclass(cls, enum.Enum):
        return list(cls.__members__.values())
    fields = getattr(cls, "__pydantic_fields__", None)
    if fields:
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
    fields = vars(cls).get("__fields__")
    if fields:  # pydantic 1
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
