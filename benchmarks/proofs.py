"""Proving a refactoring for many paused threads, through the command and its sealed process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from langgraph_validated_saver.proof.seal import why_no_seal

from .bench import Bench, require, timed
from .report import Figures, duration, table, under

THREADS = 1_000
APP = """
import os, sys
from typing import TypedDict
from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_validated_saver import ValidatedSaver

class Model(SimpleChatModel):
    @property
    def _llm_type(self):
        return "counted"

    def _call(self, messages, *arguments, **options):
        with open("model-calls", "a") as calls:
            calls.write(".")
        return os.urandom(200).hex()

class State(TypedDict, total=False):
    topic: str
    text: str
    approved: bool

model = Model()

def draft(state):
    return {"text": model.invoke("Write about " + state["topic"]).content}

def review(state):
    return {"approved": interrupt(state["text"])}

builder = StateGraph(State).add_sequence([draft, review]).add_edge(START, "draft")
graph = builder.compile(ValidatedSaver(os.environ["DATABASE"]))
"""
REFACTORING = ('"Write about " + state["topic"]', '" ".join(["Write about", state["topic"]])')
PAUSE = """
import app, sys
for number in range(int(sys.argv[1])):
    app.graph.invoke({"topic": str(number)}, {"configurable": {"thread_id": str(number)}})
"""


def _python(folder: Path, database: str, *arguments: str) -> str:
    environment = {**os.environ, "DATABASE": database}
    command = [sys.executable, "-B", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    require(done.returncode == 0, f"a command failed: {done.stdout[:500]}{done.stderr[-500:]}")
    return done.stdout


def _childrens_cpu_seconds() -> float:
    spent = os.times()
    return spent.children_user + spent.children_system


def _row(bench: Bench, backend: str) -> list[str]:
    total = bench.sized(THREADS)
    with bench.database(backend) as database, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "app.py").write_text(APP)
        _python(folder, database, "-c", PAUSE, str(total))
        (folder / "app.py").write_text(APP.replace(*REFACTORING))
        command = "-m", "langgraph_validated_saver", "prove", "app:graph", "--json"
        before = _childrens_cpu_seconds()
        seconds, printed = timed(lambda: _python(folder, database, *command))
        cpu_seconds = _childrens_cpu_seconds() - before
        proofs = json.loads(printed)
        require(proofs["same"] == total, f"{proofs['same']} of {total} threads were proven")
        model_calls = len((folder / "model-calls").read_text()) - total
    times = under(seconds, 60), duration(cpu_seconds)
    return [f"{total:,}", backend, *times, f"{proofs['replays']:,}", str(model_calls)]


def proofs(bench: Bench) -> Figures:
    reason = why_no_seal()
    if reason:
        return Figures(f"Not measured: {reason}.")
    rows = [_row(bench, backend) for backend in bench.backends]
    return Figures(
        table(["Paused threads", "Database", "`prove`", "CPU", "Replays", "Model calls"], rows)
    )
