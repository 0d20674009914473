import asyncio

import pytest

from tests.support.http_server import server  # noqa: F401 (It is a fixture.)
from tests.support.releases import CONFIG, App

REQUESTS = """
import urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
def post(what):
    direct.open(f"SERVER/{what}", data=b"").close()
def get(what):
    direct.open(f"SERVER/{what}").close()
"""


@pytest.fixture
def app(tmp_path, saver):
    yield App(tmp_path, saver)
    assert saver.verify() == []


@pytest.fixture(params=["sync", "async"])
def rerun(request, app):
    def repair(**options):
        if request.param == "sync":
            return app.saver.rerun(app.graph, CONFIG, **options)
        return asyncio.run(app.saver.arerun(app.graph, CONFIG, **options))

    return repair


@pytest.fixture
def world(server):  # noqa: F811
    """Source that defines `post` and `get`, whose requests go to the loopback server."""
    return REQUESTS.replace("SERVER", server.url)


def pytest_itemcollected(item):
    """Each test runs sync on SQLite and async on PostgreSQL. The other two pairs count as slow."""
    chosen = getattr(getattr(item, "callspec", None), "params", {})
    mode = chosen.get("rerun") or chosen.get("resume")
    if (chosen.get("database"), mode) in (("sqlite", "async"), ("postgres", "sync")):
        item.add_marker(pytest.mark.slow)
