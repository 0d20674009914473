"""Random deterministic graphs under random edits: a repair must equal a fresh run."""

import os
import random
from collections import Counter
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_validated_saver import ValidatedSaver
from tests.support.releases import CONFIG, App

SEEDS = range(int(os.environ.get("REPAIR_SEEDS", "60")))
KEYS = "abcde"
HEAD = """
import zlib
def extend(held, writes):
    return [*held, *(item for write in writes for item in write)]
def latest(held, new):
    return new
class State(TypedDict):
    a: Annotated[int, latest]
    b: Annotated[int, latest]
    c: Annotated[int, latest]
    d: Annotated[int, lambda held, new: max(held, new)]
    e: Annotated[int, operator.add]
    turns: Annotated[int, operator.add]
    log: Annotated[list, {log}]
class Inner(TypedDict):
    a: Annotated[int, latest]
    b: Annotated[int, latest]
builder = StateGraph(State)
"""


@dataclass
class Node:
    name: str
    kind: str
    reads: list
    writes: str
    constant: int
    targets: list
    threshold: int

    def source(self):
        name, (first, *others) = self.name, self.targets
        seen = "".join(f'state["{key}"], ' for key in self.reads)
        code = self.constant, *(self.targets if self.kind == "goto" else ())
        note = f"ran(({name!r}, {code}, seen))"
        value = f"(sum(seen) + {self.constant}) % 3"
        update = f'{{"{self.writes}": {value}, "log": [{name!r}]}}'
        choice = f'{first!r} if state["{self.writes}"] < {self.threshold} else {self.targets[-1]!r}'
        if self.kind == "whole":
            seen = "zlib.crc32(repr(sorted(state.items())).encode()), "
        elif self.kind == "goto":
            update = (
                f"Command(update={update}, goto={first!r} if {value} else {self.targets[-1]!r})"
            )
        elif self.kind == "loop":
            update = f'{{"{self.writes}": {value}, "turns": 1}}'
            choice = f'{name!r} if state["turns"] <= {self.threshold} else {first!r}'
        elif self.kind == "subgraph":
            seen, update = 'state["a"], ', f'{{"b": {value}}}'
        elif self.kind == "send":
            seen, update = 'state["n"], ', f'{{"log": [{value}]}}'
        lines = [
            f"def {name}(state):",
            f"    seen = ({seen})",
            f"    {note}",
            f"    return {update}",
        ]
        if self.kind == "subgraph":
            tail = '("tail", lambda state: {"a": state["b"]})'
            lines.append(f"builder.add_node({name!r}, chain(Inner, {name}, {tail}).compile())")
        elif self.kind == "send":
            sends = (
                f'[Send("{name}_job", {{"n": n}}) for n in range(1 + state["{self.writes}"] % 3)]'
            )
            lines += [
                f'builder.add_node({name!r}, lambda state: None).add_node("{name}_job", {name})',
                f'builder.add_conditional_edges({name!r}, lambda state: {sends}, ["{name}_job"])',
            ]
            name += "_job"
        else:
            ends = f", destinations={tuple(self.targets)}" if self.kind == "goto" else ""
            lines.append(f"builder.add_node({name}{ends})")
        if self.kind in ("router", "loop"):
            ends = [name, *self.targets]
            lines.append(f"builder.add_conditional_edges({name!r}, lambda state: {choice}, {ends})")
        elif self.kind != "goto":
            lines += [f"builder.add_edge({name!r}, {target!r})" for target in (first, *others)]
        return "\n".join(lines) + "\n"


def random_node(chance, name, later):
    kinds = ["plain", "plain", "whole", "router", "goto", "loop", "subgraph", "send"]
    reads = chance.sample(KEYS, chance.randint(0, 2))
    targets = [later[0], *chance.sample(later[1:], min(len(later) - 1, chance.randint(0, 1)))]
    numbers = chance.randint(0, 5), targets, chance.randint(1, 2)
    return Node(name, chance.choice(kinds), reads, chance.choice(KEYS), *numbers)


def edit(chance, nodes):
    index = chance.randrange(len(nodes))
    node, kind = nodes[index], chance.choice(["constant", "constant", "route", "insert", "skip"])
    if kind == "constant":
        node.constant += chance.choice([1, 3])  # Three more gives the same output.
    elif kind == "route":
        node.threshold = 3 - node.threshold
        node.targets.reverse()
    elif kind == "insert":
        nodes.insert(index + 1, random_node(chance, f"new{len(nodes)}", node.targets))
        node.targets = [nodes[index + 1].name]
    else:
        node.targets = [chance.choice([*(n.name for n in nodes[index + 1 :]), "__end__"])]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_repair_equals_a_fresh_run_and_repeats_nothing(tmp_path, seed):
    chance = random.Random(seed)
    names = [*(f"n{number}" for number in range(chance.randint(3, 7))), "__end__"]
    nodes = [random_node(chance, name, names[i + 1 :]) for i, name in enumerate(names[:-1])]
    head = HEAD.format(log=chance.choice(["operator.add", "DeltaChannel(extend)"]))
    app = App(tmp_path, ValidatedSaver())

    def release():
        body = "".join(node.source() for node in nodes)
        return app.release(f'{head}{body}builder.add_edge(START, "n0")\n')

    given = {**dict.fromkeys(KEYS, 1), "turns": 0, "log": []}
    pause = chance.choice([None, None, [chance.choice(names[1:-1])]])
    release().invoke(given, CONFIG, interrupt_before=pause)
    on_record = Counter(app.calls())

    for last in (False, True):
        edit(chance, nodes)
        options = {"input": {**given, "a": seed % 3}} if chance.random() < 0.2 else {}
        given = options.get("input", given)
        graph = release()
        expected = app.compile(InMemorySaver()).invoke(given, CONFIG)
        needed = Counter(app.calls())
        was_paused = bool(app.state().next) or bool(app.saver.threads("paused"))

        app.saver.plan(graph, CONFIG, **options)
        app.saver.rerun(graph, CONFIG, force=True, **options)
        redone = Counter(app.calls())

        assert not app.saver.check(graph, CONFIG).stale
        assert not redone - needed
        if not was_paused:
            assert app.state().values == expected
            assert redone == needed - on_record
            on_record = needed
        elif last:
            assert graph.invoke(None, CONFIG) == expected
        else:
            assert not redone - (needed - on_record)
            on_record = (on_record + redone) & needed
    assert app.saver.verify() == []
