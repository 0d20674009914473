"""Tell the user's code from library code."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .peek import attributes_of
from .secrets import words

_FRAMEWORK = words(
    """deepagents langchain langgraph langgraph_api langgraph_bigtool langgraph_codeact
    langgraph_runtime langgraph_sdk langgraph_supervisor langgraph_swarm
    langgraph_validated_saver langmem langsmith"""
)
_STANDARD_LIBRARY = os.path.join(os.path.realpath(sysconfig.get_path("stdlib")), "")
_THIS_PACKAGE = __name__.partition(".")[0]


def package_of(module: str) -> str:
    """The top-level package of a module."""
    return module.partition(".")[0]


@lru_cache(maxsize=4096)
def is_framework(module: str) -> bool:
    """Whether the module is LangChain's, LangGraph's or one of their integrations."""
    package = package_of(module)
    return package in _FRAMEWORK or package.startswith("langchain_")


@lru_cache(maxsize=4096)
def can_be_adopted(module: str) -> bool:
    """Whether an installed package becomes the user's by supplying a node, tool or schema."""
    package = package_of(module)
    reserved = package in sys.stdlib_module_names or package in ("", "pydantic", "mock")
    return not reserved and not is_framework(package)


@lru_cache(maxsize=8192)
def _is_library_folder(folder: str) -> bool:
    parts = folder.replace("\\", "/").split("/")
    if "site-packages" in parts or "dist-packages" in parts:
        return True
    return os.path.join(os.path.realpath(folder), "").startswith(_STANDARD_LIBRARY)


@lru_cache(maxsize=4096)
def is_library_file(path: str) -> bool:
    """Whether a file lies in the standard library or among the installed packages."""
    if "/site-packages/" in path or path.startswith(("<frozen ", _STANDARD_LIBRARY)):
        return True
    return _is_library_folder(os.path.dirname(path))


def is_library(module: str, namespace: Mapping[str, Any] | None = None) -> bool:
    """Whether a module lies in the standard library or in site-packages."""
    package = package_of(module)
    if package in (_THIS_PACKAGE, "langgraph", "langchain_core"):
        return True
    if module == "__main__":
        return False
    if namespace is None:
        namespace = attributes_of(sys.modules.get(module) or sys.modules.get(package))
    path = namespace.get("__file__")
    if type(path) is str:
        return is_library_file(path)
    if package in sys.stdlib_module_names:
        return True
    return any(map(is_library_file, search_path(namespace)))


def search_path(namespace: Mapping[str, Any]) -> list[str]:
    """The folders of a package."""
    try:
        return [folder for folder in namespace.get("__path__", ()) if type(folder) is str]
    except (KeyError, TypeError):  # A namespace package whose parent has been unloaded.
        return []


def import_root(namespace: Mapping[str, Any]) -> str:
    """The folder that holds the module's top-level package, or "" if it has no file."""
    path, package = namespace.get("__file__"), namespace.get("__package__")
    if type(path) is not str:
        return ""
    return _climb(path, package.count(".") + 2 if type(package) is str and package else 1)


@lru_cache(maxsize=1024)
def _climb(path: str, levels: int) -> str:
    path = os.path.abspath(path)
    for _ in range(levels):
        path = os.path.dirname(path)
    return path
