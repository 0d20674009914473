import math
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from examples.tuner import build_graph, initial_state
from examples.tuner.__main__ import tune
from examples.tuner.objective import tracking_error
from examples.tuner.strategies import STRATEGIES
from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.testing import assert_stale, new_thread_config
from tests.support.forked import exit_code_of
from tests.support.tuning import SPACE, LoggedBowl, bowl, run_tuner


@pytest.fixture
def search(validated_saver):
    def run(strategy, budget, objective=bowl, seed=0):
        state = initial_state(strategy, budget, seed, SPACE)
        return build_graph(validated_saver, objective).invoke(state, new_thread_config())

    return run


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_killed_twice_repeats_no_finished_trial(strategy, search, tmp_path, thread_config):
    database, objective = tmp_path / "tuner.db", LoggedBowl(tmp_path / "log", fatal_calls=(8, 14))
    inputs = [initial_state(strategy, 16, space=SPACE), None, None]

    codes = [exit_code_of(run_tuner, database, thread_config, i, objective) for i in inputs]

    assert codes == [-signal.SIGKILL, -signal.SIGKILL, 0]
    unbroken = search(strategy, 16)
    points = [trial["params"] for trial in unbroken["trials"]]
    # Only the two trials that the kills cut short are begun again.
    assert objective.calls() == points[:8] + points[7:13] + points[12:]
    assert len({tuple(point.values()) for point in points}) == 16
    with ValidatedSaver(database) as saver:
        assert build_graph(saver, objective).get_state(thread_config).values == unbroken


def test_trials_of_an_edited_objective_are_refused_until_accepted(tmp_path, thread_config):
    database, objective = tmp_path / "tuner.db", LoggedBowl(tmp_path / "log", fatal_calls=(4,))
    exit_code_of(run_tuner, database, thread_config, initial_state("grid", 9, 0, SPACE), objective)

    with ValidatedSaver(database) as saver:
        edited = build_graph(saver, lambda params: -1.0)
        assert_stale(edited, thread_config, "search")
        with pytest.raises(StaleCheckpointError):
            edited.invoke(None, thread_config)
        saver.accept(edited, thread_config, reason="The old losses still hold.")
        trials = edited.invoke(None, thread_config)["trials"]

    assert [trial["loss"] == -1 for trial in trials] == [False] * 3 + [True] * 6


def test_the_command_goes_on_after_a_kill_from_outside(tmp_path, validated_saver):
    database = tmp_path / "tuner.db"
    command = [sys.executable, "-m", "examples.tuner", "--trials=24", f"--db={database}"]
    options = {"cwd": Path(__file__).parents[2], "text": True, "stdout": subprocess.PIPE}
    with ValidatedSaver(database) as saver, subprocess.Popen(command, **options) as first:
        while first.poll() is None and not any(row.progress for row in saver.threads()):
            time.sleep(0.01)
        first.kill()
    assert first.returncode == -signal.SIGKILL

    second = subprocess.run(command, check=True, **options).stdout

    assert 0 < int(re.search(r"Resumed from trial (\d+)", second)[1]) < 24
    assert "24/24" in second
    assert second.splitlines()[-1] == tune(validated_saver, initial_state("random", 24))


def test_a_finished_search_is_reported_without_running_again(validated_saver, capsys):
    summary = tune(validated_saver, initial_state("grid", 1))
    assert "1/1" in capsys.readouterr().out

    assert tune(validated_saver, initial_state("grid", 1)) == summary
    assert "1/1" not in capsys.readouterr().out


def test_a_grid_is_the_finest_that_fits_the_budget(search):
    points = [tuple(trial["params"].values()) for trial in search("grid", 15)["trials"]]

    assert sorted(points) == [(x, y) for x in (-4, 0, 4) for y in (0, 1.5, 3)]


@pytest.mark.parametrize("strategy", ["random", "optuna"])
def test_the_seed_chooses_the_trials(search, strategy):
    assert search(strategy, 3, seed=1)["trials"] != search(strategy, 3, seed=2)["trials"]


def test_optuna_learns_from_the_finished_trials(search):
    losses = sorted(trial["loss"] for trial in search("optuna", 40)["trials"][20:])
    blind = sorted(trial["loss"] for trial in search("random", 40)["trials"][20:])

    assert losses[10] < blind[10] / 2


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_loss_that_is_no_number_is_never_the_best(search, strategy):
    result = search(strategy, 16, lambda params: math.nan if params["x"] < 0 else bowl(params))

    assert math.inf in [trial["loss"] for trial in result["trials"]]
    assert result["best"]["params"]["x"] >= 0


def test_the_objective_prefers_a_damped_controller():
    ringing = {"proportional": 40, "integral": 20, "derivative": 0}

    assert tracking_error({**ringing, "derivative": 8}) < tracking_error(ringing) / 10


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"strategy": "bayes"}, "grid, random, optuna"),
        ({"budget": 0}, "from 1 to"),
        ({"budget": 10**9}, "from 1 to"),
        ({"space": {}}, "finite range"),
        ({"space": {"x": [1, 0]}}, "finite range"),
        ({"space": {"x": [0, math.nan]}}, "finite range"),
    ],
)
def test_bad_settings_are_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        initial_state(**arguments)
