"""Fixtures for real databases, and the switch that turns a skip into a failure."""

import os
from urllib.parse import urlsplit

import pytest

from tests.support.postgres import (
    PostgresServer,
    pgbouncer,
    pgbouncer_binary,
    postgres_binaries,
)
from tests.support.proxy import CuttingProxy

# A developer's own tracing settings must not send test runs anywhere.
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"


# These test what lies above the storage layer, so `make test` runs them on SQLite alone.
ABOVE_STORAGE = {"cli", "repair", "runs", "trace", "validation"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("database") == "postgres" and item.path.parent.name in ABOVE_STORAGE:
            item.add_marker(pytest.mark.slow)


def _fail_if_skipped(report):
    forbidden = os.environ.get("VALIDATED_SAVER_NO_SKIP") == "1"
    if forbidden and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"VALIDATED_SAVER_NO_SKIP=1 allows no skip. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session")
def postgres_server():
    """One server for each test process, so a test may stop or restart it."""
    binaries = postgres_binaries()
    if binaries is None:
        pytest.skip("PostgreSQL's server is not installed: put its initdb on PATH.")
    with PostgresServer(binaries) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def pgbouncer_url(postgres_url):
    """The database of `postgres_url`, through PgBouncer in transaction mode."""
    binary = pgbouncer_binary()
    if binary is None:
        pytest.skip("PgBouncer is not installed: put pgbouncer on PATH.")
    with pgbouncer(binary, postgres_url) as url:
        yield url


@pytest.fixture
def proxy(postgres_url):
    """A proxy that can cut connections. Its URL is `with_port(postgres_url, proxy.port)`."""
    with CuttingProxy(urlsplit(postgres_url).port) as proxy:
        yield proxy


@pytest.fixture
def sqlite_path(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    """The path or the URL of a new, empty database of each kind."""
    return request.getfixturevalue("sqlite_path" if request.param == "sqlite" else "postgres_url")


@pytest.fixture
def saver(database):
    from langgraph_validated_saver import ValidatedSaver

    with ValidatedSaver(database) as saver:
        yield saver
