"""Newton's method for a plan's values, within their bounds, on one mesh.

Where the Hamiltonian is linear in a control or the cost holds a steep penalty, the Hessian's eigenvalues span many
decades, and gradient methods stall far from the optimum. Newton's steps do not depend on units or on the mesh either,
and the decrease that they promise says how much is left to gain.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fracdsl.studies.control.quadratic import minimise_in_box
from fracdsl.studies.control.transcription import Breakdown, Trajectory

MOST_STEPS = 30
SMOOTHING = 0.3  # the penalty on a jump across a control's whole range, beside the goal


@dataclass(frozen=True)
class Descent:
    trajectory: Trajectory
    remaining: float  # the decrease that one more step promises
    stiffness: np.ndarray  # the Hessian's diagonal, where it was needed
    damping: float


def descend(here: Trajectory, goal: float, damping: float = 0) -> Descent:
    """Lower the cost until less than a hundredth of `goal` is left to gain, or the steps run out."""
    grid, owners = here.grid, here.plan.owners
    low, high = grid.problem.bounds[:, owners]
    stride = np.where(open_bounds(here), 0.9, 1)[:, owners]
    rough, stiffness = SMOOTHING * goal * _roughness(here), np.zeros(len(owners))

    def penalised(trajectory: Trajectory) -> float:
        return trajectory.cost + trajectory.plan.values @ rough @ trajectory.plan.values / 2

    remaining = np.inf
    for _ in range(MOST_STEPS):
        values = here.plan.values
        gradient = here.sensitivity.gradient + rough @ values
        free = np.flatnonzero(~(((values <= low) & (gradient >= 0)) | ((values >= high) & (gradient <= 0))))
        if not len(free):
            return Descent(here, 0, stiffness, 0)
        hessian = here.hessian(free) + rough[np.ix_(free, free)].toarray()
        stiffness[free] = np.abs(hessian.diagonal())
        box = stride[0, free] * (low - values)[free], stride[1, free] * (high - values)[free]
        model = _Model(hessian, gradient[free], *box, grid.mass[free], (high - low)[free], goal)
        if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
            break

        step, damping = model.step(damping)
        if model.promise(step) < goal / 100 and damping > model.least_damping:
            step, damping = model.step(0)  # heavy damping promises little even far from the optimum
        remaining = model.promise(step)
        for reach in 0.3 ** np.arange(1 if remaining < goal / 100 else 16):
            moved = values.copy()
            moved[free] += reach * step
            margin = 4 * np.spacing(np.abs(values) + np.abs(moved))
            try:
                trial = grid.run(np.where(moved <= low + margin, low, np.where(moved >= high - margin, high, moved)), here.starts)
            except Breakdown:
                continue
            gained = penalised(here) - penalised(trial)
            if gained > 0.05 * model.promise(reach * step):
                break
        else:
            break
        here = trial
        if remaining < goal / 100:
            break
        damping = model.damping_after(step, damping, reach, gained)
    return Descent(here, max(remaining, 0), stiffness, damping)


@dataclass(frozen=True)
class _Model:
    """The cost to second order. Damping adds the mean square of the step, each control in units of its range."""

    hessian: np.ndarray
    gradient: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray
    span: np.ndarray
    goal: float

    @property
    def least_damping(self) -> float:
        return 1e-3 * self.goal

    def promise(self, step: np.ndarray) -> float:
        return float(-step @ (self.gradient + self.hessian @ step / 2))

    def step(self, damping: float) -> tuple[np.ndarray, float]:
        """The best step within the bounds, and the damping, raised as far as convexity needs."""
        damping = max(damping, self.least_damping)
        while True:
            matrix = self.hessian + np.diag(damping * self.mass / self.span**2)
            try:
                return minimise_in_box(matrix, self.gradient, self.low, self.high, self.mass, 1e-5 * self.goal), damping
            except np.linalg.LinAlgError:
                damping *= 4

    def damping_after(self, step: np.ndarray, damping: float, reach: float, gained: float) -> float:
        """Less damping after a step that kept its promise, or enough to shorten one that went too far."""
        if reach == 1:
            return damping / 8 if gained > 0.5 * self.promise(step) else damping
        pull = -(self.gradient @ step) / (self.mass @ (step / self.span) ** 2)
        return max(2 * damping, 0.1 * pull / reach)


def open_bounds(trajectory: Trajectory) -> np.ndarray:
    """Which bounds (2, controls) must only be approached, since a slope is infinite there, as that of sqrt(u) at 0."""
    problem, table = trajectory.grid.problem, trajectory.table[:: max(1, len(trajectory.table) // 16)].copy()
    formulas, middle = problem.formulas, problem.bounds.mean(axis=0)

    def faults(controls: np.ndarray) -> int:
        table[:, problem.controls] = controls
        matrices = formulas.slopes, formulas.cost_slopes, formulas.curvature
        return sum(int((~np.isfinite(entries.function(table))).sum()) for entries in matrices)

    inside, one = faults(middle), np.eye(len(middle), dtype=bool)
    return np.array([[faults(np.where(which, side, middle)) > inside for which in one] for side in problem.bounds])


def _roughness(trajectory: Trajectory) -> sparse.csr_array:
    """The Hessian of the summed squares of the rises between knots, for controls that enter linearly.

    The cost is all but blind to their fast oscillations, so without it they would ring on both sides of a jump.
    """
    problem, blocks = trajectory.grid.problem, []
    for (knots, values), affine, span in zip(
        trajectory.plan.lines, problem.formulas.affine, np.diff(problem.bounds, axis=0)[0], strict=True
    ):
        size = np.ptp(values) if np.ptp(values) > 1e-9 * span else span or 1
        weights = affine * (np.diff(knots) > 0) / size
        rises = sparse.diags_array([-weights, weights], offsets=[0, 1], shape=(len(weights), len(knots))) if len(weights) else sparse.csr_array((1, 1))
        blocks.append(2 * rises.T @ rises)
    return sparse.block_diag(blocks, "csr")
