"""The files that a task reads and writes, and which of them are its prompts and settings.

A prompt or settings file counts as the node's code does. Any other file is data: the trace notes
its path, and never its text.
"""

from __future__ import annotations

import dis
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from ...capture import Capture, NodeCapture, is_secret_name
from ...capture.ownership import is_library_file
from ...compare import mentions
from ...validation import file_names
from ...validation.file_names import FileContent
from .callers import is_called_by, is_users, task_frames
from .digests import canonical

# The most files of one task that its trace lists. Any number can count.
MAX_FILES = 1_000
_TEMPLATE = re.compile(r"\.(j2|jinja2?|prompty?|tmpl|tpl|mustache|hbs|liquid)$", re.IGNORECASE)
_TEXT = re.compile(r"\.(txt|md|mdx|rst|ya?ml|json|toml|ini|cfg|conf|xml|html|sql|csv|tsv)$", re.I)
_SETTINGS = re.compile(r"\.(ya?ml|toml|ini|cfg|conf)$", re.IGNORECASE)
_PROMPT_WORD = re.compile(r"prompt|template|skill|instruction|persona|^agents\.md$", re.IGNORECASE)
# Code, databases, logs and keys. Code is captured, and keys are rotated.
_NEVER = re.compile(
    r"\.(py[cdi]?|so|dll|db|sqlite3?|duckdb|log|lock|pid|pem|crt|key|p12|pfx)$|-(wal|shm|journal)$"
    r"|[/\\]\.env(\.[\w.]+)?$|[/\\](\.git|\.?secrets|\.cache|__pycache__)[/\\]"
)
# The values of these variables are folders that say nothing about the app.
_GENERAL_VARIABLES = frozenset(["HOME", "OLDPWD", "PWD", "PYTHONPATH", "TEMP", "TMP", "TMPDIR"])
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR")


class Reader(NamedTuple):
    """A function of the app that was running when a file was read, and may have kept its text."""

    filename: str
    name: str
    # The names that its code uses, which tell it from another function of the same name.
    uses: frozenset[str]

    @classmethod
    def of(cls, code: CodeType) -> Reader:
        """The function that has this code. A private name is spelt otherwise in the source."""
        uses = frozenset(name for name in code.co_names if "__" not in name and "." not in name)
        return cls(code.co_filename, code.co_name, uses)


@dataclass(frozen=True)
class Read:
    """One file as it was read.

    Attributes:
        content: Its version.
        was_relative: Whether it was opened by a relative path.
        tool_arguments: The canonical arguments of the tool that read it, if one did.
        readers: The functions that may keep it for later tasks.
        is_template: Whether a template engine read it.
    """

    content: FileContent
    was_relative: bool = False
    tool_arguments: bytes = b""
    readers: frozenset[Reader] = frozenset()
    is_template: bool = False


_UNOPENED = FileContent(b"", None)
_lock = threading.Lock()
# The files that tasks of this process have written.
_written: LRUCache[str, None] = LRUCache(100_000)
# What each function has read in this process. A later task may get it from that function's cache.
_read_by: LRUCache[Reader, dict[str, Read]] = LRUCache(1_000)
# Whether the process has since rewritten each file that it read outside any task.
_was_rewritten: LRUCache[str, bool] = LRUCache(100_000)
_templates: WeakKeyDictionary[Any, FileContent] = WeakKeyDictionary()
_reading = threading.local()


class FileLog:
    """The files of one task, by their absolute paths."""

    def __init__(self) -> None:
        # A file that cannot count, and a folder, have None.
        self.read: dict[str, Read | None] = {}
        # Those past `MAX_FILES` that may count. Each is opened only once it is known to.
        self.unlisted: dict[str, Read] = {}
        # The folders that were listed, and the files that were looked for in vain.
        self.listed: dict[str, Read] = {}
        self.missing: dict[str, Read | None] = {}
        self.written: dict[str, None] = {}
        self.created: set[str] = set()
        # Those that were opened with "x", so that a repeat would fail or use another name.
        self.created_once: set[str] = set()
        self.is_complete = True

    def note_read(self, path: str, tool_arguments: bytes, was_relative: bool) -> None:
        """Note a file that is about to be opened for reading."""
        if path in self.read:
            return
        if self._has_room(self.read):
            self.read[path] = None
        if not _may_count(path):
            return
        if path in self.read:
            self.read[path] = Read(file_names.read(path), was_relative, tool_arguments, _readers())
        else:
            self.unlisted[path] = Read(_UNOPENED, was_relative, tool_arguments, _readers())

    def note_template(self, path: str, template: Any) -> None:
        """Note a template, in the version that the engine loaded."""
        if template not in _templates:
            _templates[template] = file_names.read(path)
        if not is_library_file(path):
            was_relative = not os.path.isabs(template.filename)
            self.read[path] = Read(_templates[template], was_relative, is_template=True)

    def note_listed(self, path: str, was_relative: bool) -> None:
        """Note a folder whose entries were listed."""
        if self._has_room(self.read):
            self.read.setdefault(path)
        if len(self.listed) < MAX_FILES:
            self.listed[path] = Read(_UNOPENED, was_relative, readers=_readers())

    def note_missing(self, path: str, was_relative: bool) -> None:
        """Note a file that was looked for and is not there. The next release may bring it."""
        if len(self.missing) >= MAX_FILES:
            return
        self.missing[path] = None
        if (_is_prompt(path) or _SETTINGS.search(path)) and _may_count(path):
            self.missing[path] = Read(file_names.ABSENT, was_relative, readers=_readers())

    def note_written(self, path: str, is_new: bool) -> None:
        """Note a file that is about to be written. From here on it is data."""
        if is_new:
            self.created.add(path)
        if self._has_room(self.written):
            self.written[path] = None
        with _lock:
            _written[path] = None

    def has_made(self, path: str) -> bool:
        """Whether the task itself made this file, or a folder around it."""
        return any(folder in self.created for folder in (path, *_folders_around(path)))

    def _has_room(self, entries: dict[str, Any]) -> bool:
        has_room = len(entries) < MAX_FILES
        self.is_complete &= has_room
        return has_room


def note_read_outside_tasks(path: str) -> None:
    """Note a file that start-up code may be reading into a cache."""
    if not _is_text(path) or getattr(_reading, "is_on", False) or is_library_file(path):
        return
    _reading.is_on = True
    try:
        readers = _readers() if _may_count(path) else frozenset()
        # The saver reads prompt files too, when one of the app's functions asks for a check.
        if readers and not is_called_by(file_names.__name__):
            _remember(path, Read(file_names.read(path), readers=readers))
            with _lock:
                _was_rewritten.setdefault(path, False)
    finally:
        _reading.is_on = False


def note_written_outside_tasks(path: str) -> None:
    """Note a write by other code of the app. What that reads and rewrites is data, not a cache."""
    if path in _was_rewritten and not _is_prompt(path):
        with _lock:
            _was_rewritten[path] = True


def note_read_earlier(path: str, was_relative: bool, reader: CodeType) -> None:
    """Note a file that a function is taken to have read into its cache, unheard."""
    if _is_text(path) and _may_count(path):
        readers = frozenset([Reader.of(reader)])
        _remember(path, Read(file_names.read(path), was_relative, readers=readers))


def _is_text(path: str) -> bool:
    return bool(_TEXT.search(path) or _TEMPLATE.search(path))


def _may_count(path: str) -> bool:
    """False for a file that is data or a secret whoever reads it, so that it is never opened."""
    stem = os.path.splitext(os.path.basename(path))[0]
    if path in _written or _NEVER.search(path):
        return False
    return _is_prompt(path) or not is_secret_name(stem)


def _is_prompt(path: str) -> bool:
    """Whether the name, or that of a folder just around it, says that the file is a prompt."""
    if _TEMPLATE.search(path):
        return True
    last_parts = path.split(os.sep)[-3:]
    return _is_text(path) and any(_PROMPT_WORD.search(part) for part in last_parts)


def _lists_prompts(path: str) -> bool:
    """Whether a path stands for the entries of a folder whose name says that it has prompts."""
    folder = os.path.basename(os.path.dirname(path))
    return bool(_PROMPT_WORD.search(folder)) and file_names.is_listing(path)


def _folders_around(path: str) -> Iterator[str]:
    """From the innermost out, without the root."""
    folder = os.path.dirname(path)
    while folder != os.path.dirname(folder):
        yield folder
        folder = os.path.dirname(folder)


def _readers() -> frozenset[Reader]:
    """The running functions that may keep what is being read, as `lru_cache` does."""
    return frozenset(
        Reader.of(frame.f_code) for frame in task_frames() if is_users(frame) and _may_keep(frame)
    )


def _may_keep(frame: FrameType) -> bool:
    """Whether a function is decorated, or stores something that outlasts its call."""
    code = frame.f_code
    if code.co_name.startswith("<"):
        return False
    if _stores(code) or "<locals>" in code.co_qualname:
        return True
    outermost, *inner = code.co_qualname.split(".")
    function = frame.f_globals.get(outermost)
    for name in inner:
        function = getattr(function, "__dict__", {}).get(name)
    return getattr(function, "__code__", None) is not code


@lru_cache(maxsize=1_024)
def _stores(code: CodeType) -> bool:
    if "setdefault" in code.co_names:
        return True
    for instruction in dis.get_instructions(code):
        # A local that a comprehension reads is stored in a cell too, but ends with the call.
        is_nonlocal = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if is_nonlocal or instruction.opname in _STORES:
            return True
    return False


def _remember(path: str, read: Read) -> None:
    with _lock:
        for reader in read.readers:
            known = _read_by.setdefault(reader, {})
            if path in known or len(known) < MAX_FILES:
                known[path] = read


class PromptFiles:
    """Picks, from the files that one task used, those that count for its node.

    Args:
        node: The node's capture.
        folders: The app's code folders.
        task_input: What the task was given.
        settings: Gives the run's context and `configurable`.
    """

    def __init__(
        self,
        node: NodeCapture,
        folders: Sequence[str],
        task_input: Any,
        settings: Callable[[], Any],
    ) -> None:
        self._node = node
        self._folders = folders
        self._task_input = task_input
        self._get_settings = settings

    @staticmethod
    def may_have_any(log: FileLog) -> bool:
        """False in the usual case, in which there is nothing to look at."""
        return bool(log.read or log.missing or _read_by)

    def of(self, log: FileLog, is_waiting: bool) -> dict[str, FileContent]:
        """The files that count, by the names under which they are recorded.

        A waiting task reads its files again before it takes an answer, and must then ask the same
        question. So only those of its files count that are surely part of the release.
        """
        opened = {
            path: replace(read, content=file_names.read(path))
            for path, read in log.unlisted.items()
            if self._counts(path, read)
        }
        own = {path: read for path, read in (log.missing | opened | log.read).items() if read}
        own = {path: read for path, read in own.items() if path not in _written}
        own = {path: read for path, read in own.items() if self._counts(path, read)}
        own |= self._listings(log, own)
        for path, read in own.items():
            _remember(path, read)
        found = {}
        for path, read in {**self._from_caches(log), **own}.items():
            is_prompt = _is_prompt(path) or _lists_prompts(path)
            if is_waiting and not (self._is_in_code(path) or is_prompt):
                continue
            name = file_names.name_of(
                path, self._folders, read.was_relative, _is_in_environment(path)
            )
            may_show = read.is_template or is_prompt or self._code_names(path)
            found[name] = read.content if may_show else read.content._replace(text=None)
        return found

    def _listings(self, log: FileLog, counted: Collection[str]) -> dict[str, Read]:
        """The entries of each listed folder from which the task took files that count."""
        if not log.listed:
            return {}
        patterns = set()
        for path in counted:
            own_folder, *outer = [*_folders_around(path)] or [""]
            patterns.add((own_folder, f"*{os.path.splitext(path)[1]}"))
            patterns.update((folder, "*") for folder in outer)
        # A folder of prompts may be empty so far.
        fruitful = {folder for folder, _ in patterns}
        for folder in log.listed.keys() - fruitful:
            if _lists_prompts(os.path.join(folder, "*")) and self._mentions(
                os.path.basename(folder)
            ):
                patterns.add((folder, "*"))
        with _lock:
            of_data = {os.path.dirname(path) for path in _written}
        found = {}
        for folder, pattern in patterns:
            if folder in log.listed and folder not in of_data:
                path = os.path.join(folder, pattern)
                found[path] = replace(log.listed[folder], content=file_names.read(path))
        return found

    def _counts(self, path: str, read: Read) -> bool:
        """Whether a file is part of the release, and not data. docs/traces.md has the table."""
        if read.content == file_names.TOO_LARGE:
            return False
        if read.is_template or file_names.is_listing(path):
            return True
        if read.content == file_names.ABSENT:  # It may be there in the next release.
            return self._code_names(path) and not os.path.lexists(path) and _is_text(path)
        if _is_prompt(path):
            return True
        name = os.path.basename(path)
        if self._code_names(path) or self._is_bare_setting(path, read):
            return True
        if not _is_text(path) or self._is_given(name, read):
            return False
        if self._is_in_code(path):
            return True
        return self._names_folder(path) and not self._is_given(os.path.splitext(name)[0], read)

    def _from_caches(self, log: FileLog) -> dict[str, Read]:
        """What the functions that this node reaches have read for earlier tasks."""
        with _lock:
            everything = [
                (reader, {path: known[path] for path in known if not _was_rewritten.get(path)})
                for reader, known in _read_by.items()
            ]
        ran = {reader for read in log.read.values() if read for reader in read.readers}
        found = {}
        for reader, known in everything:
            if not self._reaches(reader):
                continue
            # One cached `load(name)` may serve many nodes, and each asks for its own file.
            paths = [path for path in known if self._asks_for(path)]
            if not paths and reader not in ran:
                paths = list(known)
            for path in paths:
                if path not in log.read and path not in _written:
                    found[path] = known[path]
        return {path: read for path, read in found.items() if self._counts(path, read)}

    def _reaches(self, reader: Reader) -> bool:
        if not self._is_in_code(reader.filename):
            return False
        return _holds(self._node.body, reader) or _holds(self._node.routes, reader)

    def _asks_for(self, path: str) -> bool:
        """Whether the node, its input or its settings name the file, as `load("greeting")` does."""
        stem = os.path.basename(path).partition(".")[0]
        if self._code_names(path) or canonical(stem).data in self._input + self._settings:
            return True
        return self._mentions(f"'{stem}'") or self._mentions(f'"{stem}"')

    def _is_in_code(self, path: str) -> bool:
        return any(file_names.is_inside(path, folder) for folder in self._folders)

    def _is_given(self, name: str, read: Read) -> bool:
        """Whether the state or a model chose the file, as with a customer's document."""
        given = canonical(name).data[-len(name.encode(errors="replace")) :]
        return given in self._input or given in read.tool_arguments

    def _code_names(self, path: str) -> bool:
        """Whether the node's code, its settings or the environment name this very file."""
        name = os.path.basename(path)
        if ("." in name and self._mentions(name)) or path in self._node.paths:
            return True
        return path in os.environ.values() or os.fsencode(path) in self._settings

    def _is_bare_setting(self, path: str, read: Read) -> bool:
        """Whether a text in the code ends with this file's name, which has no extension.

        Such a file may be a key, so it counts by its digest and is not shown.
        """
        if not (read.was_relative or self._is_in_code(path)):
            return False
        name = os.path.basename(path)
        return self._mentions(f"{name}'") or self._mentions(f'{name}"')

    def _names_folder(self, path: str) -> bool:
        """The same for a folder around it, such as a mounted folder of prompts."""
        if _is_in_environment(path):
            return True
        for folder in _folders_around(path):
            if folder in self._node.paths or canonical(folder).data in self._settings:
                return True
        name = os.path.basename(os.path.dirname(path))
        return bool(name) and self._mentions(name)

    def _mentions(self, word: str) -> bool:
        return _node_mentions(self._node.body, word) or _node_mentions(self._node.routes, word)

    @cached_property
    def _input(self) -> bytes:
        return canonical(self._task_input).data

    @cached_property
    def _settings(self) -> bytes:
        return canonical(self._get_settings()).data


_node_mentions = lru_cache(maxsize=8_192)(mentions)


@lru_cache(maxsize=8_192)
def _holds(capture: Capture, reader: Reader) -> bool:
    """Whether the function is among the captured code. To use its name as a word is not enough."""
    for item in capture.items():
        is_named_so = item.name.rpartition(".")[2] == reader.name
        is_alike = is_named_so or f"def {reader.name}(" in item.text
        if item.is_code and is_alike and all(name in item.text for name in reader.uses):
            return True
    return False


def _is_in_environment(path: str) -> bool:
    """Whether an environment variable holds the path, or that of a folder around it."""
    places = {path, *_folders_around(path)} - {sys.prefix}
    return any(
        name not in _GENERAL_VARIABLES and value.rstrip("/\\") in places
        for name, value in os.environ.items()
    )
