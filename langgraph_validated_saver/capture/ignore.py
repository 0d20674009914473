"""Patterns of names: the user's `ignore=`, and the names that settings commonly have."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from ..errors import UsageError
from .secrets import is_secret_name

DEFAULT_IGNORE: tuple[str, ...] = (
    "*timeout",
    "*timeout_s",
    "*timeout_ms",
    "*timeout_sec*",
    "*retries",
    "retry",
    "*retry_attempts",
    "*retry_count",
    "*retry_delay*",
    "*retry_policy",
    "*backoff",
    "backoff_*",
    "seed",
    "random_seed",
    "callbacks",
    "callback_manager",
    "run_name",
    "run_id",
    "*_run_id",
    "request_id",
    "*_request_id",
    "req_id",
    "*trace_id",
    "traceparent",
    "span_id",
    "correlation_id",
    "thread_id",
    "checkpoint_id",
    "checkpoint_ns",
    "host",
    "*_host",
    "*hostname",
    "*host_name",
    "pod_name",
    "worker_id",
    "pid",
    "*log_level",
    "max_concurrency",
)

_BY_FIXED_TEXT = {pattern.strip("*"): pattern for pattern in DEFAULT_IGNORE}
_OF_ONE_CALL = re.compile(
    r"(?i)_*((.*[_-])?(run|request|trace)[_-]id|(req|span|correlation|thread|checkpoint)[_-]id"
    r"|checkpoint_ns|traceparent|run_name|callbacks|callback_manager)"
)
_SUBSCRIPT = re.compile(r"""\[["']?|["']?\]""")


def _dotted(name: str) -> str:
    """`CONFIG["a"]` and `CONFIG.a` are one name."""
    return _SUBSCRIPT.sub(lambda match: "." if match[0][0] == "[" else "", name)


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    globs = (re.escape(re.sub(r"\*+", "*", _dotted(pattern))) for pattern in patterns)
    choices = "|".join(glob.replace(r"\*", ".*").replace(r"\?", ".") for glob in globs)
    return re.compile(rf"(?:^|\.)(?:{choices})(?:$|\.)", re.IGNORECASE | re.DOTALL)


def is_ignored(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern matches a run of the name's dotted segments."""
    return bool(patterns) and _compiled(patterns).search(_dotted(name)) is not None


@lru_cache(maxsize=4096)
def is_setting_name(word: str) -> bool:
    """Whether a name is on the default list: that of a timeout, a retry count, a host or an id."""
    plain = word[-100:].strip("_").replace("-", "_").replace(".", "_")
    # Most names hold no pattern's fixed text, and need not wait for the patterns to be compiled.
    likely = filter(plain.lower().__contains__, _BY_FIXED_TEXT)
    return is_ignored(plain, tuple(map(_BY_FIXED_TEXT.__getitem__, likely)))


def is_id_of_one_call(name: str) -> bool:
    """Whether it names what is new in every call or thread, such as `request_id`."""
    return _OF_ONE_CALL.fullmatch(name) is not None


def names_of(argument: str, given: Iterable[str] | str) -> tuple[str, ...]:
    """Check an argument that lists names. A lone string is one name."""
    if isinstance(given, str):
        given = (given,)
    names = tuple(given) if isinstance(given, Iterable) else (given,)
    for name in names:
        if not isinstance(name, str) or not name:
            raise UsageError(
                f'{argument}= takes names as non-empty strings, such as {argument}=["name"], '
                f"but holds {name!r:.80}."
            )
    return names


# What a LangChain object is told about tracing and transport, as opposed to its task.
OPERATIONAL = re.compile(
    r"tags|metadata|verbose|cache|rate_limiter|streaming|disable_streaming|stream_usage|profile"
    r"|(.*_)?(client|headers|proxy|organization|api_base|api_url|base_url|endpoint|endpoint_url)"
    r"|default_query|http_.*|show_progress.*|retry_.*|output_version|include_response_headers"
)


def is_plumbing_name(name: str) -> bool:
    """Whether a library that is given a value under this name only connects or waits with it."""
    return is_setting_name(name) or is_secret_name(name)
