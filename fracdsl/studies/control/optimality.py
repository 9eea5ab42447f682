"""How far a control is from optimal, in figures that do not depend on the model's units."""

from dataclasses import dataclass

import numpy as np

from fracdsl.diagnostics import Diagnostic, error
from fracdsl.display.document import digits
from fracdsl.studies.control.direct import Level, Search
from fracdsl.studies.control.transcription import Trajectory

LOOSEST_AGREEMENT = 1e-3  # between the mesh and the solver, where a state trips a switch


@dataclass(frozen=True, eq=False)
class Optimality:
    """Changes of the cost are relative to its size: the integral and the final term with their signs taken off."""

    projected_gradient: float
    refinement: float  # what halving the pieces gained; for a network, what the direct method gains from its control
    remaining: float  # what one more of Newton's steps promises
    discrepancy: float  # between the cost that was optimised and the simulated one
    times: np.ndarray
    projected: np.ndarray  # (times, controls): the projected gradient, whose root mean square is the first figure
    levels: tuple[Level, ...]
    size: float

    @staticmethod
    def of(here: Trajectory, search: Search, tolerance: float, simulated: float) -> "Optimality":
        """For the controls of `here`, which are those that `search` ended at or those that it began from."""
        problem, size = here.grid.problem, max(here.size, search.goal / tolerance)
        controls, (low, high) = here.table[:, problem.controls], problem.bounds
        shares = here.grid.weights / problem.length
        reach = np.minimum(np.abs(controls).max(axis=0), high - low)
        reach = np.where(reach > 1e-6 * (high - low), reach, np.where(high > low, high - low, 1))
        step = -here.sensitivity.pointwise[:, problem.controls] * reach * problem.length / size
        projected = step.clip((low - controls) / reach, (high - controls) / reach)
        gain = search.levels[-1].gain if search.levels else np.nan
        return Optimality(
            float(np.sqrt(shares @ (projected**2).sum(axis=1))),
            max(gain, here.cost - search.trajectory.cost) / size,
            search.remaining / size,
            abs(simulated - here.cost) / size,
            problem.start + here.grid.times,
            projected,
            search.levels,
            size,
        )

    def payload(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in ("projected_gradient", "refinement", "remaining", "discrepancy")}


def unconverged(found: Optimality, search: Search, tolerance: float) -> Diagnostic | None:
    """The error that says why the direct method's control cannot be called optimal, if it cannot."""
    jumping = search.trajectory.grid.problem.formulas.jumping.any()
    agreement = max(100 * tolerance, 1e-5, LOOSEST_AGREEMENT * jumping)
    hint = "a larger --tolerance asks for less; a cost on the control, such as a small u^2, makes the problem easier"
    if search.broke_down:
        reason, hint = "the solution blows up or is not real near it", "check that the objective is bounded"
    elif not found.remaining <= tolerance:
        reason = f"another step still promises {digits(found.remaining, 2)} of the objective"
    elif not found.refinement <= tolerance:
        reason = f"the last refinement still changed the objective by {digits(found.refinement, 2)} of its size"
    elif not found.discrepancy <= agreement:
        reason = f"its simulated objective is {digits(found.discrepancy, 2)} of its size from the one optimised"
    else:
        return None
    return error("not-converged", f"the control shown is the best that was found, but {reason}", hint)
