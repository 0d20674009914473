import pytest

from tests.support.releases import App


@pytest.fixture
def app(tmp_path, saver):
    return App(tmp_path, saver)
