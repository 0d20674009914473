import pytest

from langgraph_validated_saver import ValidatedSaver
from tests.support.releases import App


@pytest.fixture
def app(tmp_path, saver):
    return App(tmp_path, saver)


@pytest.fixture
def deploy(request, tmp_path):
    """Loads a source with edits, under a new saver with these options, as a new worker would.

    On SQLite, or on each database for a test that also takes `database`.
    """
    each = "database" in request.fixturenames
    location = request.getfixturevalue("database" if each else "sqlite_path")
    savers = []

    def deploy(source, *old_and_new, name=None, **options):
        for old, new in zip(old_and_new[::2], old_and_new[1::2], strict=True):
            assert old in source, old
            source = source.replace(old, new)
        savers.append(ValidatedSaver(location, **options))
        release = App(tmp_path, savers[-1])
        release.release(source, **({"name": name} if name else {}))
        return release

    yield deploy
    for saver in savers:
        saver.close()
