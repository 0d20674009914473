"""The pytest plugin: fixtures, a way into any node, assertions and fingerprint snapshots.

pytest loads this in every project of an environment, so LangGraph is imported only on use.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from .assertions import (
    assert_finished,
    assert_fresh,
    assert_paused_before,
    assert_ran,
    assert_stale,
)
from .history import nodes_that_ran
from .snapshot import UPDATE_FLAG, FingerprintSnapshot
from .threads import astart_at, new_thread_config, pause_at, start_at

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from ..saver import ValidatedSaver

__all__ = [
    "FingerprintSnapshot",
    "assert_finished",
    "assert_fresh",
    "assert_paused_before",
    "assert_ran",
    "assert_stale",
    "astart_at",
    "new_thread_config",
    "nodes_that_ran",
    "pause_at",
    "start_at",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("validated-saver").addoption(
        UPDATE_FLAG, action="store_true", help="rewrite the files of fingerprint_snapshot"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "validated_saver(**options): arguments for the validated_saver fixture"
    )


@pytest.fixture
def validated_saver(request: pytest.FixtureRequest) -> Iterator[ValidatedSaver]:
    """An empty in-memory saver. `@pytest.mark.validated_saver(...)` gives it arguments."""
    from ..saver import ValidatedSaver

    marker = request.node.get_closest_marker("validated_saver")
    with ValidatedSaver(*marker.args, **marker.kwargs) if marker else ValidatedSaver() as saver:
        yield saver


@pytest.fixture
def thread_config() -> RunnableConfig:
    """The config of a thread that no other test uses."""
    return new_thread_config()


@pytest.fixture
def fingerprint_snapshot(request: pytest.FixtureRequest) -> FingerprintSnapshot:
    """Call it with a graph to compare its fingerprints with a file kept beside the test."""
    test_name = request.node.nodeid.partition("::")[2]
    folder = request.path.parent / "fingerprints" / request.path.stem
    return FingerprintSnapshot(folder, test_name, request.config.getoption(UPDATE_FLAG))
