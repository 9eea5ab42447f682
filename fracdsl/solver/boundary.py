"""Boundary value problems: Newton's method on the missing start values, and collocation where that is unstable."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fracdsl.diagnostics import ComputationError, failure, listing
from fracdsl.solver.adaptive import Tolerance, integrate
from fracdsl.solver.collocation import collocate
from fracdsl.solver.segments import Problem
from fracdsl.solver.trajectory import Polynomials

TRIAL_STEPS = 50_000  # a guess that needs more is dropped


class _Shot(NamedTuple):
    trajectory: Polynomials
    misses: np.ndarray  # of the conditions
    sizes: np.ndarray  # the largest of each unknown


def solve_boundary(problem: Problem, tolerance: Tolerance) -> Polynomials:
    shooting = _Shooting(problem, tolerance)
    guesses = shooting.guesses()
    with np.errstate(all="ignore"):
        # The guess nearest to the conditions goes first by both methods, so that it decides among several solutions.
        first = next(guesses)
        found = shooting.solve(first) or collocate(problem, first, tolerance.rtol, tolerance.atol)
        found = found or next(filter(None, map(shooting.solve, guesses)), None)
    if found:
        return found
    conditions = listing(condition.condition.name for condition in problem.system.boundary)
    if shooting.undetermined:
        hint = "it has no solution or a whole family, as at an eigenvalue; change a condition or a coefficient"
        raise failure(
            "no-solution", f"the start values have no effect on {conditions}, so the problem is singular", hint
        )
    cause = f"; from the start values that were tried, {shooting.fault}" if not shooting.shots else ""
    hint = "there may be none; if you know the missing start values, give them in place of these conditions"
    raise failure("no-solution", f"no solution was found that meets {conditions}{cause}", hint)


class _Shooting:
    def __init__(self, problem: Problem, tolerance: Tolerance) -> None:
        self.problem, self.tolerance = problem, tolerance
        system = problem.system
        self.missing = np.flatnonzero(np.isnan(system.start))
        self.unknowns, self.points, self.targets = (
            np.array(found) for found in list(zip(*system.boundary, strict=True))[:3]
        )
        self.rtol = max(min(tolerance.rtol, 1e-8) / 100, 1e-13)  # differences of shots must keep some digits
        self.shots, self.fault, self.undetermined = 0, "", False

    def guesses(self) -> Iterator[np.ndarray]:
        """Whole start vectors: lines through each state's conditions, then values ever farther from them."""
        system = self.problem.system
        (origin, end), links = system.require(), system.form.unknowns
        guess, units = np.nan_to_num(system.start), np.ones(len(links))
        for index in self.missing:
            state = system.model.states.index(links[index].state)
            known = [(point, value) for unknown, point, value, _ in system.boundary if unknown == state]
            known += [(origin, system.start[state])] * (state not in self.missing)
            own = [value for unknown, _, value, _ in system.boundary if unknown == index]
            if own:
                guess[index] = own[0]
            elif links[index].whole == 1 and len(known) > 1 and known[0][0] != known[-1][0]:
                guess[index] = (known[0][1] - known[-1][1]) / (known[0][0] - known[-1][0])
            size = max([abs(value) for _, value in known], default=0) or max(np.abs(np.r_[guess, self.targets])) or 1
            units[index] = max(abs(guess[index]), size / (end - origin) ** (links[index].whole or 0))
        self.units = units[self.missing]
        yield guess
        for shift in (1, -1, 0.1, -0.1, 10, -10, 100, -100):
            yield guess + shift * units * np.isnan(system.start)

    def _shoot(self, start: np.ndarray, rtol: float) -> _Shot:
        limits = Tolerance(rtol, self.tolerance.atol / 100, self.tolerance.max_steps or TRIAL_STEPS)
        try:
            trajectory = integrate(self.problem, start.tolist(), limits)
        except ComputationError as fault:
            self.fault = self.fault or fault.diagnostics[0].message
            raise
        self.shots += 1
        reached = trajectory.at(self.points, len(start))[np.arange(len(self.points)), self.unknowns]
        sizes = np.maximum(np.abs(trajectory.trail[:, :-1]).max(axis=(0, 2)), np.abs(start))
        return _Shot(trajectory, reached - self.targets, sizes)

    def _moved(self, start: np.ndarray, change: np.ndarray) -> np.ndarray:
        moved = start.copy()
        moved[self.missing] += change
        return moved

    def _slopes(self, start: np.ndarray, shot: _Shot, rtol: float, share: float) -> np.ndarray:
        """The misses' derivatives in the missing values, by differences."""
        nudges = share * np.maximum(np.abs(start[self.missing]), self.units)
        shots = [self._shoot(self._moved(start, change), rtol) for change in np.diag(nudges)]
        return np.column_stack([nudged.misses - shot.misses for nudged in shots]) / nudges

    def solve(self, start: np.ndarray) -> Polynomials | None:
        """Damped Newton iteration, which judges a step by the size of the next one (Deuflhard)."""
        with suppress(ComputationError, np.linalg.LinAlgError):
            shot = self._shoot(start, self.rtol)
            for _ in range(40):
                slopes = self._slopes(start, shot, self.rtol, 1e-6)
                change = np.linalg.solve(slopes, -shot.misses)
                if np.all(np.abs(shot.misses) <= self.rtol * shot.sizes[self.unknowns]):
                    break
                for damping in 0.5 ** np.arange(12):
                    with suppress(ComputationError):
                        trial = self._shoot(self._moved(start, damping * change), self.rtol)
                        left = np.linalg.solve(slopes, trial.misses)
                        if np.abs(left / self.units).max() < (1 - damping / 4) * np.abs(change / self.units).max():
                            break
                else:
                    break
                start, shot = self._moved(start, damping * change), trial
            return shot.trajectory if self._is_sound(start, shot, slopes) else None
        return None

    def _is_sound(self, start: np.ndarray, shot: _Shot, slopes: np.ndarray) -> bool:
        """Whether the conditions are met, and a shot with other steps and other rounding finds the same solution."""
        allowed = max(self.tolerance.rtol, 10 * self.rtol) * shot.sizes + self.tolerance.atol
        if not np.all(np.abs(shot.misses) <= allowed[self.unknowns]):
            return False
        other = self._shoot(start, 3 * self.rtol)
        agreement = np.linalg.solve(slopes, self._slopes(start, other, 3 * self.rtol, -1.3e-6))
        if not np.abs((agreement - np.eye(len(slopes))) * self.units / self.units[:, None]).max() < 0.05:
            self.undetermined = True
            return False
        corrected = self._shoot(self._moved(start, np.linalg.solve(slopes, -other.misses)), 3 * self.rtol)
        edges, count = shot.trajectory.edges, len(self.problem.system.model.states)
        distance = np.abs(corrected.trajectory.at(edges, count) - shot.trajectory.at(edges, count))
        return bool(np.all(distance <= allowed[:count]))
