"""Where to look for each learned value, and in what coordinate to move it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdsl.studies.fit.problem import Problem
from fracdsl.studies.fit.sizes import likely_sizes

REACH = 1e12  # how far beyond its likely size a value with no range may go


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    size: float  # the likely one
    is_start: bool = False
    clue: float | None = None  # the model's own value or, for a start value, its state's earliest measurement

    @property
    def narrow(self) -> bool:
        return 0 < self.low * self.high < math.inf and 0.1 < self.low / self.high < 10

    def sample(self, random: np.random.Generator, decades: float) -> float:
        """A value within some decades of the likely size, or anywhere in a declared range."""
        sign = -1 if self.high <= 0 or (self.low < 0 and random.random() < 0.3) else 1
        near = sign * self.size * 10 ** (decades * random.standard_normal())
        if self.clue and random.random() < 0.5:
            near = self.clue * 10 ** (0.2 * random.standard_normal())
        elif self.is_start and sign > 0 and random.random() < 0.6:  # epidemics and tumours start tiny
            near = self.size * 10 ** random.uniform(-7, 0)
        if math.isinf(self.high - self.low):
            return min(max(near, self.low), self.high)
        if not self.narrow and self.low <= near <= self.high and random.random() < 0.5:
            return near
        if self.low * self.high > 0 and random.random() < 0.5:
            return self.low * (self.high / self.low) ** random.random()
        return random.uniform(self.low, self.high)

    def knee(self, value: float) -> float:
        """The size below which a descent from `value` moves linearly, and above which it moves by factors."""
        if self.narrow:
            return self.high - self.low
        size = min(self.size, max(-self.low, self.high))
        if self.low < 0 < self.high:
            return 0.3 * min(abs(value) or size, size)
        return 1e-4 * min(abs(value) or size, size)


def axes_of(problem: Problem) -> list[Axis]:
    model, spec = problem.model, problem.model.spec
    ranges = {name: (float(low), float(high)) for name, low, high in zip(problem.names, *problem.bounds, strict=True)}
    known = {name: sum(span) / 2 for name, span in ranges.items() if Axis(*span, 1.0).narrow}
    # Orders are mostly near the top of their range.
    known |= {name: (low + 3 * high) / 4 for name, (low, high) in ranges.items() if name in spec.order_parameters}
    free = [name for name in problem.names if name not in known]
    sizes = known | likely_sizes(model.set({**model.nominal(), **known}), free, problem.series)
    earliest = {one.output: float(one.values[0]) for one in problem.series if one.since is None}
    starts = {c.value.name: c for c in spec.conditions if c.value.is_Symbol}
    axes = []
    for name, (low, high) in ranges.items():
        start = starts.get(name)
        measured = earliest.get(start.state) if start and not start.derivative else None
        clue = measured if name in model.unset else model.values[name]
        axes.append(Axis(low, high, max(abs(sizes[name]), low, -high), start is not None, clue))
    return axes


class Chart:
    """Coordinates about one start, which lies at 1: SciPy's first trust region is as large as the start vector."""

    def __init__(self, axes: Sequence[Axis], start: np.ndarray) -> None:
        self.knee = np.array([axis.knee(value) for axis, value in zip(axes, start.tolist(), strict=True)])
        self.zero = np.array([axis.low if axis.narrow else 0.0 for axis in axes])
        self.origin = np.arcsinh((start - self.zero) / self.knee) - 1
        low, high, size = np.array([(axis.low, axis.high, axis.size) for axis in axes]).T
        far = REACH * size + np.abs(start)
        self.limits = np.maximum(low, -far), np.minimum(high, far)
        least, most = (np.arcsinh((limit - self.zero) / self.knee) - self.origin for limit in self.limits)
        self.bounds = np.minimum(least, 1), np.maximum(most, 1)

    def values(self, point: np.ndarray) -> np.ndarray:
        return np.clip(self.zero + self.knee * np.sinh(self.origin + point), *self.limits)
