"""A tuner run that logs each trial it starts, and can die in the middle of one."""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from examples.tuner import build_graph
from langgraph_validated_saver import ValidatedSaver

SPACE = {"x": [-4.0, 4.0], "y": [0.0, 3.0]}


def bowl(params):
    return (params["x"] - 1) ** 2 + (params["y"] - 2) ** 2


@dataclass(frozen=True)
class LoggedBowl:
    log: Path
    fatal_calls: tuple[int, ...] = ()

    def __call__(self, params):
        with self.log.open("a") as file:
            print(json.dumps(params), file=file)
        if len(self.calls()) in self.fatal_calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return bowl(params)

    def calls(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def run_tuner(database, config, state, objective):
    build_graph(ValidatedSaver(database), objective).invoke(state, config)
