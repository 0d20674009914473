import pytest

from tests.runs.graphs import Caller


@pytest.fixture(params=["sync", "async"])
def via(request):
    """`via(graph).invoke(…)` calls `invoke`, and in the test's second run `ainvoke`."""
    return lambda target: Caller(target, request.param == "async")
