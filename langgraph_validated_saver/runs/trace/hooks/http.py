"""HTTP requests. An audit hook hears nothing of a connection that a client has pooled."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ..callers import Purpose, purpose
from ..model import ActKind, CallKind
from ..recorder import OpenCall, Outgoing, Position
from .wrapping import UNRECORDED, CallHook

_READS = ("GET", "HEAD")
# Headers that say who sends a request, or that differ for every request.
_INCIDENTAL_HEADER = re.compile(
    r"authorization|cookie|api-?key|token|user-agent|content-length|accept-encoding|connection"
    r"|traceparent|tracestate|baggage|sentry-trace|request-id|^x-stainless-|^x-datadog-"
)
_MODEL_PATH = re.compile(
    r"/(chat/completions|embeddings|rerank|api/embed)$|:(stream)?generatecontent$|embedcontents?$"
    r"|^/model/[^/]+/(invoke|converse)(-stream|-with-response-stream)?$"
)
# These paths are a model's only when its own SDK sends the request.
_SDK_PATH = re.compile(r"/(completions|responses|v1/messages|count_tokens|api/chat|api/generate)$")
_MODEL_SDKS = ("openai/", "asyncopenai/", "azureopenai/", "anthropic/", "asyncanthropic/", "ollama")
# A recorded body is already decoded.
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def is_model_request(path: str, user_agent: str = "") -> bool:
    """Whether a request goes to a model's API, as one of a provider's own SDK does."""
    path = path.lower()
    if _MODEL_PATH.search(path):
        return True
    return user_agent.lower().startswith(_MODEL_SDKS) and _SDK_PATH.search(path) is not None


def act_of(method: str, host: str) -> tuple[ActKind, str] | None:
    """The act that a request is. The path and the query may be private, and are left out."""
    if method in _READS:
        return None
    return ActKind.HTTP, f"sent {method} to {host}"


def _outgoing(
    position: Position, client: Any, method: str, url: str, headers: Mapping[str, Any], body: Any
) -> Outgoing | None:
    if position.is_in_client:
        return None
    why = purpose()
    if why == Purpose.HOUSEKEEPING:
        return None
    parts = urlsplit(url)
    method, host = method.upper(), parts.hostname or "a server"
    named = {str(name).lower(): str(value) for name, value in headers.items()}
    telling = {name: named[name] for name in sorted(named) if not _INCIDENTAL_HEADER.search(name)}
    if isinstance(body, bytes) and body.isascii():
        body = body.decode()  # As text, the times in it can be masked.
    request = {"url": url, "headers": telling, "body": body}
    if is_model_request(parts.path, named.get("user-agent", "")):
        return Outgoing(CallKind.MODEL, f"{method} {host}", client, request)
    position.read(host)
    act = act_of(method, host) if why == Purpose.WORK else None
    return Outgoing(CallKind.HTTP, f"{method} {host}", client, request, act=act)


def _record(status: int, reason: str, headers: Any, body: bytes, url: Any) -> dict[str, Any]:
    kept = [[name, value] for name, value in headers if name.lower() not in _ENCODING_HEADERS]
    return {"status": status, "reason": reason, "headers": kept, "body": body, "url": str(url)}


class _Httpx(CallHook):
    def __init__(self, httpx: ModuleType) -> None:
        self._httpx = httpx

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        request = args[1] if args[1:] else kwargs["request"]
        try:
            body = request.content
        except self._httpx.RequestNotRead:
            body = request.stream
        outgoing = _outgoing(
            position, args[0], request.method, str(request.url), request.headers, body
        )
        if outgoing:
            follows = kwargs.get("follow_redirects")
            outgoing.settings = follows if isinstance(follows, bool) else args[0].follow_redirects
        return outgoing

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if not call.may_be_kept:
            return UNRECORDED
        try:
            headers = result.headers.multi_items()
            return _record(
                result.status_code, result.reason_phrase, headers, result.content, result.url
            )
        except self._httpx.ResponseNotRead:
            return UNRECORDED

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        request = args[1] if args[1:] else kwargs["request"]
        if value["url"] != str(request.url):
            request = self._httpx.Request(request.method, value["url"])
        response = self._httpx.Response(
            value["status"],
            headers=[tuple(header) for header in value["headers"]],
            content=value["body"],
            request=request,
            extensions={"reason_phrase": value["reason"].encode()},
        )
        response.elapsed = timedelta()
        return response


class _Requests(CallHook):
    """Wraps the adapter, so that the session follows redirects and sets cookies as ever."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        request = args[1] if args[1:] else kwargs["request"]
        outgoing = _outgoing(
            position, args[0], request.method, request.url, request.headers, request.body
        )
        if outgoing:
            outgoing.settings = bool(kwargs.get("stream"))
        return outgoing

    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenCall | None:
        call = super().open(args, kwargs)
        if call and kwargs.get("stream"):
            call.is_streamed = True
        return call

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if call.is_streamed or not call.may_be_kept:
            return UNRECORDED
        headers = result.headers.items()
        return _record(result.status_code, result.reason, headers, result.content, result.url)

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        from urllib3 import HTTPResponse

        raw = HTTPResponse(
            io.BytesIO(value["body"]),
            [tuple(header) for header in value["headers"]],  # type: ignore[arg-type]
            value["status"],
            reason=value["reason"],
            preload_content=False,
        )
        return args[0].build_response(args[1] if args[1:] else kwargs["request"], raw)


class _Aiohttp(CallHook):
    """The body of a reply is read later, so the request is traced and the reply is not kept."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        given = dict(zip(("self", "method", "str_or_url"), args, strict=False)) | kwargs
        url = str(given["self"]._build_url(given["str_or_url"]))
        body = [given.get("params"), given.get("data"), given.get("json")]
        headers = dict(given.get("headers") or {})
        return _outgoing(position, given["self"], given["method"], url, headers, body)

    def to_record(self, call: OpenCall, result: Any) -> Any:
        return UNRECORDED


def _wrap_httpx(httpx: ModuleType) -> None:
    _Httpx(httpx).wrap(httpx.Client, "send")
    _Httpx(httpx).wrap(httpx.AsyncClient, "send")


CLIENTS: dict[str, Callable[[ModuleType], None]] = {
    "httpx": _wrap_httpx,
    "httpx2": _wrap_httpx,
    "requests.adapters": lambda adapters: _Requests().wrap(adapters.HTTPAdapter, "send"),
    "aiohttp.client": lambda client: _Aiohttp().wrap(client.ClientSession, "_request"),
}
