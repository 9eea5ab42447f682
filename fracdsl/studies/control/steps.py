"""The cost to second order, and the best step on it: by the whole Hessian, or by products with a large one."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from fracdsl.studies.control.quadratic import minimise_in_box
from fracdsl.studies.control.transcription import Trajectory

MOST_PRODUCTS = 300


class Quadratic(ABC):
    """In the `free` values of a plan. Damping adds a step's mean square, each control in units of its range."""

    def __init__(
        self,
        here: Trajectory,
        free: np.ndarray,
        gradient: np.ndarray,
        box: np.ndarray,
        rough: sparse.csr_array,
        goal: float,
    ) -> None:
        """`rough` is the Hessian of a penalty, which the gradient already includes."""
        self.here, self.free, self.goal, self.least_damping = here, free, goal, 1e-3 * goal
        self.gradient, self.box, self.rough = gradient[free], box[:, free], rough[np.ix_(free, free)]
        self.mass, self.owners = here.grid.mass[free], here.plan.owners[free]
        self.metric = self.mass / np.diff(here.grid.problem.bounds, axis=0)[0, self.owners] ** 2

    @property
    @abstractmethod
    def diagonal(self) -> np.ndarray:
        """About the size of the Hessian's."""

    @abstractmethod
    def times(self, step: np.ndarray) -> np.ndarray:
        """The Hessian's product with a step."""

    @abstractmethod
    def _solve(self, damping: float) -> np.ndarray:
        """Raises LinAlgError where the damped Hessian is not positive."""

    def step(self, damping: float) -> tuple[np.ndarray, float]:
        """The best step within the box, and the damping, raised as far as convexity needs."""
        damping = max(damping, self.least_damping)
        while damping < 1e300:
            try:
                return self._solve(damping), damping
            except np.linalg.LinAlgError:
                damping *= 4
        return np.zeros_like(self.gradient), damping

    def promise(self, step: np.ndarray) -> float:
        return float(-step @ (self.gradient + self.times(step) / 2))


class Dense(Quadratic):
    @cached_property
    def hessian(self) -> np.ndarray:
        return np.nan_to_num(self.here.hessian(self.free), posinf=0, neginf=0) + self.rough.toarray()

    @property
    def diagonal(self) -> np.ndarray:
        return np.abs(self.hessian.diagonal())

    def times(self, step: np.ndarray) -> np.ndarray:
        return self.hessian @ step

    def _solve(self, damping: float) -> np.ndarray:
        # A value in which the cost is concave is restrained by itself, so that it does not hold back all others.
        added = damping * self.metric - 3 * self.hessian.diagonal().clip(max=0)
        return minimise_in_box(self.hessian + np.diag(added), self.gradient, self.box, self.mass, 1e-5 * self.goal)


class MatrixFree(Quadratic):
    """Conjugate gradients. Only fine plans come here, which are near their optimum and seldom meet a new bound."""

    @cached_property
    def diagonal(self) -> np.ndarray:
        found = np.abs(self.here.local_curvature()[self.free]) + self.rough.diagonal()
        for own in (self.owners == control for control in np.unique(self.owners)):
            # What comes through the states, by a probe that alternates in sign as the finest steps do.
            probe = own * (-1.0) ** np.arange(len(own))
            found += own * self.mass * abs(probe @ self.times(probe)) / self.mass[own].sum()
        return found

    def times(self, step: np.ndarray) -> np.ndarray:
        whole = np.zeros(len(self.here.plan.values))
        whole[self.free] = step
        return self.here.hessian_times(whole)[self.free] + self.rough @ step

    def _solve(self, damping: float) -> np.ndarray:
        added, moving = damping * self.metric, np.ones(len(self.free), dtype=bool)
        step, residual, direction = np.zeros_like(added), -self.gradient, np.zeros_like(added)
        before, gains = np.inf, list[float]()
        while len(gains) < MOST_PRODUCTS and (len(gains) < 5 or sum(gains[-5:]) > 1e-4 * (sum(gains) + self.goal)):
            scaled = moving * residual / (self.diagonal + added)
            if not (now := residual @ scaled):
                break
            direction, before = scaled + now / before * direction, now
            product = self.times(direction) + added * direction
            if not (curvature := direction @ product) > 0:
                raise np.linalg.LinAlgError
            step, residual = step + now / curvature * direction, residual - now / curvature * product
            gains.append(now**2 / curvature / 2)
            if ((inside := step.clip(*self.box)) != step).any():  # hold those values on their bounds, and start afresh
                moving, step, before = moving & (inside == step), inside, np.inf
                residual = -self.gradient - self.times(step) - added * step
        return step
