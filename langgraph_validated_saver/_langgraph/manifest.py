"""Checks that the installed LangGraph has each private name in `manifest.toml`.

Without this, a rename would often go unnoticed: a method that we override is no longer called,
or an attribute that we set is no longer read, and runs go on unchecked.

The names are looked up in the modules' compiled code and not in live objects. That finds local
variables and instance attributes too, and is not misled by a tracer that has wrapped a method.
"""

from __future__ import annotations

import inspect
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from importlib.util import find_spec
from types import CodeType
from typing import Any

from ..errors import UnsupportedVersionError

# The latest release that the tests have passed on.
NEWEST_TESTED = "1.3.6"

ReadCode = Callable[[str], CodeType | None]


@dataclass(frozen=True)
class Use:
    """One entry of the manifest: what we rely on in a module, a class or a function.

    Attributes:
        module: The module's name.
        scope: The qualified name of a class or a function in it, or "" for the module itself.
        names: The module's globals, the class's attributes, or the function's local variables.
        texts: Parts of string literals there, such as the prefix of a channel's name.
        package: The distribution that `since` and `before` are versions of.
        since: The first release that has these, if not every supported one does.
        before: The first release that no longer has them, or in which we do without.
    """

    module: str
    scope: str = ""
    names: Sequence[str] = ()
    texts: Sequence[str] = ()
    package: str = "langgraph"
    since: str = "0"
    before: str | None = None

    def applies(self) -> bool:
        """Whether the installed release is one that must have these names."""
        installed = _release(metadata.version(self.package))
        if self.before is not None and installed >= _release(self.before):
            return False
        return installed >= _release(self.since)

    def missing_from(self, module: CodeType | None) -> list[str]:
        """What the module's code lacks, each by its full name."""
        place = f"{self.module}.{self.scope}".removesuffix(".")
        code = module
        if module is not None and self.scope:
            code = _definition(module, self.scope)
        if code is None:
            return [place]
        present = _names_in(code)
        missing = [f"{place}.{name}" for name in self.names if name not in present]
        for text in self.texts:
            if not any(text in literal for literal in _literals(code)):
                missing.append(f'"{text}" in {place}')
        return missing


def uses() -> list[Use]:
    """The entries of the manifest."""
    text = resources.files(__package__).joinpath("manifest.toml").read_text("utf-8")
    return [Use(**entry) for entry in tomllib.loads(text)["use"]]


def installed_code(module: str) -> CodeType | None:
    """The compiled code of an installed module, or None if there is no such module."""
    try:
        spec: Any = find_spec(module)
    except ModuleNotFoundError:  # Its package is gone too.
        return None
    if spec is None:
        return None
    code: CodeType = spec.loader.get_code(module)
    return code


def check(read_code: ReadCode = installed_code, entries: Sequence[Use] | None = None) -> None:
    """Raise `UnsupportedVersionError` if a name that we use is gone."""
    read_code = cache(read_code)
    missing = []
    packages = {"langgraph"}
    for use in entries or uses():
        lacks = use.missing_from(read_code(use.module))
        if lacks and use.applies():
            missing += lacks
            packages.add(use.package)
    if missing:
        installed = " with ".join(f"{name} {metadata.version(name)}" for name in sorted(packages))
        raise UnsupportedVersionError(
            f"{installed} is not supported, since it lacks {', '.join(dict.fromkeys(missing))}. "
            "Runs could go on unchecked. Upgrade langgraph-validated-saver, or install "
            f"langgraph=={NEWEST_TESTED}, which it was tested with."
        )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of each class and function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _definition(module: CodeType, qualified_name: str) -> CodeType | None:
    """The last definition of that name, since overloads come before the real one."""
    found = None
    for code in _nested(module):
        if code.co_qualname == qualified_name:
            found = code
    return found


def _literals(code: CodeType) -> Iterator[str]:
    for inner in _nested(code):
        for constant in inner.co_consts:
            items = constant if isinstance(constant, tuple | frozenset) else (constant,)
            yield from (item for item in items if isinstance(item, str))


def _names_in(code: CodeType) -> set[str]:
    """A module's globals, a function's variables, or what a class defines and its methods use."""
    if code.co_name == "<module>":
        return set(code.co_names)
    if code.co_flags & inspect.CO_NEWLOCALS:
        return {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    names = set(_literals(code))  # Slots, and the fields of a dataclass.
    for inner in _nested(code):
        names.update(inner.co_names)
    return names
