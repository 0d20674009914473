"""The page's routes, and the server that listens on loopback."""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from .. import StorageError, ThreadNotFoundError, UsageError, ValidatedSaverError
from ..views.app import App
from ..views.formatting import describe_error
from ..views.remedies import in_page_words
from .actions import Actions
from .forms import Filled
from .guard import Guard
from .jobs import Job, Jobs, Page, Started
from .pages import Pages, Query
from .rendering import POLICY, render

Action = Callable[[Job, Query, Filled], Awaitable[Page]]

# Work that takes longer gets a page that shows its progress, and reloads.
PATIENCE_SECONDS = 1.5
_LARGEST_FIELD = 10 * 1024 * 1024
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    # With "no-referrer", a browser would hide the origin of our own forms too.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

logger = logging.getLogger(__name__)


class Site:
    """The page for one app. Templates get it as `site`.

    Args:
        app: What it shows and drives. With no graph, it only reads.
        name: What the app is called in the header.
    """

    def __init__(self, app: App, name: str) -> None:
        self.app = app
        self.name = name
        self.token = secrets.token_urlsafe(24)
        self.jobs = Jobs()

    @property
    def is_read_only(self) -> bool:
        """Whether it has no graph, and so can neither check nor change a thread."""
        return self.app.graph is None

    def url(self, path: str, **query: str | None) -> str:
        """An address on this site. Ids go in the query, since they can hold any character."""
        given = {name: value for name, value in query.items() if value is not None}
        return f"{path}?{urlencode({**given, 'token': self.token}, errors='replace')}"

    def asgi(self) -> Starlette:
        """The application, with every route behind the `Guard`."""
        pages = Pages(self.app)
        actions = Actions(self.app, pages)
        routes = [
            self._page("/", pages.inbox),
            self._page("/question", pages.question),
            self._page("/threads", pages.threads),
            self._page("/thread", pages.thread),
            self._page("/value", pages.value),
            self._action("/stale", "Looking for stale threads", actions.check, "GET"),
            self._action("/answer", "Applying your answer", actions.answer),
            self._action("/retry", "Going on with the thread", actions.retry),
            self._action("/correct", "Correcting the state", actions.correct),
            self._action("/repair", "Repairing", actions.repair),
            self._action("/accept", "Accepting", actions.accept),
            Route("/job", self._show_job),
            Route("/stop", self._stop_job, methods=["POST"]),
        ]
        return Starlette(
            routes=routes,
            middleware=[Middleware(Guard, self.token, _refusal)],
            exception_handlers={HTTPException: self._show_http_error},
            lifespan=self._lifespan,
        )

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await self.jobs.finish()

    def _respond(self, page: Page) -> Response:
        return HTMLResponse(render(page.template, site=self, **page.values), page.status, _HEADERS)

    def _page(self, path: str, read: Callable[[Query], Page]) -> Route:
        def show(request: Request) -> Response:
            try:
                return self._respond(read(request.query_params))
            except Exception as error:
                return self._respond(_error_page(error, request.query_params))

        return Route(path, show)

    def _action(self, path: str, title: str, action: Action, method: str = "POST") -> Route:
        """A route that starts a job and redirects to it, so that a reload repeats nothing."""

        async def start(request: Request) -> Response:
            if self.is_read_only:
                raise HTTPException(
                    HTTPStatus.FORBIDDEN,
                    "Without a graph this page only reads. Start it with one: "
                    "validated-saver serve app:graph",
                )
            form = await request.form(max_files=0, max_part_size=_LARGEST_FIELD)
            filled = {name: str(value) for name, value in form.items()}
            job = Job(title, request.query_params.get("thread"))
            self.jobs.start(job, partial(_run, action, request.query_params, filled))
            return self._redirect_to(job)

        return Route(path, start, methods=[method])

    def _job_of(self, request: Request) -> Started:
        started = self.jobs.find(request.query_params.get("id", ""))
        if started is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, "That result is no longer kept.")
        return started

    def _redirect_to(self, job: Job) -> Response:
        return RedirectResponse(self.url("/job", id=job.id), HTTPStatus.SEE_OTHER, _HEADERS)

    async def _stop_job(self, request: Request) -> Response:
        job = self._job_of(request).job
        job.is_stopping = True
        return self._redirect_to(job)

    async def _show_job(self, request: Request) -> Response:
        """The page that the job ends with, or if it takes long, one that shows its progress."""
        started = self._job_of(request)
        await asyncio.wait([started.task], timeout=PATIENCE_SECONDS)
        if started.task.done():
            return await asyncio.to_thread(self._respond, started.task.result())
        progress: Any = ()
        if started.job.thread_id is not None:
            with suppress(ValidatedSaverError):  # The job meets that error too, and reports it.
                progress = (await self.app.saver.athread(started.job.thread_id)).progress
        return self._respond(Page("job", {"job": started.job, "progress": progress}))

    def _show_http_error(self, request: Request, error: Any) -> Response:
        title = HTTPStatus(error.status_code).phrase
        message = "There is no such page." if error.detail == title else error.detail
        values = {"title": title, "message": message, "thread_id": None}
        return self._respond(Page("error", values, error.status_code))


async def _run(action: Action, query: Query, filled: Filled, job: Job) -> Page:
    try:
        return await action(job, query, filled)
    except Exception as error:
        return _error_page(error, query)


def _error_page(error: Exception, query: Query) -> Page:
    thread_id = query.get("thread")
    message = in_page_words(str(error))
    if isinstance(error, ThreadNotFoundError):
        title, status = "No such thread", HTTPStatus.NOT_FOUND
        message = f"No thread {error.thread_id!r} is stored. It may have been deleted."
        thread_id = None
    elif isinstance(error, StorageError):
        title, status = "The database cannot be used", HTTPStatus.SERVICE_UNAVAILABLE
    elif isinstance(error, UsageError):
        title, status = "That cannot be done", HTTPStatus.BAD_REQUEST
    elif isinstance(error, ValidatedSaverError):
        title, status = "The saver refused", HTTPStatus.CONFLICT
    else:
        logger.error("The app raised an error.", exc_info=error)
        title, status = "The app raised an error", HTTPStatus.INTERNAL_SERVER_ERROR
        message = describe_error(error)
    return Page("error", {"title": title, "message": message, "thread_id": thread_id}, status)


def _refusal(reason: str) -> Response:
    # With no `site`, the page has no link, and so no token.
    page = render("error", site=None, title="Refused", message=reason, thread_id=None)
    return HTMLResponse(page, HTTPStatus.FORBIDDEN, _HEADERS)


def listen(port: int) -> socket.socket:
    """A socket that listens on loopback. Port 0 is any free one."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Choose another."
        ) from None


def server_for(site: Site) -> uvicorn.Server:
    """A server to `serve` on a socket from `listen`. It logs no request, as each has the token."""
    config = uvicorn.Config(
        site.asgi(), log_level="warning", access_log=False, proxy_headers=False, ws="none"
    )
    return uvicorn.Server(config)
