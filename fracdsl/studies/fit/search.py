"""The search for the least cost with no guess to start from: rounds of seeded samples, and descents from the best."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from fracdsl.studies.fit.axes import Chart, axes_of
from fracdsl.studies.fit.problem import Problem
from fracdsl.studies.fit.residuals import serial_correlation

RTOL = 1e-6
MOST_VALUES = 600  # of a series; the precise descent uses all
MOST_STEPS = 32_000  # of one solve
LEAST_ROUNDS, ROUNDS = 4, 12
DESCENTS = 3  # in a round
STEP = 1e-4  # of a difference quotient, in a chart's coordinates
SAME = 1e-3  # costs that differ by less, in proportion, are one minimum
EXACT = 1e-5  # a misfit this small, beside the data, cannot be told from none at RTOL
# A wrong period looks right for a cycle or two, so every other round fits the early data first.
HORIZONS = ((1.0,), (1 / 8, 1 / 4, 1 / 2, 1.0))


class Minimum(NamedTuple):
    cost: float
    values: np.ndarray


class Search:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.problem = problem.thinned(MOST_VALUES, self.random)
        self.axes = axes_of(problem)
        self.max_steps = 500  # wild values must fail fast
        self.minima: list[Minimum] = []

    def run(self, guesses: Sequence[np.ndarray], advance: Callable[[float], None]) -> list[Minimum]:
        """The minima that were found, least first. None were if the solver failed from every start."""
        for guess in guesses:
            start = np.clip(guess, *self.problem.bounds)
            # The model's own values show how many steps a sensible solve may take.
            if math.isfinite(self.problem.cost(self.problem.predict(start, RTOL, MOST_STEPS))):
                while np.isnan(self.problem.predict(start, RTOL, self.max_steps)).any():
                    self.max_steps *= 2
                self._descend(start, [self.problem])
        for number in range(ROUNDS):
            self._round(number)
            advance((number + 1) / ROUNDS)
            if number + 1 >= LEAST_ROUNDS and self._settled(number + 1):
                break
        return self.minima

    def _round(self, number: int) -> None:
        stages = [self.problem.early(share) for share in HORIZONS[number % 2]]
        starts = [self._sample(number) for _ in range(min(16 * (len(self.axes) + 1), 160))]
        costs = np.array([stages[0].cost(stages[0].predict(start, RTOL, self.max_steps)) for start in starts])
        if np.isinf(costs).mean() > 0.7 and self.max_steps < MOST_STEPS / 4:
            self.max_steps *= 4
        # The best few samples are often alike, so the later starts come from further down the list.
        for index in np.argsort(costs)[[k * k for k in range(DESCENTS)]]:
            if costs[index] < math.inf:
                self._descend(starts[index], stages)

    def _sample(self, number: int) -> np.ndarray:
        decades = self.random.choice([0.3, 0.7, 1.5] if number < 4 else [0.3, 1.0, 2.5])
        values = np.array([axis.sample(self.random, decades) for axis in self.axes])
        if number >= 4 and number % 4 < 2 and self.minima:  # most of the best so far, with the rest drawn afresh
            kept = self.random.permutation(values.size)[: self.random.integers(values.size)]
            values[kept] = self.minima[0].values[kept] * np.exp(0.1 * self.random.standard_normal(kept.size))
        return np.clip(values, *self.problem.bounds)

    def _settled(self, rounds: int) -> bool:
        """Whether the least minimum has turned up often enough. More is asked of one that leaves a pattern."""
        if not self.minima:
            return False
        best, exact = self.minima[0], (EXACT * self.problem.size) ** 2
        hits = sum(found.cost <= (1 + SAME) * best.cost + exact for found in self.minima)
        predicted = self.problem.predict(best.values, RTOL)
        if best.cost <= exact or serial_correlation(self.problem, predicted).score < 2:
            return hits >= 3
        return rounds >= 6 and hits >= 8

    def _descend(self, values: np.ndarray, stages: Sequence[Problem]) -> None:
        for stage in stages:
            cost, values = self._least_squares(stage, values, 1e-5 if stage is stages[-1] else 1e-2)
            if cost == math.inf:
                return
        self.minima.append(Minimum(cost, values))
        self.minima.sort(key=lambda found: found.cost)

    def _least_squares(self, problem: Problem, start: np.ndarray, ftol: float) -> Minimum:
        chart, loss, data = Chart(self.axes, start), problem.loss, problem.data
        last = {"predicted": problem.predict(start, RTOL, 4 * self.max_steps)}
        scale = math.sqrt(problem.cost(last["predicted"]))
        if not 0 < scale < math.inf:
            return Minimum(scale, start)

        def predict(point: np.ndarray) -> np.ndarray:
            return problem.predict(chart.values(point), RTOL, 4 * self.max_steps)

        def residuals(point: np.ndarray) -> np.ndarray:
            last["predicted"] = predict(point)
            return loss.residuals(last["predicted"], data) / scale

        def jacobian(point: np.ndarray) -> np.ndarray:
            steps = np.where(point + STEP < chart.bounds[1], STEP, -STEP)
            slopes = (np.array([predict(point + move) for move in np.diag(steps)]) - last["predicted"]).T / steps
            return np.nan_to_num(slopes * loss.slopes(last["predicted"], data)[:, None] / scale, posinf=0, neginf=0)

        tolerances = {"ftol": ftol, "xtol": 1e-6, "gtol": 1e-14, "max_nfev": 60}
        try:
            found = least_squares(residuals, np.ones(start.size), jacobian, chart.bounds, **tolerances)
        except ValueError:  # a start on a bound is moved inside, where the solver may fail
            return Minimum(math.inf, start)
        return Minimum(2 * found.cost * scale**2, chart.values(found.x))
