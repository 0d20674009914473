"""Who may use the page: a request to a loopback name, from the page itself, with the token.

The token travels in each address and not in a cookie. A browser would send a cookie to every
other server on this host too, and with requests that other pages make.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

# With any port, so that an SSH tunnel works.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")


class Guard:
    """Middleware that answers any other request with `refusal(reason)`."""

    def __init__(self, app: ASGIApp, token: str, refusal: Callable[[str], Response]) -> None:
        self._app = app
        self._token = token.encode()
        self._refusal = refusal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            reason = self._reason_to_refuse(Request(scope))
            if reason:
                app = self._refusal(reason)
        await app(scope, receive, send)

    def _reason_to_refuse(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        name, _, port = host.rpartition(":")
        # Another site's name can be made to lead to 127.0.0.1.
        if host not in _HOSTS and not (name in _HOSTS and port.isdecimal()):
            return "This page is served only as 127.0.0.1 or localhost."
        own_origin = f"http://{host}"
        is_from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_from_elsewhere or request.headers.get("origin", own_origin) != own_origin:
            return "The request came from another site. Paste the address into the browser."
        given = request.query_params.get("token", "").encode()
        if not secrets.compare_digest(given, self._token):
            return (
                "The address lacks the right token. Open the one that the serve command "
                "printed; it is new at each start."
            )
        return None
