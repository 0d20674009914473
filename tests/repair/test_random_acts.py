"""Random graphs whose nodes send requests, under random edits, failures and kills.

No request arrives twice unless `allow=` names its node, and the repaired state is a fresh run's.
"""

import itertools
import os
import random
import signal
import sys
from collections import Counter

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_validated_saver import SideEffectError, ValidatedSaver
from tests.repair.test_random_graphs import HEAD, KEYS, edit, random_node
from tests.support.forked import exit_code_of
from tests.support.releases import CONFIG, App, Crash

SEEDS = range(int(os.environ.get("REPAIR_SEEDS", "20")))
GIVEN = {**dict.fromkeys(KEYS, 1), "turns": 0, "log": []}
# In place of `ran`. A new node, or one with an odd number, sends a request. Others only compute.
WORK = """
import sys
def work(what):
    sys.audit("a node begins")
    if what[0].startswith("new") or int(what[0][-1]) % 2:
        post(f"{what[0]}/{zlib.crc32(repr(what).encode())}")
        sys.audit("a request has arrived")
"""
REFUSED, FAILED = 2, 3


def repair_until(kind, moment, kills, folder, source, allow):
    """In a process of its own: a repair that fails or is killed, if it gets to that moment."""
    moments = itertools.count()

    def stop(event, _):
        if event == kind and next(moments) == moment:
            if kills:
                os.kill(os.getpid(), signal.SIGKILL)
            raise Crash

    sys.addaudithook(stop)
    with ValidatedSaver(folder.parent / "runs.db") as saver:
        folder.mkdir()
        try:
            saver.rerun(App(folder, saver).release(source), CONFIG, allow=allow, force=True)
        except SideEffectError:
            sys.exit(REFUSED)
        except Crash:
            sys.exit(FAILED)


def node_of(path):
    return path.split("/")[0].removesuffix("_job")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_act_arrives_twice_unasked(tmp_path, world, server, seed):
    chance = random.Random(seed)
    names = [*(f"n{number}" for number in range(chance.randint(3, 7))), "__end__"]
    nodes = [random_node(chance, name, names[i + 1 :]) for i, name in enumerate(names[:-1])]
    head = world + WORK + HEAD.format(log="operator.add")

    def release():
        body = "".join(node.source() for node in nodes).replace("ran(", "work(")
        return app.release(f'{head}{body}builder.add_edge(START, "n0")\n')

    def arrived():
        found = Counter(one.removeprefix("POST /") for one in server.requests)
        server.requests.clear()
        return found

    with ValidatedSaver(tmp_path / "runs.db") as saver:
        app = App(tmp_path, saver)
        release().invoke(GIVEN, CONFIG)
        at_first = arrived()
        for _ in range(chance.randint(2, 3)):
            edit(chance, nodes)
        graph = release()
        expected = app.compile(InMemorySaver()).invoke(GIVEN, CONFIG)
        needed, before = arrived(), app.state().values

        allow, sent = [], Counter()
        for attempt in range(2 * len(nodes) + 6):
            is_done = False
            if attempt < 6 and chance.random() < 0.5:
                kind = chance.choice(["a node begins", *["a request has arrived"] * 2])
                stop = kind, chance.choice([0, 0, 1, 3]), chance.random() < 0.7
                code = exit_code_of(repair_until, *stop, tmp_path / str(attempt), app.source, allow)
                assert code in (0, REFUSED, FAILED, -signal.SIGKILL)
                is_done, newly_allowed = code == 0, []
            else:
                try:
                    saver.rerun(graph, CONFIG, allow=allow, force=True)
                    is_done, newly_allowed = True, []
                except SideEffectError as refusal:
                    newly_allowed = refusal.nodes
            allowed = set(map(node_of, allow))
            now = arrived()
            sent += now
            for request in now:
                if node_of(request) not in allowed:
                    assert node_of(request) not in map(node_of, at_first)
                    assert sent[request] <= needed[request]
            if is_done:
                break
            assert app.state().values == before
            allow += newly_allowed

        assert app.state().values == expected
        assert not saver.check(graph, CONFIG).stale
        # The world holds what a fresh run would have done, and nothing else but what was allowed.
        assert not needed - (at_first + sent)
        assert set(map(node_of, (at_first + sent) - needed)) <= allowed
        assert saver.verify() == []
