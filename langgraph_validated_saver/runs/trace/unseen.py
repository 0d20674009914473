"""When a task is taken to have acted, because it can reach a client that the hooks cannot hear."""

from __future__ import annotations

import dis
from collections.abc import Container, Iterator
from functools import lru_cache
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ...capture import Capture
from ...capture.schema import Form
from .callers import is_users, task_frames
from .model import Act, ActKind, CallKind
from .recorder import Recorder

# Methods that only work on text and collections, or write to a log.
_PLAIN_METHODS = frozenset(
    """append capitalize copy count debug dumps endswith extend format get index info isoformat
    items join keys lower model_dump now replace split startswith strftime strip title today upper
    uuid4 values warning""".split()  # noqa: SIM905
)
_PLAIN_MODULES = frozenset(["builtins", "datetime", "decimal", "json", "logging", "math", "uuid"])
# Each name stands for all that lies under it.
_UNSEEN = tuple(
    f"{name}."
    for name in """
    MySQLdb aio_pika aiokafka aiomysql aiosmtplib aiosqlite apsw asyncpg asyncssh cassandra
    celery clickhouse_driver confluent_kafka curl_cffi cx_Oracle dramatiq duckdb ftplib
    google.cloud grpc imaplib kafka kombu ldap3 lmdb mariadb mcp motor multiprocessing mysql
    nats neo4j oracledb paho paramiko pg8000 pika playwright psycopg2 pycurl pymemcache pymongo
    pymssql pymysql pyodbc redis rq serial shelve socket.socket socket.create_connection
    sqlite3.connect sqlite3.Connection sqlite3.Cursor temporalio valkey websocket websockets zmq
    queue.Queue queue.SimpleQueue asyncio.Queue io.TextIOWrapper io.BufferedWriter
    """.split()  # noqa: SIM905
)
# Objects that write to a file which was opened before the task. Their classes alone are harmless.
_OPEN_FILES = frozenset(
    """csv.DictWriter csv.writer gzip.GzipFile io.BufferedRandom io.FileIO tarfile.TarFile
    zipfile.ZipFile""".split()  # noqa: SIM905
)
_HEARD = ("aiohttp.", "httpx.", "httpx2.", "psycopg.", "requests.", "smtplib.", "sqlalchemy.")
_BACKGROUND = ("create_task", "ensure_future")


@lru_cache(maxsize=4_096)
def _clients(body: Capture, tools: frozenset[str]) -> tuple[str, ...]:
    """What the node reaches, with these of its tools, that could act unheard."""
    names = sorted(body.libraries(tools))
    found = [prefix[:-1] for name in names for prefix in _UNSEEN if f"{name}.".startswith(prefix)]
    objects = [item.text for item in body.items(tools) if item.form == Form.OPAQUE]
    found += sorted(_OPEN_FILES.intersection(objects))
    # A client that is heard is not, if it is used after the task has ended.
    in_background = any(name.endswith(_BACKGROUND) for name in names)
    if in_background and any(f"{name}.".startswith(_HEARD) for name in names):
        found.append("asyncio.create_task")
    return tuple(dict.fromkeys(found))


def clients_reached(body: Capture) -> list[str]:
    """The network and database clients, heard or not, that the node's own code can reach."""
    names = [f"{name}." for name in body.libraries(frozenset())]
    clients = (*_UNSEEN, *_HEARD)
    return [one[:-1] for one in clients if any(name.startswith(one) for name in names)]


def reaches_unseen_client(body: Capture, tools: tuple[str, ...]) -> bool:
    """Whether the node, with these of its tools, can reach a client that is not heard."""
    return bool(_clients(body, frozenset(tools)))


def unseen_acts(body: Capture, recorder: Recorder, quiet_tools: Container[str | None]) -> list[Act]:
    """One act for each client that the node, or a tool that it called, may have used unheard.

    Args:
        body: The node's capture.
        recorder: What was heard.
        quiet_tools: The tools that are known to have done nothing, and None for the node itself.
    """
    own = _clients(body, frozenset())
    if not own and not recorder.calls:
        return []
    reached: dict[tuple[str, ...], tuple[str, ...]] = {}
    if None not in quiet_tools:
        reached[()] = own
    for opened in recorder.calls:
        position, name = opened.position, opened.call.name
        has_run = opened.call.kind == CallKind.TOOL and opened.reply is None
        if has_run and not position.is_lookup and name not in quiet_tools:
            with_tool = _clients(body, frozenset([name]))
            reached[position.tools] = tuple(one for one in with_tool if one not in own)
    acts = []
    for tools, clients in reached.items():
        for client in clients:
            if not _was_watched(client, recorder):
                said = f"can reach {client}, whose use the trace cannot see"
                acts.append(Act(ActKind.UNSEEN, said, tools, recorder.answers))
    return acts


def _was_watched(client: str, recorder: Recorder) -> bool:
    """A SQLite file that the task itself opened is watched. A connection from before is not."""
    if client == "asyncio.create_task":
        return bool(recorder.other_reads)
    return client == "sqlite3.connect" and "sqlite3" in recorder.other_reads


def has_only_computed() -> bool:
    """Whether the running code, on its way to here, can have called nothing that acts.

    This is asked at an `interrupt()`. The usual approval asks first and acts afterwards, and
    while it waits, the client that it will use is no reason to take it to have acted.
    """
    return all(_is_plain_so_far(frame) for frame in task_frames() if is_users(frame))


def _is_plain_so_far(frame: FrameType) -> bool:
    instructions = list(dis.get_instructions(frame.f_code))
    loops_back = any(
        "JUMP_BACKWARD" in one.opname and one.opname != "JUMP_BACKWARD_NO_INTERRUPT"
        for one in instructions
        if one.offset > frame.f_lasti and isinstance(one.argval, int)
        if one.argval <= frame.f_lasti
    )
    before = [one for one in instructions if one.offset <= frame.f_lasti]
    running = {other.f_code for other in task_frames()}
    for value in _loaded(frame, before):
        is_on_the_way = isinstance(value, FunctionType) and value.__code__ in running
        if not is_on_the_way and not _is_plain(value):
            return False
    return not loops_back


def _loaded(frame: FrameType, instructions: list[dis.Instruction]) -> Iterator[Any]:
    """The objects that these instructions name. A method is given by its name."""
    for instruction in instructions:
        if instruction.opname == "LOAD_GLOBAL":
            yield frame.f_globals.get(instruction.argval)
        elif instruction.opname == "LOAD_DEREF":
            yield frame.f_locals.get(instruction.argval)
        elif instruction.opname in ("LOAD_METHOD", "IMPORT_NAME") or _loads_method(instruction):
            yield _Method(instruction.argval)


def _loads_method(instruction: dis.Instruction) -> bool:
    """From Python 3.12 on, a method is loaded by LOAD_ATTR, which `dis` shows with NULL|self."""
    return instruction.opname == "LOAD_ATTR" and "NULL|self" in instruction.argrepr


class _Method(str):
    """The name of a method that was called."""


def _is_plain(value: Any) -> bool:
    if isinstance(value, _Method):
        return value in _PLAIN_METHODS
    if isinstance(value, ModuleType):
        return value.__name__ in _PLAIN_MODULES
    owner = value if isinstance(value, FunctionType | type) else type(value)
    return owner.__module__ in _PLAIN_MODULES or owner.__module__ == "langgraph.types"
