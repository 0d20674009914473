"""Past a stated limit, a run is refused quickly, in little memory, and with the remedy."""

import sys

import pytest

from tests.support.processes import run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="It caps memory and CPU time by rlimit."),
]

PAST_A_LIMIT = {
    "more than 5,000,000 items": "VALUE = [0] * 5_000_001",
    "holds more than 5,000,000": "VALUE = [[0] * 1000 for _ in range(5001)]",
    "more than 5,000 functions, models": "VALUE = [(lambda: 1) for _ in range(5001)]",
    "more than 5,000 functions and classes": (
        "wrap = lambda f: lambda: f() + 1\nVALUE = None\n"
        "for _ in range(20_000): VALUE = wrap(VALUE)"
    ),
    "levels deep": (
        "from functools import partial\nVALUE = None\n"
        "for _ in range(500): VALUE = partial(print, VALUE)"
    ),
    "subgraphs over 100 deep": (
        "from tests.capture.programs import START, State, StateGraph\nVALUE = lambda state: {}\n"
        "for _ in range(101):\n"
        "    VALUE = StateGraph(State).add_node('in', VALUE).add_edge(START, 'in').compile()"
    ),
}
RUN = """
import pathlib, resource, sys
import psutil
from langgraph_validated_saver import UsageError, ValidatedSaver, declare
from tests.capture.programs import CONFIG, graph_of, load

def cap(megabytes, seconds):
    process = psutil.Process()
    memory = process.memory_info().data + megabytes * 2**20
    resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.RLIM_INFINITY))
    used = int(sum(process.cpu_times()[:2]))
    resource.setrlimit(resource.RLIMIT_CPU, (used + seconds, resource.RLIM_INFINITY))

for setup in sys.argv[2:]:
    source = setup + "\\nnode = lambda state: {'out': VALUE is None}"
    node = load(pathlib.Path(sys.argv[1]), source).node
    with ValidatedSaver() as saver:
        graph = graph_of(node, saver)
        cap(megabytes=400, seconds=15)
        try:
            graph.invoke({}, CONFIG)
        except UsageError as error:
            print(error)
        assert saver.get_tuple(CONFIG) is None
        graph_of(declare(ignore=["VALUE"])(node), saver).invoke({}, CONFIG)
        if "StateGraph" not in setup:  # A subgraph's nodes count in their own right.
            graph_of(declare(auto=False)(node), saver).invoke({}, CONFIG)
"""


def test_each_limit_refuses_the_run_and_its_remedy_lets_it_go_on(tmp_path):
    said = run_python(RUN, tmp_path, *PAST_A_LIMIT.values()).splitlines()

    assert len(said) == len(PAST_A_LIMIT)
    for limit, message in zip(PAST_A_LIMIT, said, strict=True):
        assert limit in message
        assert "ignore=" in message
