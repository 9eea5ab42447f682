"""Newton's method for a plan's values, within their bounds, on one mesh.

Where the Hamiltonian is linear in a control or the cost holds a steep penalty, the Hessian's eigenvalues span many
decades, and gradient methods stall far from the optimum. Newton's steps do not depend on units or on the mesh either,
and the decrease that they promise says how much is left to gain.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fracdsl.studies.control.steps import Dense, MatrixFree
from fracdsl.studies.control.transcription import Breakdown, Trajectory

MOST_STEPS = 30
MOST_DENSE = 900  # free values for which the whole Hessian is formed
SMOOTHING = 0.3  # the penalty on a jump across a control's whole range, beside the goal


@dataclass(frozen=True)
class Descent:
    trajectory: Trajectory
    gained: float
    remaining: float  # the decrease that one more step promises; infinite where the curvature confirms no minimum
    stiffness: np.ndarray  # the Hessian's diagonal, where it was needed
    damping: float


def descend(here: Trajectory, goal: float, damping: float = 0) -> Descent:
    """Lower the cost until less than a hundredth of `goal` is left to gain, or the steps run out."""
    owners, first = here.plan.owners, here.cost
    bounds, stride = here.grid.problem.bounds[:, owners], np.where(open_bounds(here), 0.9, 1)[:, owners]
    rough, stiffness, remaining = SMOOTHING * goal * _roughness(here), np.zeros(len(owners)), np.inf

    def penalised(trajectory: Trajectory) -> float:
        return trajectory.cost + trajectory.plan.values @ (rough @ trajectory.plan.values) / 2

    for _ in range(MOST_STEPS):
        values = here.plan.values
        gradient = here.sensitivity.gradient + rough @ values
        pressed = ((values <= bounds[0]) & (gradient >= 0)) | ((values >= bounds[1]) & (gradient <= 0))
        if pressed.all() or not np.isfinite(gradient).all():
            return Descent(here, first - here.cost, 0 if pressed.all() else np.inf, stiffness, 0)
        free = np.flatnonzero(~pressed)
        model = (Dense if len(free) <= MOST_DENSE else MatrixFree)(
            here, free, gradient, stride * (bounds - values), rough, goal
        )
        stiffness[free] = model.diagonal
        step, damping = model.step(damping)
        if model.promise(step) < goal / 100 and damping > model.least_damping:
            step, damping = model.step(0)  # heavy damping promises little even far from the optimum
        promised, slope = model.promise(step), float(-model.gradient @ step)
        # If convexity itself needs heavy damping, this is a saddle, or rounding has swamped the curvature.
        confirmed = damping * (model.metric @ values[free] ** 2) <= here.size + 1e3 * goal
        remaining = max(promised, 0) if confirmed else np.inf

        for reach in 0.3 ** np.arange(1 if promised < goal / 100 else 16):
            trial = _moved(here, free, reach * step)
            gained = penalised(here) - penalised(trial) if trial else -np.inf
            if trial and gained > max(0, 0.05 * reach * min(slope, promised)):
                here = trial
                break
        else:
            break
        if promised < goal / 100:
            break
        if reach < 1:  # enough damping to shorten such a step
            damping = max(2 * damping, 0.1 * slope / (model.metric @ step**2) / reach)
        elif gained > promised / 2:
            damping /= 8
    return Descent(here, first - here.cost, remaining, stiffness, damping)


def _moved(here: Trajectory, free: np.ndarray, step: np.ndarray) -> Trajectory | None:
    values, (low, high) = here.plan.values.copy(), here.grid.problem.bounds[:, here.plan.owners]
    values[free] += step
    rounding = 4 * np.spacing(np.abs(values) + np.abs(here.plan.values))
    values = np.where(values <= low + rounding, low, np.where(values >= high - rounding, high, values))
    try:
        return here.grid.run(values, here.starts)
    except Breakdown:
        return None


def flipped(here: Trajectory, goal: float) -> Trajectory | None:
    """A cheaper plan, with some knots moved to where the Hamiltonian is least over the control's whole range.

    Where it is not convex in a control, no small step leads there.
    """
    grid, problem, plan = here.grid, here.grid.problem, here.plan
    doubtful = np.flatnonzero(~problem.formulas.affine | problem.formulas.jumping.any())
    weights = np.column_stack([here.sensitivity.adjoints, np.ones(len(here.table))]) * grid.weights[:, None]
    gains, targets, inset = np.zeros(len(plan.values)), plan.values.copy(), 1e-9 * open_bounds(here)
    for control in doubtful:
        (low, high), table, own = problem.bounds[:, control], here.table.copy(), plan.owners == control
        hats = plan.hats(grid.times)[control].T
        for share in np.linspace(inset[0, control], 1 - inset[1, control], 9):
            table[:, problem.controls.start + control] = value = (1 - share) * low + share * high
            change = (weights * (here.rates - problem.formulas.values(table))[:, :-1]).sum(axis=1)
            gain = np.nan_to_num(hats @ change, nan=0, posinf=0) * (np.abs(value - plan.values[own]) > (high - low) / 8)
            targets[own], gains[own] = np.where(gain > gains[own], value, targets[own]), np.maximum(gain, gains[own])
    chosen = np.argsort(-gains / grid.mass)[: np.count_nonzero(gains)]
    while gains[chosen].sum() > goal:
        trial = _moved(here, chosen, (targets - plan.values)[chosen])
        if trial and trial.cost < here.cost - goal:
            return trial
        chosen = chosen[: len(chosen) // 2]
    return None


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
    plan, problem = trajectory.plan, trajectory.grid.problem
    spans, used = np.diff(problem.bounds, axis=0)[0], np.array([np.ptp(values) for _, values in plan.lines])
    sizes = np.where(used > 1e-9 * spans, used, np.where(spans > 0, spans, 1))
    left = np.flatnonzero((np.diff(np.concatenate(plan.knots)) > 0) & problem.formulas.affine[plan.owners[1:]])
    values = sparse.diags_array(1 / sizes[plan.owners], format="csr")
    rises = values[left + 1] - values[left]
    return sparse.csr_array(2 * rises.T @ rises)
