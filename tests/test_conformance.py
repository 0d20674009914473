"""LangGraph's conformance suite, which also reports success when it has run nothing."""

from importlib import import_module

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.capabilities import Capability

# How many tests each capability has in release 0.0.2. A later one may add to them.
AT_LEAST = {
    "put": 17,
    "put_writes": 10,
    "get_tuple": 10,
    "list": 16,
    "delete_thread": 5,
    "delete_for_runs": 7,
    "copy_thread": 8,
    "prune": 8,
}


@pytest.mark.parametrize("capability", sorted({*AT_LEAST, *(each.value for each in Capability)}))
async def test_capability(saver, capability):
    @checkpointer_test(name="ValidatedSaver")
    async def registered():
        yield saver

    result = (await validate(registered, capabilities={capability})).results[capability]
    spec = import_module(f"langgraph.checkpoint.conformance.spec.test_{capability}")
    assert result.detected
    assert result.failures == []
    assert result.tests_passed == len(getattr(spec, f"ALL_{capability.upper()}_TESTS"))
    assert result.tests_passed >= AT_LEAST[capability]
