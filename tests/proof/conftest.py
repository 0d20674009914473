"""An app whose releases are proven, with the replay in this process or in a sealed one."""

import pickle
import textwrap

import pytest

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.proof import process
from langgraph_validated_saver.proof.replay import Replay
from langgraph_validated_saver.storage.codec import Codec
from tests.support.http_server import server  # noqa: F401
from tests.support.releases import App

PRELUDE = """
import datetime, httpx, pathlib, time, uuid
from langchain_core.tools import tool
from tests.proof.models import Scripted

class State(TypedDict, total=False):
    text: str
    out: object
    log: Annotated[list, operator.add]

def finish(state):
    ran("finish")

def graph_of(*nodes, schema=State):
    return chain(schema, *nodes, finish)

llm = Scripted()
"""


class Unsealed:
    """Replays in this process, which is quick. test_command.py and test_seal.py use the seal."""

    def __init__(self, load, limits):
        graph = load()
        self.captures = graph.checkpointer.fingerprint(graph).capture

    def replay(self, job, release):
        replay = Replay(self.captures, Codec(), pickle.loads(pickle.dumps(job)))
        replay.run()
        return replay.finding

    def close(self):
        pass


class ProvenApp(App):
    def start(self, source, **options):
        source = PRELUDE + textwrap.dedent(source)
        return self.release(source, **{"interrupt_before": ["finish"], **options})

    def prove(self, *threads, **options):
        return self.saver.prove(self.graph, threads or "t", load=lambda: self.graph, **options)

    def outcome(self, *edit, **options):
        """Edit the app, prove its thread, and give the outcome with the reasons."""
        self.edit(*edit)
        [proof] = self.prove(**options).threads
        return f"{proof.outcome}: {'; '.join(node.reason for node in proof.nodes if node.reason)}"


@pytest.fixture
def unsealed(monkeypatch):
    pytest.importorskip("time_machine")
    monkeypatch.setattr(process, "SealedProcess", Unsealed)


@pytest.fixture
def app(tmp_path, unsealed):
    with ValidatedSaver(":memory:", record=True) as saver:
        yield ProvenApp(tmp_path, saver)
