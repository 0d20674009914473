"""The manual's recipe for abandoned threads, with several real workers at once."""

import os
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

from langgraph_validated_saver import ValidatedSaver
from tests.docs.pages import ROOT, blocks_of
from tests.runs.graphs import ask, chain, says, statuses
from tests.support.forked import PROCESSES, exit_code_of, running

ORDERS = [f"order-{number}" for number in range(12)]


def shipping(saver, label="packed"):
    def ship(state, config):
        config["configurable"].get("before_shipping", lambda: None)()
        name = config["configurable"]["thread_id"]
        if name == "broken":
            raise RuntimeError("out of boxes")
        with open(state["value"], "a") as log:
            print(name, file=log)

    return chain(saver, pack=says(label), ship=ship, ask=ask)


def die_with_runs_under_way(database, log):
    saver, names = ValidatedSaver(database), [*ORDERS, "broken", "stale"]
    all_begun = threading.Barrier(len(names), lambda: os.kill(os.getpid(), signal.SIGKILL))
    runs = []
    for name in names:
        graph = shipping(saver, "boxed" if name == "stale" else "packed")
        config = {"configurable": {"thread_id": name, "before_shipping": all_begun.wait}}
        arguments = {"input": {"value": log}, "config": config, "durability": "sync"}
        runs.append(threading.Thread(target=graph.invoke, kwargs=arguments))
        runs[-1].start()
    runs[0].join()


def pick_up_as_the_manual_says(database, together):
    blocks = blocks_of(ROOT / "docs/workers.md")
    recipe = {}
    exec(next(b.text for b in blocks if b.text.startswith("# recovery.py")), recipe)
    saver = ValidatedSaver(database)
    together.wait(60)
    recipe["pick_up"](saver, shipping(saver))


def test_three_workers_finish_each_abandoned_thread_once(saver, database, tmp_path):
    log = str(tmp_path / "shipped")
    assert exit_code_of(die_with_runs_under_way, database, log) == -signal.SIGKILL
    assert set(statuses(saver).values()) == {"abandoned"}

    together = PROCESSES.Barrier(3)
    with ExitStack() as stack:
        start = pick_up_as_the_manual_says, database, together
        for worker in [stack.enter_context(running(*start)) for _ in range(3)]:
            worker.join()
            assert worker.exitcode == 0

    assert sorted(Path(log).read_text().split()) == sorted(ORDERS)
    assert statuses(saver) == {
        **dict.fromkeys(ORDERS, "paused"),
        **{"broken": "failed", "stale": "abandoned"},
    }
