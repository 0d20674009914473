"""A TCP proxy to a port on loopback, which cuts connections on demand."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress

from .servers import HOST


class CuttingProxy:
    """Use it in a `with` block, and connect to `port`. `cuts` counts the connections it cut."""

    def __init__(self, target_port: int) -> None:
        self._target = HOST, target_port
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

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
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
            while (data := source.recv(65536)) and not self._is_due(direction):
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
