"""Solves a model to a stated tolerance. docs/solver.md describes the method."""

from collections.abc import Sequence

from fracdsl import options
from fracdsl.lowering import lower
from fracdsl.model import Model
from fracdsl.solver.adaptive import MOST_STEPS, Tolerance, integrate
from fracdsl.solver.segments import Schedule, pose
from fracdsl.solver.settings import solver_settings
from fracdsl.solver.solution import Solution

__all__ = ["Solution", "solve", "solver_settings"]


def solve(
    model: Model,
    *,
    until: float | None = None,
    at: Sequence[float] | None = None,
    points: int | None = None,
    rtol: float = 1e-8,
    atol: float | None = None,
    method: str = "radau",
    steps: int | None = None,
    schedule: Schedule | None = None,
    max_steps: int | None = None,
) -> Solution:
    """Solve an initial or boundary value problem, or raise `ComputationError`.

    `schedule` drives controls by piecewise polynomials (`scipy.interpolate.PPoly`), clipped to their bounds.
    `max_steps` gives up after so many attempted steps of the adaptive method.
    """
    settings = solver_settings(rtol, atol, method, steps)
    if max_steps is not None:
        options.whole("max_steps", max_steps, 1, MOST_STEPS)
    model = model.until(until)
    system = lower(model)
    interval = system.require()
    chosen = None if at is None and points is None else options.report_points(interval, at, points)
    problem, tolerance = pose(system, interval, schedule or {}), Tolerance(settings.rtol, settings.atol, max_steps)
    return Solution(model, problem, interval, integrate(problem, system.start, tolerance), settings, chosen)
