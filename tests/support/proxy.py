"""A TCP proxy to a port on loopback, which cuts connections on demand."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .servers import HOST


class CuttingProxy:
    """Use it in a `with` block, and connect to `port`. `cuts` counts the connections it cut.

    New connections go to `target_port`, or are dropped while that is None. `round_trips` counts the
    requests that a client began. Each direction takes `latency` seconds.
    """

    def __init__(self, target_port: int, latency: float = 0) -> None:
        self._latency = latency
        # While a request is held back: when to pass it on, and when the server has replied.
        self._holding: tuple[threading.Event, threading.Event] | None = None
        self.target_port: int | None = target_port
        self.round_trips = 0
        self._late_replies: dict[socket.socket, threading.Event] = {}
        self._unanswered: set[socket.socket] = set()
        self._commits_left = 0
        self._on_lost_commit: Callable[[], object] = lambda: None
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self.cuts = 0
        self._lock = threading.Lock()
        self._links: dict[socket.socket, socket.socket] = {}
        self._countdown = 0
        self._direction = "request"
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> CuttingProxy:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        socket.create_connection((HOST, self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self) -> None:
        """Drop every open connection now. New ones are still accepted."""
        with self._lock:
            links = list(self._links.items())
            self.cuts += len(links)
        for link in links:
            _hang_up(*link)

    def cut_at(self, count: int, direction: str) -> None:
        """Lose the `count`th "request" or "reply" from now, and its connection with it."""
        with self._lock:
            self._countdown, self._direction = count, direction

    def lose_commit_reply(self, count: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Let the `count`th write from now commit, call `meanwhile`, and cut off the reply."""
        self._commits_left, self._on_lost_commit = count, meanwhile

    @contextmanager
    def holding_back_a_request(self) -> Iterator[None]:
        """Cut off the client that makes the next request, and deliver it when the block ends."""
        self._holding = pass_on, replied = threading.Event(), threading.Event()
        try:
            yield
        finally:
            pass_on.set()
        assert replied.wait(60)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        port = self.target_port
        if port is None:
            client.close()
            return
        with suppress(OSError), client, socket.create_connection((HOST, port)) as server:
            with self._lock:
                self._links[client] = server
            replies = threading.Thread(
                target=self._pump, args=(server, client, "reply"), daemon=True
            )
            replies.start()
            self._pump(client, server, "request")
            replies.join()
            with self._lock:
                del self._links[client]

    def _pump(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_write = False
            while (data := source.recv(65536)) and not self._is_due(direction):
                if direction == "request" and self._holding:
                    (pass_on, replied), self._holding = self._holding, None
                    _hang_up(source)
                    self._late_replies[sink] = replied
                    pass_on.wait(60)
                    sink.sendall(data)
                    replied.wait(60)
                    break
                if source in self._late_replies:
                    if data.endswith((b"Z\0\0\0\5I", b"Z\0\0\0\5E")):  # The server is ready again.
                        self._late_replies.pop(source).set()
                    continue
                if direction == "reply":
                    self._unanswered.discard(sink)
                elif source not in self._unanswered:
                    self._unanswered.add(source)
                    self.round_trips += 1
                # Replies name the commands that they complete.
                is_write |= direction == "reply" and b"INSERT 0 " in data
                if is_write and b"ROLLBACK\0" in data:
                    is_write = False
                if is_write and b"COMMIT\0" in data:
                    is_write = False
                    self._commits_left -= 1
                    if self._commits_left == 0:
                        self.cuts += 1
                        self._on_lost_commit()
                        break
                if self._latency:
                    time.sleep(self._latency)
                sink.sendall(data)
        _hang_up(source, sink)

    def _is_due(self, direction: str) -> bool:
        with self._lock:
            if direction != self._direction or not self._countdown:
                return False
            self._countdown -= 1
            self.cuts += not self._countdown
            return not self._countdown


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
