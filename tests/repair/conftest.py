import asyncio

import pytest

from tests.support.releases import CONFIG, App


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
