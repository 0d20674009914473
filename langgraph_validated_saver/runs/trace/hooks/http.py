"""HTTP requests. An audit hook hears nothing of a connection that a client has pooled."""

from __future__ import annotations

import http.client
import io
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ....capture.ownership import is_library
from ..callers import Purpose, purpose
from ..model import ActKind, CallKind
from ..recorder import OpenCall, Outgoing, Position
from .http_bodies import (
    Body,
    CopiedFile,
    RecordedFile,
    UnrecordedContent,
    copied_stream,
    recorded_stream,
)
from .wrapping import UNRECORDED, CallHook

_READS = ("GET", "HEAD")
# Headers that say who sends a request, or that differ for every request.
_INCIDENTAL_HEADER = re.compile(
    r"authorization|cookie|api-?key|user-agent|content-length|accept-encoding|connection"
    r"|(^x|auth|access|api|csrf|private|security|session|subscription)[-_]?token"
    r"|traceparent|tracestate|baggage|sentry-trace|request-id|^x-stainless-|^x-datadog-"
)
_MODEL_PATH = re.compile(
    r"/(chat/completions|embeddings|rerank|api/embed)$|:(stream)?generatecontent$|embedcontents?$"
    r"|^/model/[^/]+/(invoke|converse)(-stream|-with-response-stream)?$"
)
# These paths are a model's only when its own SDK sends the request.
_SDK_PATH = re.compile(r"/(completions|responses|v1/messages|count_tokens|api/chat|api/generate)$")
_MODEL_SDKS = ("openai/", "asyncopenai/", "azureopenai/", "anthropic/", "asyncanthropic/", "ollama")
_AIOHTTP_OPTIONS = ("allow_redirects", "max_redirects", "middlewares", "raise_for_status")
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


def _record(status: int, reason: str, headers: Iterable[Any], body: Any) -> dict[str, Any]:
    return {"status": status, "reason": reason, "headers": list(map(list, headers)), "body": body}


def _decoded(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The headers for a body that is no longer compressed or cut into chunks."""
    return [(name, value) for name, value in headers if name.lower() not in _ENCODING_HEADERS]


def _first(name: str, args: Any, kwargs: Any) -> Any:
    """A method's first argument after `self`."""
    return args[1] if args[1:] else kwargs[name]


class _Httpx(CallHook):
    """Wraps the sending of one request, so that redirects, auth and event hooks run as ever."""

    def __init__(self, httpx: ModuleType) -> None:
        self._httpx = httpx

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        if position.is_in_client:
            return None
        client, request = args[0], _first("request", args, kwargs)
        try:
            body = request.content
        except self._httpx.RequestNotRead:
            body = request.stream
        url = request.url
        outgoing = _outgoing(position, client, request.method, str(url), request.headers, body)
        transport = client._transport_for_url(url)
        if outgoing and _runs_apps_code(transport):
            outgoing.settings = transport
        return outgoing

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if call.may_be_kept:
            headers, body = result.headers.multi_items(), Body()
            if result.is_closed:  # A transport within the process has given it whole.
                headers, body.pieces = _decoded(headers), [result.content, b""]
            else:
                result.stream = copied_stream(self._httpx, result.stream, body)
            record = _record(result.status_code, result.reason_phrase, headers, body.pieces)
            call.will_have_returned(lambda: record)
        return UNRECORDED

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        response = self._httpx.Response(
            value["status"],
            headers=[(name.encode(), text.encode()) for name, text in value["headers"]],
            stream=recorded_stream(self._httpx, value["body"]),
            request=_first("request", args, kwargs),
            extensions={"reason_phrase": value["reason"].encode()},
            default_encoding=args[0]._default_encoding,
        )
        response.elapsed = timedelta()
        args[0].cookies.extract_cookies(response)
        return response


def _runs_apps_code(transport: Any) -> bool:
    """The reply of a mock, an app in this process or the user's own transport is that code's."""
    if hasattr(transport, "handler") or hasattr(transport, "app"):
        return True
    return not is_library(type(transport).__module__)


class _Requests(CallHook):
    """Wraps the adapter, so that the session follows redirects and sets cookies as ever."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        request = _first("request", args, kwargs)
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
        headers = _decoded(result.headers.items())
        return _record(result.status_code, result.reason, headers, result.content)

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        from urllib3 import HTTPResponse

        raw = HTTPResponse(
            io.BytesIO(value["body"]),
            [tuple(header) for header in value["headers"]],  # type: ignore[arg-type]
            value["status"],
            reason=value["reason"],
            preload_content=False,
        )
        return args[0].build_response(_first("request", args, kwargs), raw)


class _Urllib(CallHook):
    """Wraps the handler that connects, so that redirects and errors are dealt with as ever."""

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        request = args[2] if args[2:] else kwargs["req"]
        method, headers = request.get_method(), dict(request.header_items())
        return _outgoing(position, args[0], method, request.full_url, headers, request.data)

    def to_record(self, call: OpenCall, result: Any) -> Any:
        if call.may_be_kept and isinstance(result, http.client.HTTPResponse):
            body = Body()
            if result.fp:
                result.fp = io.BufferedReader(CopiedFile(result.fp, body))
            record = _record(result.status, result.reason, result.headers.items(), body.pieces)
            call.will_have_returned(lambda: record)
        return UNRECORDED

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        request = args[2] if args[2:] else kwargs["req"]
        lines = [f"HTTP/1.1 {value['status']} {value['reason']}", *map(": ".join, value["headers"])]
        head = "\r\n".join([*lines, "", ""]).encode("iso-8859-1")
        source: Any = RecordedFile([head, *value["body"]])
        response: Any = http.client.HTTPResponse(source, method=request.get_method())
        response.begin()
        response.url, response.msg = request.get_full_url(), response.reason
        return response


class _Aiohttp(CallHook):
    """A body is kept if the task takes it whole, as `read()`, `text()` and `json()` do."""

    def __init__(self, client: ModuleType) -> None:
        self._client = client

    def describe(self, position: Position, *args: Any, **kwargs: Any) -> Outgoing | None:
        given = dict(zip(("self", "method", "str_or_url"), args, strict=False)) | kwargs
        session = given["self"]
        url = str(session._build_url(given["str_or_url"]))
        body = [given.get("params"), given.get("data"), given.get("json")]
        headers = {**session.headers, **dict(given.get("headers") or {})}
        outgoing = _outgoing(position, session, given["method"], url, headers, body)
        if outgoing:  # All of these take effect inside the call.
            outgoing.settings = [given.get(name) for name in _AIOHTTP_OPTIONS]
            outgoing.settings += [session._raise_for_status, getattr(session, "_middlewares", ())]
        return outgoing

    def to_record(self, call: OpenCall, result: Any) -> Any:
        def record() -> dict[str, Any]:
            found = _record(result.status, result.reason, headers, result._body)
            return {**found, "method": result.method, "url": str(result.url)}

        if call.may_be_kept:
            headers = [(str(name), value) for name, value in result.headers.items()]
            call.will_have_returned(record)
        return UNRECORDED

    def from_record(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        """The constructor wants a live connection, and changes from release to release."""
        client = self._client
        url = client.URL(value["url"])
        headers = client.CIMultiDict(map(tuple, value["headers"]))
        response = client.ClientResponse.__new__(client.ClientResponse)
        vars(response).update(
            method=value["method"],
            status=value["status"],
            reason=value["reason"],
            content=UnrecordedContent(),
            _body=value["body"],
            _headers=headers,
            _url=url,
            _real_url=url,
            _request_info=client.RequestInfo(url, value["method"], client.CIMultiDict(), url),
            _cache={},
            _loop=None,
        )
        return response


def _wrap_httpx(httpx: ModuleType) -> None:
    for client in (httpx.Client, httpx.AsyncClient):
        _Httpx(httpx).wrap(client, "_send_single_request")


CLIENTS: dict[str, Callable[[ModuleType], None]] = {
    "httpx": _wrap_httpx,
    "httpx2": _wrap_httpx,
    "requests.adapters": lambda adapters: _Requests().wrap(adapters.HTTPAdapter, "send"),
    "urllib.request": lambda request: _Urllib().wrap(request.AbstractHTTPHandler, "do_open"),
    "aiohttp.client": lambda client: _Aiohttp(client).wrap(client.ClientSession, "_request"),
}
