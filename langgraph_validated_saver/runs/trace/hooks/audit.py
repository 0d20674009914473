"""What Python's audit events tell: files, mail, commands, sockets and `http.client`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ....capture.ownership import is_library_file
from .. import files
from ..callers import Purpose, is_called_by, purpose
from ..model import ActKind
from ..recorder import Position, at, current
from . import databases, http
from .wrapping import replace_method

_REQUEST_LINE = re.compile(rb"([A-Z]+) ([^ ?]*)\S* HTTP/1\.\d\r\n")
# The sockets of these modules are accounted for by another hook, or lead nowhere.
_KNOWN_SOCKETS = ("http.client", "urllib3", "smtplib", "psycopg", "sqlalchemy")
_DEVICES = ("/dev/", "/proc/", "/sys/")


def hook(event: str, arguments: tuple[Any, ...]) -> None:
    """Is called for every audit event of the process, so the first line must be all it costs."""
    if event not in _HANDLERS:
        return
    position = current()
    if position is None:
        if event == "open" and _is_read_only(arguments[2]):
            files.note_read_outside_tasks(_absolute(arguments[0]))
        elif event == "open":
            files.note_written_outside_tasks(_absolute(arguments[0]))
        elif event == "os.rename":
            files.note_written_outside_tasks(_absolute(arguments[1]))
    elif not position.is_in_client:
        # A handler opens files too.
        with at(None):
            _HANDLERS[event](position, *arguments)


def _is_read_only(flags: Any) -> bool:
    return isinstance(flags, int) and not flags & (os.O_WRONLY | os.O_RDWR)


def _absolute(path: Any) -> str:
    """An absolute path, or "" for a descriptor."""
    if not isinstance(path, str | bytes | os.PathLike):
        return ""
    try:
        return os.path.abspath(os.fsdecode(path))
    except OSError:  # The working folder is gone.
        return ""


def _act(position: Position, kind: ActKind, description: str) -> None:
    if purpose() == Purpose.WORK:
        position.act(kind, description)


def _opened(position: Position, given: Any, mode: Any, flags: Any) -> None:
    """To append or to change in place is an act. To replace a file can be repeated, so is none."""
    path = _absolute(given)
    if not path or path.startswith(_DEVICES) or is_library_file(path):
        return
    if purpose() == Purpose.HOUSEKEEPING:
        return
    log = position.recorder.files
    if _is_read_only(flags):
        log.note_read(path, position.arguments, was_relative=not os.path.isabs(given))
        return
    if is_called_by("tempfile") and os.path.isdir(path):
        return  # It is about to make a file in this folder, and says so by an event of its own.
    is_new = not os.path.lexists(path)
    if path not in log.created:
        if flags & os.O_APPEND:
            _act(position, ActKind.FILE, f"appended to the file {os.path.basename(path)}")
        elif _keeps_content(flags, is_new):
            _act(position, ActKind.FILE, f"changed the file {os.path.basename(path)} in place")
        else:
            _before_replacing(position, path)
    if flags & os.O_EXCL and not is_called_by("tempfile"):
        log.created_once.add(path)
    log.note_written(path, is_new and not flags & os.O_APPEND)


def _keeps_content(flags: int, is_new: bool) -> bool:
    """Whether a file is opened to be changed. `ZipFile` tries that before it makes a new one."""
    if flags & (os.O_TRUNC | os.O_EXCL):
        return False
    return not (is_new and flags & os.O_CREAT)


def _linked(position: Position, source: Any, target: Any, *_: Any) -> None:
    """A link is how a finished file is put in place, as in a Maildir."""
    if purpose() != Purpose.HOUSEKEEPING:
        position.recorder.files.note_written(_absolute(target), not os.path.lexists(target))


def _before_replacing(position: Position, path: str) -> None:
    """To write a file that the task has read or looked for is an update, so it is an act."""
    log = position.recorder.files
    if (path in log.read or path in log.missing) and path not in log.written:
        _act(position, ActKind.FILE, f"updated the file {os.path.basename(path)}")


def _listed(position: Position, given: Any) -> None:
    path = _absolute(given or ".")
    if path and not is_library_file(path) and purpose() != Purpose.HOUSEKEEPING:
        position.recorder.files.note_listed(path, was_relative=not os.path.isabs(given or "."))


def _made(position: Position, given: Any, *_: Any) -> None:
    """A new folder or temporary file is the task's own, and so is all that it does to that."""
    path = _absolute(given)
    if path and not os.path.lexists(path) and purpose() != Purpose.HOUSEKEEPING:
        position.recorder.files.created.add(path)


def _moved(position: Position, source: Any, target: Any, *_: Any) -> None:
    log, path = position.recorder.files, _absolute(source)
    if purpose() == Purpose.HOUSEKEEPING:
        return
    # To write a new file and move it into place is to replace a file.
    if not log.has_made(path):
        _act(position, ActKind.FILE, f"moved the file {os.path.basename(path)}")
    _before_replacing(position, _absolute(target))
    log.written.pop(path, None)
    log.note_written(_absolute(target), not os.path.lexists(target))


def _removed(position: Position, given: Any, *rest: Any) -> None:
    log, path = position.recorder.files, _absolute(given)
    if log.has_made(path):
        log.written.pop(path, None)
        return
    # shutil.rmtree names a folder's files relative to it, and has announced the folder itself.
    in_folder = bool(rest) and rest[0] not in (None, -1)
    if in_folder and is_called_by("shutil"):
        return
    if in_folder or os.path.lexists(path):
        _act(position, ActKind.FILE, f"removed {os.path.basename(path)}")


def _truncated(position: Position, given: Any, *_: Any) -> None:
    path = _absolute(given)
    if path and not position.recorder.files.has_made(path):
        _act(position, ActKind.FILE, f"changed the file {os.path.basename(path)} in place")


def _ran(position: Position, program: Any, *_: Any) -> None:
    # The arguments may be private, and so may a shell line.
    name = ""
    if isinstance(program, str | bytes | os.PathLike):
        name = os.path.basename(os.fsdecode(program))
    is_plain = re.fullmatch(r"[\w.+-]+", name)
    _act(position, ActKind.COMMAND, f"ran the command {name}" if is_plain else "ran a command")


def _ran_in_shell(position: Position, *_: Any) -> None:
    """`subprocess` may use these calls too, and has then announced its command already."""
    if not is_called_by("subprocess"):
        _act(position, ActKind.COMMAND, "ran a command")


def _forked(position: Position) -> None:
    _act(position, ActKind.UNSEEN, "started a process, whose work the trace cannot see")


def _mailed(position: Position, client: Any, data: Any) -> None:
    """Of all that smtplib sends, `MAIL FROM` begins a message."""
    start = data[:4].lower()
    if start in ("mail", b"mail"):
        _act(position, ActKind.MAIL, "sent mail")


def _sent_http(position: Position, connection: Any, data: Any) -> None:
    """A request of a client with no hook of its own that builds on `http.client`, as boto3."""
    match = _REQUEST_LINE.match(data) if isinstance(data, bytes) else None
    if match is None or match[1] == b"CONNECT" or purpose() == Purpose.HOUSEKEEPING:
        return
    if not http.is_model_request(match[2].decode(errors="replace")):
        position.read(connection.host)
        act = http.act_of(match[1].decode(), connection.host)
        if act:
            _act(position, *act)


def _connected(position: Position, _socket: Any, address: Any) -> None:
    """Nothing says what goes over a plain socket, so it is taken for an act."""
    if is_called_by(*_KNOWN_SOCKETS):
        return
    host = address[0] if isinstance(address, tuple) else "a local socket"
    _act(position, ActKind.UNSEEN, f"connected to {host} with a client that the trace cannot see")


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "os.mkdir": _made,
    "tempfile.mkstemp": _made,
    "os.link": _linked,
    "os.rename": _moved,
    "os.remove": _removed,
    "os.rmdir": _removed,
    "shutil.rmtree": _removed,
    "os.truncate": _truncated,
    "subprocess.Popen": _ran,
    "os.system": _ran_in_shell,
    "os.posix_spawn": _ran_in_shell,
    "os.spawn": _ran_in_shell,
    "os.startfile": _ran_in_shell,
    "os.fork": _forked,
    "smtplib.send": _mailed,
    "http.client.send": _sent_http,
    "socket.connect": _connected,
    "socket.sendto": _connected,
    "sqlite3.connect": databases.sqlite_opened,
}


def _wrap_jinja(environment: ModuleType) -> None:
    """Jinja opens a template's file once, and from then on answers from memory."""

    def note(template: Any) -> None:
        position = current()
        if position is not None and template.filename and not template.filename.startswith("<"):
            with at(None):
                position.recorder.files.note_template(_absolute(template.filename), template)

    load, new_context = environment.Environment._load_template, environment.Template.new_context

    def loading(*args: Any, **kwargs: Any) -> Any:
        template = load(*args, **kwargs)
        note(template)
        return template

    def rendering(template: Any, *args: Any, **kwargs: Any) -> Any:
        note(template)
        return new_context(template, *args, **kwargs)

    replace_method(environment.Environment, "_load_template", loading)
    replace_method(environment.Template, "new_context", rendering)


def _wrap_existence_test(owner: Any, name: str) -> None:
    """No audit event tells that code has looked for a file."""
    exists = getattr(owner, name)

    def testing(path: Any, *args: Any, **kwargs: Any) -> Any:
        found = exists(path, *args, **kwargs)
        position = None if found else current()
        if position is not None and not position.is_in_client:
            with at(None):
                _missed(position, path)
        return found

    replace_method(owner, name, testing)


def _missed(position: Position, given: Any) -> None:
    path = _absolute(given)
    if path and not is_library_file(path) and purpose() != Purpose.HOUSEKEEPING:
        position.recorder.files.note_missing(path, was_relative=not os.path.isabs(given))


def _wrap_pathlib(pathlib: ModuleType) -> None:
    for name in ("exists", "is_file"):
        _wrap_existence_test(pathlib.Path, name)


def _wrap_os_path(os_path: ModuleType) -> None:
    for name in ("exists", "isfile"):
        _wrap_existence_test(os_path, name)
        getattr(os_path, name).__module__ = os_path.__name__  # Where `pickle` is to find it.


CLIENTS: dict[str, Callable[[ModuleType], None]] = {
    "jinja2.environment": _wrap_jinja,
    "pathlib": _wrap_pathlib,
    os.path.__name__: _wrap_os_path,
}
