"""A TCP proxy to a port on loopback, which cuts connections on demand."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from .servers import HOST


class CuttingProxy:
    """Use it in a `with` block, and connect to `port`. `cuts` counts the connections it cut.

    New connections go to `target_port`, or are dropped while that is None. `round_trips` counts the
    requests that followed a reply.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port: int | None = target_port
        self.round_trips = 0
        self._was_answered = True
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
                self.round_trips += direction == "request" and self._was_answered
                self._was_answered = direction == "reply"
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
