"""A private PostgreSQL server and a PgBouncer, run from the installed binaries on loopback."""

from __future__ import annotations

import glob
import itertools
import os
import re
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from .servers import HOST, Workspace, free_port, wait_until

USER = "tester"

_INSTALL_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql@*/bin",
    "/usr/local/opt/postgresql@*/bin",
)


def postgres_binaries() -> Path | None:
    """The folder of the server on PATH, or else of the newest one in the usual places."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = [path for folder in _INSTALL_FOLDERS for path in glob.glob(f"{folder}/initdb")]
    newest = max(found, key=lambda path: [*map(int, re.findall(r"\d+", path))], default=None)
    return Path(newest).parent if newest else None


def pgbouncer_binary() -> str | None:
    return shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def with_port(url: str, port: int) -> str:
    """The same database, reached through a pooler or a proxy on `port`."""
    return url.replace(f"{HOST}:{urlsplit(url).port}", f"{HOST}:{port}")


def _wait_for(process: subprocess.Popen[bytes], url: str, workspace: Workspace) -> None:
    def answers() -> bool:
        if process.poll() is not None:
            raise workspace.failure("Starting the server")
        try:
            psycopg.connect(url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    wait_until(answers, "the server to accept connections")


class PostgresServer:
    """Use it in a `with` block. Only a `durable` one calls fsync, which a benchmark needs."""

    def __init__(self, binaries: Path, *, durable: bool = False) -> None:
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._binaries = binaries
        self._durable = durable
        self._process: subprocess.Popen[bytes] | None = None
        self._numbers = itertools.count()

    def __enter__(self) -> PostgresServer:
        self._workspace = workspace = Workspace("validated-saver-postgres-")
        try:
            initdb = workspace.start(
                *(self._binaries / "initdb", "--pgdata=data", f"--username={USER}", "--no-sync"),
                *("--auth=md5", f"--pwfile={workspace.write('password', self.password)}"),
                *("--encoding=UTF8", "--locale=C"),
            )
            if initdb.wait():
                raise workspace.failure("initdb")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(crash=True)
        self._workspace.remove()

    def start(self) -> None:
        if self._process is not None:
            return
        self._process = self._workspace.start(
            *(self._binaries / "postgres", "-D", "data", "-h", HOST, "-p", self.port),
            *("-c", "unix_socket_directories=", "-c", "max_connections=300"),
            *("-c", f"fsync={'on' if self._durable else 'off'}"),
        )
        _wait_for(self._process, self.url(), self._workspace)

    def stop(self, *, crash: bool = False) -> None:
        """Disconnect every client. After a `crash`, the next start recovers from the log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def standby(self) -> Iterator[PostgresServer]:
        """A second server that follows this one, and so can only be read."""
        standby = PostgresServer(self._binaries)
        standby.password = self.password
        standby._workspace = workspace = Workspace("validated-saver-standby-")
        try:
            options = ["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            if workspace.start(self._binaries / "pg_basebackup", "-d", self.url(), *options).wait():
                raise workspace.failure("pg_basebackup")
            standby.start()
            yield standby
        finally:
            standby.__exit__()

    def log(self) -> str:
        return self._workspace.log()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}:{self.password}@{HOST}:{self.port}/{database}"

    @contextmanager
    def database(self) -> Iterator[str]:
        """The URL of a new, empty database, dropped afterwards."""
        name = f"test_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.start()  # A test that failed may have left the server stopped.
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def pgbouncer(binary: str, url: str, *, pool_size: int = 3) -> Iterator[str]:
    """The database at `url` behind a PgBouncer in transaction mode, as a URL."""
    server, port = urlsplit(url), free_port()
    workspace = Workspace("validated-saver-pgbouncer-")
    users = workspace.write("users", f'"{server.username}" "{server.password}"\n')
    settings = workspace.write(
        "pgbouncer.ini",
        f"[databases]\n* = host={HOST} port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = md5\nauth_file = {users}\nmax_client_conn = 300\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        # Rotating the server connections exposes any reliance on session state.
        "server_round_robin = 1\n",
    )
    process = workspace.start(binary, settings)
    try:
        _wait_for(process, with_port(url, port), workspace)
        yield with_port(url, port)
    finally:
        process.kill()
        process.wait()
        workspace.remove()
