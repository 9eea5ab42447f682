"""The search for the least cost with no guess to start from: rounds of seeded samples, and descents from the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from fracdsl.studies.fit.problem import Problem
from fracdsl.studies.fit.residuals import serial_correlation
from fracdsl.studies.fit.sizes import likely_sizes

RTOL = 1e-6
MOST_VALUES = 600  # of a series; the precise descent uses all
ROUNDS = 10
DESCENTS = 3  # in a round
SAME = 1e-3  # costs that differ by less, in proportion, are one minimum
EXACT = 1e-5  # a misfit this small, beside the data, cannot be told from none at RTOL
# A wrong period looks right for a cycle or two, so every other round fits the early data first.
HORIZONS = ((1.0,), (1 / 8, 1 / 4, 1 / 2, 1.0))


class Minimum(NamedTuple):
    cost: float
    values: np.ndarray


@dataclass(frozen=True)
class Axis:
    """The coordinate in which one value is sought: its logarithm, unless its range is narrow or holds both signs."""

    low: float
    high: float
    size: float

    @property
    def narrow(self) -> bool:
        return 0 < self.low * self.high < math.inf and 0.1 < self.low / self.high < 10

    @property
    def _knee(self) -> float:
        """The coordinate is linear in the value below this size, and logarithmic above."""
        if self.narrow:
            return self.high - self.low
        size = min(self.size, max(-self.low, self.high))
        return size * (0.1 if self.low < 0 < self.high else 1e-6)

    @property
    def _zero(self) -> float:
        return self.low if self.narrow else 0.0

    def coordinate(self, value: float) -> float:
        return math.asinh(
            (min(max(value, self.low, -1e12 * self.size), self.high, self._most) - self._zero) / self._knee
        )

    @property
    def _most(self) -> float:
        return self.high if self.high < math.inf else 1e12 * self.size

    def value(self, coordinate: float) -> float:
        return min(max(self._zero + self._knee * math.sinh(coordinate), self.low), self.high)

    def sample(self, random: np.random.Generator, decades: float) -> float:
        """A value near the likely size, or anywhere in a declared range."""
        sign = -1 if self.high <= 0 or (self.low < 0 and random.random() < 0.35) else 1
        near = sign * self.size * 10 ** (decades * random.standard_normal())
        ranged = math.isfinite(self.high - self.low)
        if not ranged or (not self.narrow and self.low <= near <= self.high and random.random() < 0.5):
            return near
        if self.low * self.high > 0 and random.random() < 0.5:
            return self.value(random.uniform(self.coordinate(self.low), self.coordinate(self.high)))
        return random.uniform(self.low, self.high)


class Search:
    def __init__(self, problem: Problem, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.problem = problem.thinned(MOST_VALUES, self.random)
        self.axes = _axes(problem)
        self.low = np.array([axis.coordinate(axis.low) for axis in self.axes])
        self.high = np.array([axis.coordinate(axis.high) for axis in self.axes])
        self.max_steps = 1000  # wild values must fail fast
        self.minima: list[Minimum] = []

    def run(self, guesses: Sequence[np.ndarray], advance: Callable[[float], None]) -> list[Minimum]:
        """The minima that were found, least first. None were if the solver failed from every start."""
        for guess in guesses:
            self._descend(self._coordinates(guess), [self.problem])
        for number in range(ROUNDS):
            self._round(number)
            advance((number + 1) / ROUNDS)
            if number and self._settled(number + 1):
                break
        return self.minima

    def _round(self, number: int) -> None:
        stages = [self.problem.early(share) for share in HORIZONS[number % 2]]
        points = [self._sample(number) for _ in range(min(16 * (len(self.axes) + 1), 160))]
        costs = np.array([stages[0].cost(self._predict(stages[0], point, self.max_steps)) for point in points])
        if np.isinf(costs).mean() > 0.8:
            self.max_steps = min(5 * self.max_steps, 25_000)
        # The best few samples are often alike, so the later starts come from further down the list.
        for index in np.argsort(costs)[[k * k for k in range(DESCENTS)]]:
            if costs[index] < math.inf:
                self._descend(points[index], stages)

    def _sample(self, number: int) -> np.ndarray:
        decades = self.random.choice([0.3, 0.7, 1.5] if number < 4 else [0.3, 1.0, 2.5])
        point = self._coordinates(np.array([axis.sample(self.random, decades) for axis in self.axes]))
        if number >= 4 and number % 4 < 2 and self.minima:  # most of the best so far, with the rest drawn afresh
            kept = self.random.permutation(point.size)[: self.random.integers(point.size)]
            point[kept] = self._coordinates(self.minima[0].values)[kept]
            point += 0.2 * self.random.standard_normal(point.size)
        return np.clip(point, self.low, self.high)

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

    def _descend(self, point: np.ndarray, stages: Sequence[Problem]) -> None:
        for stage in stages:
            cost, point = self._least_squares(stage, point, 1e-5 if stage is stages[-1] else 1e-2)
            if cost == math.inf:
                return
        self.minima.append(Minimum(cost, self._values(point)))
        self.minima.sort(key=lambda found: found.cost)

    def _least_squares(self, problem: Problem, start: np.ndarray, ftol: float) -> tuple[float, np.ndarray]:
        # SciPy's first trust region is as large as the start vector, so count from a point one unit away.
        origin, loss, data = start - 1, problem.loss, problem.data
        last = {"predicted": self._predict(problem, start, 4 * self.max_steps)}
        scale = math.sqrt(problem.cost(last["predicted"]))
        if not 0 < scale < math.inf:
            return scale, start

        def residuals(offset: np.ndarray) -> np.ndarray:
            last["predicted"] = self._predict(problem, origin + offset, 4 * self.max_steps)
            return loss.residuals(last["predicted"], data) / scale

        def jacobian(offset: np.ndarray) -> np.ndarray:
            point, predicted = origin + offset, last["predicted"]
            steps = np.where(point + 1e-4 < self.high, 1e-4, -1e-4)
            moved = np.array([self._predict(problem, point + move, 4 * self.max_steps) for move in np.diag(steps)])
            slopes = (moved - predicted).T / steps * loss.slopes(predicted, data)[:, None] / scale
            return np.nan_to_num(slopes, posinf=0, neginf=0)

        bounds = np.minimum(self.low - origin, 1), np.maximum(self.high - origin, 1)
        try:
            found = least_squares(
                residuals, np.ones(start.size), jacobian, bounds, ftol=ftol, xtol=1e-6, gtol=1e-14, max_nfev=60
            )
        except ValueError:  # a start on a bound is moved inside, where the solver may fail
            return math.inf, start
        return 2 * found.cost * scale**2, np.clip(origin + found.x, self.low, self.high)

    def _predict(self, problem: Problem, point: np.ndarray, max_steps: int) -> np.ndarray:
        return problem.predict(self._values(point), RTOL, max_steps)

    def _values(self, point: np.ndarray) -> np.ndarray:
        return np.array([axis.value(x) for axis, x in zip(self.axes, point.tolist(), strict=True)])

    def _coordinates(self, values: np.ndarray) -> np.ndarray:
        return np.array([axis.coordinate(value) for axis, value in zip(self.axes, values.tolist(), strict=True)])


def _axes(problem: Problem) -> list[Axis]:
    model, orders = problem.model, problem.model.spec.order_parameters
    ranges = dict(zip(problem.names, zip(*(bound.tolist() for bound in problem.bounds), strict=True), strict=True))
    # Orders are mostly near the top of their range.
    typical = {name: (low + 3 * high) / 4 for name, (low, high) in ranges.items() if name in orders}
    narrow = {name: sum(span) / 2 for name, span in ranges.items() if Axis(*span, 1.0).narrow}
    known = narrow | typical
    free = [name for name in problem.names if name not in known]
    sizes = known | likely_sizes(model.set({**model.nominal(), **known}), free, problem.series)
    return [Axis(low, high, max(abs(sizes[name]), low, -high)) for name, (low, high) in ranges.items()]
