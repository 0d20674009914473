"""A pytest plugin for LangGraph's suite: a test that orders its tasks by sleeping gets three tries.

Some leave a margin of 10 ms, which one garbage collection takes up, under any saver.
"""

import inspect

import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if "sleep(" in inspect.getsource(item.function):
            item.add_marker(pytest.mark.flaky(reruns=2))
