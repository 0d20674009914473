"""Ways to choose the next trial. Each depends only on the seed and the trials so far.

So the list of finished trials is the whole of a strategy's state, and nothing has to be pickled.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypedDict

Params = dict[str, float]
# Each parameter's lowest and highest value.
Space = Mapping[str, Sequence[float]]


class Trial(TypedDict):
    """One point of the search space, and how badly it did."""

    params: Params
    loss: float


class Strategy(Protocol):
    """Proposes `total` trials in turn. It goes by the finished ones alone, so it can resume."""

    total: int

    def propose(self, finished: Sequence[Trial]) -> Params: ...


class GridSearch:
    """The finest even grid that fits in the budget."""

    def __init__(self, space: Space, budget: int, seed: int) -> None:
        self._space = space
        self._points = 1
        while (self._points + 1) ** len(space) <= budget:
            self._points += 1
        self.total: int = self._points ** len(space)

    def propose(self, finished: Sequence[Trial]) -> Params:
        params, rest = {}, len(finished)
        for name, (low, high) in self._space.items():
            rest, index = divmod(rest, self._points)
            fraction = index / (self._points - 1) if self._points > 1 else 0.5
            params[name] = low + (high - low) * fraction
        return params


class RandomSearch:
    """Uniform draws, each seeded by the number of its trial."""

    def __init__(self, space: Space, budget: int, seed: int) -> None:
        self._space, self._seed, self.total = space, seed, budget

    def propose(self, finished: Sequence[Trial]) -> Params:
        generator = random.Random(f"{self._seed}/{len(finished)}")
        return {name: generator.uniform(low, high) for name, (low, high) in self._space.items()}


class OptunaSearch:
    """Optuna's tree-structured Parzen estimator."""

    def __init__(self, space: Space, budget: int, seed: int) -> None:
        import optuna  # slow to import, and the other strategies work without it

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._seed, self.total = seed, budget
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.FloatDistribution(low, high)
            for name, (low, high) in space.items()
        }

    def propose(self, finished: Sequence[Trial]) -> Params:
        import optuna

        # One seed for the whole search would make a restart propose the first trials again.
        seed = random.Random(f"{self._seed}/{len(finished)}").getrandbits(32)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.add_trials(
            optuna.trial.create_trial(
                params=trial["params"], distributions=self._distributions, value=trial["loss"]
            )
            for trial in finished
            if math.isfinite(trial["loss"])
        )
        return study.ask(self._distributions).params


STRATEGIES: dict[str, Callable[[Space, int, int], Strategy]] = {
    "grid": GridSearch,
    "random": RandomSearch,
    "optuna": OptunaSearch,
}
