"""Random answers among repairs, failures and kills, against a model of what each sender was given.

Every answer is a token of its own. A node logs each (token, question) that `interrupt()` returns,
so the log shows where each answer went, also in a process that is then killed.
"""

import itertools
import json
import operator
import os
import random
import signal
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_validated_saver import (
    RepairError,
    StaleCheckpointError,
    ThreadBusyError,
    ValidatedSaver,
    declare,
)
from tests.runs.graphs import T
from tests.support.forked import exit_code_of

IGNORED = ["TEST_FAULT", "TEST_LOG"]
PLACES = ["before first", "after first", "after left", "after right", "after again", "before pay"]
REFUSALS = (StaleCheckpointError, ThreadBusyError)


class Order(TypedDict, total=False):
    number: int
    amount: int
    answers: Annotated[list, operator.add]


def log(*entry):
    descriptor = os.open(os.environ["TEST_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps(entry).encode() + b"\n")
    os.close(descriptor)


def may_break(place):
    if os.environ.get("TEST_FAULT") == f"kill {place}":
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("TEST_FAULT") == f"fail {place}":
        raise ConnectionError(place)


def asks(*names):
    @declare(side_effects=False)
    def node(state):
        answers = []
        for name in names:
            may_break(f"before {name}")
            question = f"{name}: pay {state['amount']} for order {state['number']}?"
            answers.append(interrupt(question))
            log("answered", answers[-1], question)
            may_break(f"after {name}")
        return {"answers": answers}

    return node


def pay(state):
    may_break("before pay")
    log("paid", state["number"], state["amount"])


def build(saver, amount):
    """first, then left beside a subgraph that asks twice, then pay."""
    inner = StateGraph(Order).add_node("twice", asks("right", "again")).add_edge(START, "twice")
    builder = StateGraph(Order).add_node("quote", lambda state: {"amount": amount})
    builder.add_node("first", asks("first")).add_node("left", asks("left"))
    builder.add_node("inner", inner.compile()).add_node(pay)
    builder.add_edge(START, "quote").add_edge("quote", "first")
    builder.add_edge("first", "left").add_edge("first", "inner").add_edge(["left", "inner"], "pay")
    return builder.compile(saver)


def send_in_another_process(database, amount, resume, environment):
    os.environ.update(environment)
    graph = build(ValidatedSaver(database, ignore=IGNORED), amount)
    with suppress(*REFUSALS, RuntimeError):
        result = graph.invoke(Command(resume=resume), T, durability="sync")
        for question in result.get("__interrupt__", ()):
            log("returned", question.value, None)


class Service:
    """Two workers and a repair job on one thread, and the model of what they were given."""

    def __init__(self, database, savers, chance, monkeypatch):
        self.database, self.chance, self.monkeypatch = database, chance, monkeypatch
        *self.workers, self.job = savers
        self.amount = 10
        self.numbers = itertools.count()
        # Every question that a page has ever shown. An old one makes a late click.
        self.pages = []
        # The questions that a run has returned to the app. A bare answer may go to any of them.
        self.returned = set()
        # By token: the questions that its sender had been given.
        self.meant_for = {}

    def invoke(self, given, worker=None):
        graph = build(worker or self.chance.choice(self.workers), self.amount)
        try:
            result = graph.invoke(given, T)
        except REFUSALS:
            return
        except RuntimeError as error:
            assert "multiple pending interrupts" in str(error)
            return
        self.returned.update(question.value for question in result.get("__interrupt__", ()))

    def new_answer(self):
        """What a reviewer sends: by id from a fresh or an old page, or bare."""
        token = f"token {next(self.numbers)}"
        shown = self.job.questions("t")
        self.pages += shown
        if self.chance.random() < 0.35 or not self.pages:
            self.returned.update(text for kind, text, _ in self.entries() if kind == "returned")
            self.meant_for[token] = set(self.returned)
            return token
        question = self.chance.choice(shown if shown and self.chance.random() < 0.8 else self.pages)
        self.meant_for[token] = {question.value}
        return {question.id: token}

    def answer(self):
        self.invoke(Command(resume=self.new_answer()))

    def click_twice(self):
        answer = self.new_answer()
        if isinstance(answer, dict):
            with ThreadPoolExecutor() as pool:
                list(pool.map(self.invoke, [Command(resume=answer)] * 2, self.workers))
        self.invoke(Command(resume=answer))

    def fail(self):
        answer = self.new_answer()
        try:
            with self.monkeypatch.context() as patch:
                patch.setenv("TEST_FAULT", f"fail {self.chance.choice(PLACES)}")
                self.invoke(Command(resume=answer))
        except ConnectionError:
            self.retry(answer)

    def kill(self):
        answer, fault = self.new_answer(), f"kill {self.chance.choice(PLACES)}"
        environment = {"TEST_LOG": os.environ["TEST_LOG"], "TEST_FAULT": fault}
        code = exit_code_of(
            send_in_another_process, self.database, self.amount, answer, environment
        )
        assert code in (0, -signal.SIGKILL)
        if code:
            self.retry(answer)

    def retry(self, answer):
        self.invoke(self.chance.choice([Command(resume=answer), None]))

    def deploy(self):
        self.amount += 1
        if self.chance.random() < 0.3:
            self.answer()
        with suppress(RepairError):
            self.job.rerun(build(self.job, self.amount), T)

    def pick_up(self):
        self.invoke(None)

    def begin_if_done(self):
        if not build(self.job, self.amount).get_state(T).tasks:
            self.invoke({"number": next(self.numbers)})

    def entries(self):
        with open(os.environ["TEST_LOG"]) as file:
            return [json.loads(line) for line in file]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_no_answer_goes_astray_or_is_applied_twice(database, seed, tmp_path, monkeypatch):
    (tmp_path / "log").touch()
    monkeypatch.setenv("TEST_LOG", str(tmp_path / "log"))
    chance = random.Random(seed)
    with ExitStack() as stack:
        savers = [stack.enter_context(ValidatedSaver(database, ignore=IGNORED)) for _ in range(3)]
        service = Service(database, savers, chance, monkeypatch)
        moves = [service.answer, service.click_twice, service.fail, service.kill]
        moves += [service.deploy, service.pick_up]
        for move in chance.choices(moves, weights=[6, 3, 5, 2, 2, 1], k=50):
            service.begin_if_done()
            move()

    reached = defaultdict(set)
    for kind, token, question in service.entries():
        if kind == "answered":
            reached[token].add(question)
    assert len(reached) >= 10
    for token, questions in reached.items():
        assert len(questions) == 1, f"{token} was applied twice"
        assert questions <= service.meant_for[token], f"{token} went astray"

    answered = set().union(*reached.values())
    payments = [(number, amount) for kind, number, amount in service.entries() if kind == "paid"]
    assert len(payments) == len(dict(payments)), "an order was paid twice"
    for (number, amount), name in itertools.product(payments, ["first", "left", "right", "again"]):
        assert f"{name}: pay {amount} for order {number}?" in answered
