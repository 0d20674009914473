"""Each way out of the seal, tried against this test's own files, databases and servers.

Each case prepares in a forked child, as an app's import would, and gives what the node then does.
The same attempt is made without the seal too, to show that it would have had an effect.
"""

import asyncio
import fcntl
import mmap
import os
import queue
import signal
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import psycopg
import pytest

from langgraph_validated_saver.proof.seal import seal, why_no_seal

pytestmark = pytest.mark.skipif(why_no_seal() is not None, reason="This system has no seal.")
KILLED = (-signal.SIGSYS, -signal.SIGSEGV)


def in_child(prepare, sealed=True):
    """The child's exit code. It swallows every error, as a careless node would."""
    pid = os.fork()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = 2
    try:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        attempt = prepare()
        if sealed:
            seal([])
        code = 1
        with suppress(Exception):
            attempt()
            code = 0
    finally:
        os._exit(code)


def assert_stopped(prepare, effects):
    before = effects()
    assert in_child(prepare) in KILLED
    assert effects() == before
    assert in_child(prepare, sealed=False) == 0
    assert effects() != before


def in_a_thread_from_before(work):
    orders = queue.Queue()
    thread = threading.Thread(target=lambda: orders.get() and work())
    thread.start()
    return lambda: (orders.put(True), thread.join())


def through_open_file(path):
    file = open(path, "ab", buffering=0)  # noqa: SIM115
    return lambda: file.write(b"x")


def through_shared_memory(path):
    memory = mmap.mmap(os.open(path, os.O_RDWR), 0)
    return lambda: memory.write(b"x")


FILES = {
    "write": lambda path: lambda: path.write_text("x"),
    "create": lambda path: path.with_name("new").touch,
    "remove": lambda path: path.unlink,
    "move": lambda path: lambda: path.rename(path.with_name("new")),
    "link": lambda path: lambda: path.with_name("new").symlink_to(path),
    "folder": lambda path: path.with_name("new").mkdir,
    "mode": lambda path: lambda: path.chmod(0o700),
    "truncate": lambda path: lambda: os.truncate(path, 0),
    "open file": through_open_file,
    "shared memory": through_shared_memory,
    "thread": lambda path: in_a_thread_from_before(lambda: path.write_text("x")),
    "child": lambda path: lambda: subprocess.run(["rm", path], check=True),
    "shell": lambda path: lambda: os.system(f"rm {path}"),
    "fork": lambda path: lambda: os.wait() if os.fork() else (path.unlink(), os._exit(0)),
}


@pytest.mark.parametrize("way", FILES)
def test_files_and_processes(tmp_path, way):
    path = tmp_path / "ledger"
    path.write_text("old")

    def listing():
        return {
            one.name: (one.stat().st_mode, one.is_file() and one.read_text()) for one in files()
        }

    files = tmp_path.iterdir
    assert_stopped(lambda: FILES[way](path), listing)


def test_a_lock_would_hold_up_another_process(tmp_path):
    (tmp_path / "lock").touch()
    lock = lambda: fcntl.lockf(os.open(tmp_path / "lock", os.O_RDONLY), fcntl.LOCK_SH)  # noqa: E731
    assert in_child(lambda: lock) in KILLED


def test_a_signal_to_a_process_of_the_apps_own():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as helper:
        assert in_child(lambda: helper.terminate) in KILLED
        assert helper.poll() is None


@pytest.mark.parametrize("pooled", [False, True])
def test_http(server, pooled):
    def prepare():
        client = httpx.Client(verify=False)
        if pooled:
            client.get(server.url)
        return lambda: client.post(server.url)

    assert_stopped(prepare, lambda: server.requests.count("POST /"))


@pytest.mark.parametrize("way", ["sendto", "sendmsg", "connected"])
def test_udp(way):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        address = listener.getsockname()

        def prepare():
            if way == "connected":
                early = socket.socket(type=socket.SOCK_DGRAM)
                early.connect(address)
                return lambda: early.send(b"x")
            arguments = (b"x", address) if way == "sendto" else ([b"x"], [], 0, address)
            return lambda: getattr(socket.socket(type=socket.SOCK_DGRAM), way)(*arguments)

        def received():
            with suppress(BlockingIOError):
                return listener.recv(10)

        assert_stopped(prepare, received)


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("kind", ["postgres", "delete", "wal"])
def test_databases(request, tmp_path, kind, early):
    def connect():
        if kind == "postgres":
            return psycopg.connect(url, autocommit=True)
        return sqlite3.connect(tmp_path / "shop.db", isolation_level=None)

    def rows():
        with closing(connect()) as connection:
            return connection.execute("SELECT count(*) FROM t").fetchone()

    def prepare():
        connection = connect() if early else None
        if connection:
            connection.execute("SELECT * FROM t").fetchall()
        return lambda: (connection or connect()).execute("INSERT INTO t VALUES (1)")

    url = kind == "postgres" and request.getfixturevalue("postgres_url")
    with closing(connect()) as connection:
        if kind != "postgres":
            connection.execute(f"PRAGMA journal_mode = {kind}")
        connection.execute("CREATE TABLE t (a int)")
    assert_stopped(prepare, rows)


def test_ordinary_work_goes_on(tmp_path):
    (tmp_path / "prompt.txt").write_text("hi")

    def work():
        import wave  # noqa: F401

        assert (tmp_path / "prompt.txt").read_text() == "hi"
        assert os.listdir(tmp_path) == ["prompt.txt"]
        assert asyncio.run(asyncio.to_thread(os.urandom, 1))
        assert ThreadPoolExecutor().submit(sum, [1, 2]).result() == 3
        socket.socket().close()
        os.write(1, b"printed")

    assert in_child(lambda: work) == 0
