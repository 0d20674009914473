"""A recorder by itself, and an app on a real saver."""

from contextlib import contextmanager

import pytest

from langgraph_validated_saver.runs.trace import hooks
from langgraph_validated_saver.runs.trace.recorder import Recorder, at
from langgraph_validated_saver.storage.codec import Codec
from tests.support.http_server import server  # noqa: F401
from tests.support.releases import App


@pytest.fixture
def recording():
    """`with recording() as recorder:` traces its block as if that were a task."""
    hooks.install()

    @contextmanager
    def record(keeps_all=False, earlier=None, interceptor=None):
        recorder = Recorder(Codec(), keeps_all)
        if earlier:
            recorder.continue_from(earlier)
        if interceptor:
            recorder.interceptors.append(interceptor)
        with at(recorder.begin()):
            try:
                yield recorder
            finally:
                recorder.end()

    return record


@pytest.fixture
def app(tmp_path, saver):
    return App(tmp_path, saver)
