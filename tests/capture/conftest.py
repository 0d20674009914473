import sys
from functools import partial

import pytest

from langgraph_validated_saver import ValidatedSaver
from tests.capture import programs


@pytest.fixture
def load(tmp_path):
    yield partial(programs.load, tmp_path)
    for name in [name for name in sys.modules if name.startswith("program_")]:
        del sys.modules[name]


@pytest.fixture
def saver():
    """Fingerprints know no database, so one kind is enough here."""
    with ValidatedSaver() as saver:
        yield saver
