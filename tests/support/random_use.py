"""Seeded graphs of every kind of node, and seeded things that an app does with a thread."""

import asyncio
import operator
import random
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableLambda
from langgraph.channels.delta import DeltaChannel
from langgraph.errors import EmptyInputError
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

THREAD = {"configurable": {"thread_id": "t"}}


def merged(held, updates):
    return sorted({*held, *(item for update in updates for item in update)})


def union(held, update):
    return merged(held, [update])


def latest(held, update):
    return update


class State(TypedDict, total=False):
    # Names the last input. Each entry of the log begins with it and with its node's name.
    run: Annotated[str, latest]
    log: Annotated[list, union]
    delta: Annotated[list, DeltaChannel(merged, snapshot_frequency=4)]
    count: Annotated[int, operator.add]


class Outage(Exception):
    pass


@task
def shout(text):
    return text.upper()


def update(name, state, said):
    seen = f"{state['run']} {name} {said} {len(state.get('log', []))} {len(state.get('delta', []))}"
    return {"log": [seen.ljust(120)], "delta": [seen], "count": 1}


def make_node(kind, name, word):
    def fail(state, config):
        if config["metadata"].get("trace_id") == "outage":
            raise Outage
        return update(name, state, word)

    def call(state):
        return update(name, state, shout(word).result() + interrupt(name))

    async def acall(state):
        return update(name, state, await shout(word) + interrupt(name))

    def loop(state):
        return Command(update=update(name, state, word), goto=[name] * (state["count"] % 3 == 0))

    def hand_off(state):
        handed = update(name, state, word)
        return Command(update=handed | {"log": state["log"] + handed["log"]}, graph=Command.PARENT)

    return {
        "plain": lambda state: update(name, state, word),
        "ask": lambda state: update(name, state, word + interrupt(name)),
        "ask twice": lambda state: update(name, state, word + interrupt(name) + interrupt(name)),
        "task": RunnableLambda(call, acall),
        "fail": fail,
        "loop": loop,
        "hand off": hand_off,
    }[kind]


def sending_twice(name):
    return lambda state: [Send(name, state), Send(name, {"run": state["run"]})]


def calling(subgraph):
    return lambda state: subgraph.invoke(state)


class Design:
    """`leaves` names its nodes that are no subgraph. The one named `edited` says another word."""

    def __init__(self, seed, edited=None, subgraphs_remember=True):
        self._chance, self._edited = random.Random(seed), edited
        self._subgraph_savers = [None, None, subgraphs_remember or None]
        self.leaves = []
        self._builder = self._build("", 0, alone=True)
        self._before, self._after = (
            [name for name in self._builder.nodes if self._chance.random() < 0.12] for _ in range(2)
        )

    def compile(self, saver):
        stops = {"interrupt_before": self._before, "interrupt_after": self._after}
        return self._builder.compile(saver, **stops)

    def _build(self, prefix, depth, alone):
        chance, builder, previous = self._chance, StateGraph(State), [START]
        for number in range(chance.randint(1, 4 - depth)):
            names = [f"{prefix}n{number}{side}" for side in "ab"[: chance.choice([1, 1, 2])]]
            sends = len(names) == len(previous) == 1 and chance.random() < 0.2
            # A failure cancels the tasks beside it, and which of them had finished is a race.
            solo = alone and len(names) == 1 and not sends
            kinds = ["plain", "plain", "ask", "ask twice", "task", *["fail"] * solo]
            kinds += ["hand off"] * (solo and depth > 0)
            kinds += ["subgraph", "called subgraph"] * (depth < 2 and not sends)
            kind_of = {name: chance.choice(kinds) for name in names}
            if solo and number == 3 - depth and chance.random() < 0.5:
                kind_of = {names[0]: "loop"}
            for name, kind in kind_of.items():
                node = self._node(kind, name, depth, solo)
                builder.add_node(name, node, defer=len(names) == 1 and chance.random() < 0.1)
                if sends:
                    builder.add_conditional_edges(previous[0], sending_twice(name), [name])
                else:
                    builder.add_edge(previous if previous[1:] else previous[0], name)
            previous = names
        return builder

    def _node(self, kind, name, depth, solo):
        if not kind.endswith("subgraph"):
            self.leaves.append(name)
            return make_node(kind, name, "new" if name == self._edited else "old")
        inner = self._build(f"{name}_", depth + 1, solo)
        compiled = inner.compile(self._chance.choice(self._subgraph_savers))
        return compiled if kind == "subgraph" else calling(compiled)


def open_interrupts(state):
    """Early LangGraph 1.2 also lists the questions of tasks that have finished."""
    return [one for task in state.tasks if not task.result for one in task.interrupts]


def act(graph, seed, may_travel, durabilities=("sync", "async", "async", "exit")):
    """Do one thing, chosen by the seed and the thread's state, and say what came of it."""
    chance, state = random.Random(seed), graph.get_state(THREAD)
    durability = chance.choice(durabilities)
    config = THREAD | {"metadata": {"trace_id": chance.choice(["outage", "well", "well"])}}
    action = chance.choice(["resume"] * 6 + ["input", "edit", "update", *["travel"] * may_travel])
    if not state.created_at or action == "input" or (action == "resume" and not state.tasks):
        given = {"run": seed, "count": 1}
    elif action == "edit":
        node = chance.choice([name for name in graph.nodes if name != START])
        graph.update_state(THREAD, {"log": [f"edit {seed}"], "delta": [seed]}, node)
        return "edited"
    elif action == "travel":
        given, config = None, config | chance.choice(list(graph.get_state_history(THREAD))).config
    elif action == "update":
        given = Command(update={"log": [f"update {seed}"]})
    elif asked := open_interrupts(state):
        first = min(one.value for one in asked)
        given = Command(resume={one.id: seed for one in asked if one.value == first})
    else:
        given = None
    try:
        if chance.random() < 0.5:
            result = graph.invoke(given, config, durability=durability)
        else:
            result = asyncio.run(graph.ainvoke(given, config, durability=durability))
    except (Outage, EmptyInputError) as error:
        return type(error)
    result = dict(result or {})
    return sorted(one.value for one in result.pop("__interrupt__", ())), result
