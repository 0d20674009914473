"""The tuner's graph: one node that searches, and one that reports."""

import math
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from langgraph_validated_saver import ValidatedSaver, progress

from .objective import SPACE, tracking_error
from .strategies import STRATEGIES, Params, Space, Trial

MAX_TRIALS = 10_000  # every save holds all the trials so far


class TunerState(TypedDict):
    """What to search for, and then what the search found."""

    strategy: str
    space: dict[str, list[float]]
    budget: int
    seed: int
    trials: NotRequired[list[Trial]]
    best: NotRequired[Trial]
    summary: NotRequired[str]


def initial_state(
    strategy: str = "random", budget: int = 64, seed: int = 0, space: Space = SPACE
) -> TunerState:
    if strategy not in STRATEGIES:
        raise ValueError(f"There is no strategy {strategy!r}. Choose from {', '.join(STRATEGIES)}.")
    if not 1 <= budget <= MAX_TRIALS:
        raise ValueError(f"The budget is a number of trials from 1 to {MAX_TRIALS}, not {budget}.")
    if not space or not all(
        len(r) == 2 and -math.inf < r[0] < r[1] < math.inf for r in space.values()
    ):
        raise ValueError('The space gives each parameter a finite range, as in {"x": [0, 1]}.')
    ranges = {name: list(bounds) for name, bounds in space.items()}
    return TunerState(strategy=strategy, space=ranges, budget=budget, seed=seed)


def build_graph(
    saver: ValidatedSaver, objective: Callable[[Params], float] = tracking_error
) -> CompiledStateGraph[TunerState, None, TunerState, TunerState]:
    """Minimise `objective`. Editing it makes saved trials stale, as their losses no longer hold."""

    def search(state: TunerState) -> dict[str, Any]:
        strategy = STRATEGIES[state["strategy"]](state["space"], state["budget"], state["seed"])
        saved = progress()
        trials: list[Trial] = saved.load(default=[])
        while len(trials) < strategy.total:
            params = strategy.propose(trials)
            loss = objective(params)
            # NaN compares as neither better nor worse, so it could pass for the best.
            trials.append(Trial(params=params, loss=math.inf if math.isnan(loss) else loss))
            saved.save(trials, done=len(trials), total=strategy.total)
        return {"trials": trials, "best": min(trials, key=lambda trial: trial["loss"])}

    builder = StateGraph(TunerState)
    builder.add_node("search", search)
    builder.add_node("report", report)
    builder.add_edge(START, "search")
    builder.add_edge("search", "report")
    builder.add_edge("report", END)
    return builder.compile(checkpointer=saver)


def report(state: TunerState) -> dict[str, str]:
    best = state["best"]
    params = ", ".join(f"{name}={value:.4g}" for name, value in best["params"].items())
    return {
        "summary": f"Best of {len(state['trials'])} trials: loss {best['loss']:.6g} at {params}"
    }
