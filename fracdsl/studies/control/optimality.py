"""How far a control is from optimal, in figures that do not depend on the model's units."""

from dataclasses import dataclass

import numpy as np

from fracdsl.studies.control.direct import Accuracy, Search
from fracdsl.studies.control.transcription import Trajectory


@dataclass(frozen=True, eq=False)
class Optimality:
    """Changes of the cost are relative to its size: the integral and the final term with their signs taken off."""

    projected_gradient: float
    refinement: float  # what halving the pieces gained; for a network, what the direct method gains from its control
    remaining: float  # what one more of Newton's steps promises
    discrepancy: float  # between the cost that was optimised and the simulated one
    times: np.ndarray
    projected: np.ndarray  # (times, controls): the projected gradient, whose root mean square is the first figure
    gains: np.ndarray  # from each refinement
    size: float

    @staticmethod
    def of(here: Trajectory, search: Search, accuracy: Accuracy, discrepancy: float) -> "Optimality":
        """For the controls of `here`, which are those that `search` ended at or those that it began from."""
        problem, size = here.grid.problem, accuracy.size(here)
        controls, (low, high) = here.table[:, problem.controls], problem.bounds
        shares = here.grid.weights / problem.length
        reach = np.minimum(np.abs(controls).max(axis=0), high - low)
        reach = np.where(reach > 1e-12 * (high - low), reach, np.where(high > low, high - low, 1))
        step = -here.sensitivity.pointwise[:, problem.controls] * reach * problem.length / size
        projected = step.clip((low - controls) / reach, (high - controls) / reach)
        gain = search.gains[-1] if search.gains else np.nan
        return Optimality(
            float(np.sqrt(shares @ (projected**2).sum(axis=1))),
            max(gain, here.cost - search.trajectory.cost) / size,
            search.remaining / size,
            abs(discrepancy) / size,
            problem.start + here.grid.times,
            projected,
            np.array(search.gains) / size,
            size,
        )

    def payload(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in ("projected_gradient", "refinement", "remaining", "discrepancy")}
