"""Reading the call stack, to learn on whose behalf a file is opened or a request is sent."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterator
from types import FrameType

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseLanguageModel
from langchain_core.vectorstores import VectorStore

from ...capture.ownership import is_library_file

_PACKAGE = __name__.partition(".")[0]
# Frames of these modules begin a task's own stack. What lies beyond started the graph.
_STACK_ENDS = frozenset([f"{_PACKAGE}._langgraph.traced", "asyncio.events", "threading"])
# What these modules do is no part of a task's work: logging, telemetry, imports, caches and
# checkpoints. Each name stands for its submodules too.
_HOUSEKEEPING = tuple(
    f"{module}."
    for module in f"""
    {_PACKAGE}.capture {_PACKAGE}.storage {_PACKAGE}.validation ctypes.util google.auth
    importlib._bootstrap importlib._bootstrap_external importlib.metadata _frozen_importlib
    _frozen_importlib_external langchain_community.cache langfuse._client.resource_manager
    langgraph.cache langgraph.checkpoint langsmith._internal._background_thread langsmith.client
    langsmith.env linecache logging loguru._handler loguru._file_sink mimetypes netrc
    opentelemetry.exporter opentelemetry.sdk platform sentry_sdk.client sentry_sdk.transport
    structlog._output tiktoken zoneinfo""".split()
)
_LOOKUPS = frozenset(
    f"{prefix}{name}"
    for prefix in ("", "a", "_", "_a")
    for name in """embed_documents embed_query generate get_by_ids max_marginal_relevance_search
    search similarity_search similarity_search_by_vector similarity_search_with_relevance_scores
    similarity_search_with_score stream""".split()  # noqa: SIM905
)


class Purpose(enum.Enum):
    """Why the running code reaches outside."""

    WORK = enum.auto()
    # For an embedder, a model or a vector search. It changes nothing, whatever the HTTP method.
    LOOKUP = enum.auto()
    HOUSEKEEPING = enum.auto()


def module_of(frame: FrameType) -> str:
    """The name of the module whose code the frame runs."""
    return str(frame.f_globals.get("__name__"))


def task_frames() -> Iterator[FrameType]:
    """The frames of the running task, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and module_of(frame) not in _STACK_ENDS:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    """Whether the frame runs the app's code, and not a library's."""
    if module_of(frame).startswith(f"{_PACKAGE}."):
        return False
    return not is_library_file(frame.f_code.co_filename)


def is_called_by(*modules: str) -> bool:
    """Whether one of these modules, or a submodule of one, is on the task's stack."""
    prefixes = tuple(f"{module}." for module in modules)
    return any(f"{module_of(frame)}.".startswith(prefixes) for frame in task_frames())


def purpose() -> Purpose:
    """Why the running code reaches outside.

    Nothing announces a call of an embedder or of a vector store, and they are often the user's
    own classes, which must not be wrapped. So they are recognised by their frames.
    """
    found = Purpose.WORK
    for frame in task_frames():
        if f"{module_of(frame)}.".startswith(_HOUSEKEEPING):
            return Purpose.HOUSEKEEPING
        if frame.f_code.co_name in _LOOKUPS:
            owner = frame.f_locals.get("self")
            if isinstance(owner, Embeddings | VectorStore | BaseLanguageModel):
                found = Purpose.LOOKUP
    return found
