"""A release goes out and is rolled back under traffic, with real workers on PostgreSQL."""

import json
import os
import random
import shlex
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from langgraph_validated_saver import ValidatedSaver
from tests.support.processes import ROOT, start_python

SERVICE = """
import os
from typing import TypedDict

import psycopg
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_validated_saver import ValidatedSaver

GREETING = "Hello"


class State(TypedDict, total=False):
    order: str
    text: str
    approvals: int


def draft(state):
    return {"text": f"{GREETING}, about {state['order']}", "approvals": 0}


def review(state):
    return {"approvals": state["approvals"] + interrupt(state["text"])}


def pay(state):
    with psycopg.connect(os.environ["DATABASE"]) as connection:
        row = state["order"], state["approvals"]
        connection.execute("INSERT INTO payments VALUES (%s, %s)", row)


saver = ValidatedSaver(os.environ["DATABASE"], version="VERSION")
builder = StateGraph(State).add_sequence([draft, ("clerk", review), ("manager", review), pay])
graph = builder.add_edge(START, "draft").compile(saver, name="refunds")
"""
WORKER = """
    import json, sys
    from langgraph.types import Command
    from service import graph

    for line in sys.stdin:
        order, question = json.loads(line)
        given = Command(resume={question: 1}) if question else {"order": order}
        try:
            asked = graph.invoke(given, {"configurable": {"thread_id": order}}).get("__interrupt__")
            print(json.dumps({"question": asked and asked[0].id}))
        except Exception as error:
            print(json.dumps({"error": repr(error)}))
"""


def send(worker, order, question):
    print(json.dumps([order, question]), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


class Traffic:
    """Starts orders and clicks Approve without a break, on whichever workers are in service."""

    def __init__(self):
        self.workers, self.waiting, self.started = [], [], []
        self.errors, self.served = [], Counter()
        self.is_over = False
        self._progress = threading.Condition()

    def run(self):
        chance = random.Random(0)
        while self.waiting or not self.is_over:
            while len(self.waiting) < 12 and not self.is_over:
                self.started.append(f"order {len(self.started)}")
                self.waiting.append((self.started[-1], None, None))
            order, question, drafted_by = self.waiting.pop(chance.randrange(len(self.waiting)))
            version, worker = chance.choice(self.workers)
            reply = send(worker, order, question)
            if reply.get("question"):
                self.waiting.append((order, reply["question"], drafted_by or version))
            errors = [reply["error"]] if "error" in reply else []
            if question and chance.random() < 0.2:  # A double click, which any worker may get.
                again = send(chance.choice(self.workers)[1], order, question)
                errors += [] if again.get("error", "").startswith("StaleAnswerError") else [again]
            with self._progress:
                self.errors += errors
                self.served[drafted_by, version] += 1
                self._progress.notify_all()

    def shift_to(self, *workers, until):
        """Returns once each (release that drafted, release that took the click) has happened."""
        with self._progress:
            self.workers, before = list(workers), self.served.copy()

            def has_happened():
                return self.errors or all((self.served - before)[pair] >= 2 for pair in until)

            assert self._progress.wait_for(has_happened, timeout=60), self.served


@pytest.mark.slow
def test_no_click_is_refused_or_applied_twice(postgres_url, tmp_path):
    environment = {"DATABASE": postgres_url, "PYTHONPATH": str(ROOT)}
    for version, greeting in [("1", "Hello"), ("2", "Dear customer")]:
        (tmp_path / version).mkdir()
        source = SERVICE.replace("VERSION", version).replace("Hello", greeting)
        (tmp_path / version / "service.py").write_text(source)

    def pipeline(*arguments, status=0):
        command = [sys.executable, "-m", "langgraph_validated_saver", *arguments]
        env = {**os.environ, **environment}
        done = subprocess.run(command, cwd=tmp_path / "2", env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    traffic = Traffic()
    with ExitStack() as stack:
        database = stack.enter_context(psycopg.connect(postgres_url, autocommit=True))
        database.execute("CREATE TABLE payments (name text, approvals int)")

        def worker(version):
            started = start_python(WORKER, cwd=tmp_path / version, env=environment)
            return version, stack.enter_context(started)

        old_a, old_b, new_a, new_b = map(worker, "1122")
        traffic.workers = [old_a, old_b]
        clicking = stack.enter_context(ThreadPoolExecutor(1)).submit(traffic.run)
        stack.callback(setattr, traffic, "is_over", True)
        traffic.shift_to(old_a, old_b, until=[("1", "1")])

        report = pipeline("check", "service:graph", status=1)
        (advice,) = {
            line[line.index("accept-change") :]
            for line in report.splitlines()
            if "accept-change" in line
        }
        pipeline(*shlex.split(advice))
        pipeline("check", "service:graph")

        traffic.shift_to(old_a, old_b, new_a, until=[("1", "2"), ("2", "1")])
        traffic.shift_to(new_a, new_b, until=[("2", "2"), (None, "2")])
        traffic.shift_to(old_a, old_b, until=[("2", "1"), ("1", "1")])
        traffic.is_over = True
        clicking.result(timeout=120)

        assert traffic.errors == []
        paid = database.execute("SELECT name, approvals FROM payments").fetchall()
    assert sorted(paid) == sorted((order, 2) for order in traffic.started)
    with ValidatedSaver(postgres_url) as saver:
        assert {len(saver.answers(order)) for order in traffic.started[-30:]} == {2}
        assert [release.unfinished for release in saver.releases()] == [0, 0]
