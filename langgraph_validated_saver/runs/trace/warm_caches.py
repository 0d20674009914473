"""Files that a cached function read before the audit hook was there to hear it.

A module may fill an `lru_cache` with its prompts as it is imported, and before this package is.
The files are then worked out from the texts in the function's code and from its cached arguments.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any

from ...capture.ownership import is_library_file
from .files import note_read_earlier

_CACHED_FUNCTION = type(cache(int))
_READING_NAMES = frozenset(["open", "read_bytes", "read_text"])
_LISTING_NAMES = frozenset(["glob", "iterdir", "listdir", "rglob", "scandir"])


def note_warm_caches() -> None:
    """Note the files behind each filled cache of the app's."""
    for cached in gc.get_objects():
        if type(cached) is not _CACHED_FUNCTION or not cached.cache_info().currsize:
            continue
        function = cached.__wrapped__
        if isinstance(function, FunctionType) and _reads_files(function):
            for path, was_relative in _files_of(function, _cached_texts(cached)):
                note_read_earlier(path, was_relative, function.__code__)


def _reads_files(function: FunctionType) -> bool:
    code = function.__code__
    return not (is_library_file(code.co_filename) or _READING_NAMES.isdisjoint(code.co_names))


def _cached_texts(cached: Any) -> Iterator[str]:
    """The texts among the arguments that a cache has entries for. Only the collector shows them."""
    for held in gc.get_referents(cached):
        if type(held) is dict and held is not vars(cached):
            for key in held:
                yield from _texts(key if isinstance(key, tuple) else [key])


def _texts(values: Any) -> list[str]:
    return [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]


def _files_of(function: FunctionType, arguments: Iterator[str]) -> Iterator[tuple[str, bool]]:
    """The files that those texts name, whole or by their stem, in the folders that they name."""
    code = function.__code__
    named = [function.__globals__.get(name) for name in code.co_names]
    texts = {*_texts(code.co_consts), *_texts(named), *arguments}
    words = {os.path.basename(text) for text in texts}
    takes_all = not _LISTING_NAMES.isdisjoint(code.co_names)
    home = os.path.dirname(code.co_filename)
    for base in (home, os.path.dirname(home), ""):
        places = {os.path.join(base, text) for text in texts}
        folders = places | set(map(os.path.dirname, places))
        for folder in filter(os.path.isdir, {folder or "." for folder in folders}):
            for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
                is_named = name in words or name.partition(".")[0] in words - {""}
                if is_named or (takes_all and folder in places):
                    yield os.path.abspath(os.path.join(folder, name)), not os.path.isabs(folder)
