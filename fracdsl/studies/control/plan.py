"""Controls in time, each a broken line through its own knots. A line stays within any bounds that its knots keep."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.interpolate import PPoly


@dataclass(frozen=True, eq=False)
class Plan:
    """Times count from the interval's start. A knot that stands twice is a jump, and a lone knot is a constant."""

    knots: tuple[np.ndarray, ...]  # for each control
    values: np.ndarray  # at all knots, one control after another

    @staticmethod
    def constant(values: Sequence[float] | np.ndarray) -> "Plan":
        return Plan(tuple(np.zeros(1) for _ in values), np.array(values, dtype=float))

    @staticmethod
    def of(lines: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Plan":
        knots, values = zip(*lines, strict=True)
        return Plan(knots, np.concatenate(values))

    @cached_property
    def owners(self) -> np.ndarray:
        """The control that each value belongs to."""
        return np.repeat(np.arange(len(self.knots)), [len(knots) for knots in self.knots])

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """One array for each control, of an array that is laid out as `values` is."""
        return np.split(flat, np.cumsum([len(knots) for knots in self.knots])[:-1])

    @property
    def lines(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(zip(self.knots, self.split(self.values), strict=True))

    def hats(self, times: np.ndarray) -> list[sparse.csr_array]:
        """For each control, the matrix from its values to those at `times`."""
        return [_hats(knots, times) for knots in self.knots]

    def __call__(self, times: np.ndarray) -> np.ndarray:
        """(times, controls). At a jump, the value after it."""
        columns = []
        for knots, values in self.lines:
            left, right, share = _pieces(knots, times)
            columns.append(values[left] + share * (values[right] - values[left]))  # exact on a level piece
        return np.column_stack(columns)

    def halved(self) -> tuple["Plan", np.ndarray]:
        """The same controls with a knot added in the middle of each piece, and which knots are the new ones."""
        lines, added = [], []
        for knots, values in self.lines:
            pieces = np.flatnonzero(np.diff(knots) > 1e-11 * knots[-1]) + 1
            knots, values = (np.insert(row, pieces, (row[pieces - 1] + row[pieces]) / 2) for row in (knots, values))
            lines.append((knots, values))
            added.append(np.isin(np.arange(len(knots)), pieces + np.arange(len(pieces))))
        return Plan.of(lines), np.concatenate(added)

    def keeping(self, kept: np.ndarray) -> "Plan":
        lines = zip(self.lines, self.split(kept), strict=True)
        return Plan.of((knots[keep], values[keep]) for (knots, values), keep in lines)

    def polynomials(self, start: float, end: float) -> list[PPoly]:
        """The controls as the solver takes them."""
        found = []
        for knots, values in self.lines:
            if len(knots) == 1:
                knots, values = np.array([0, end - start]), values.repeat(2)
            level = np.append(False, np.append((values[:-2] == values[1:-1]) & (values[1:-1] == values[2:]), False))
            times, values = np.where(knots == knots[-1], end, start + knots)[~level], values[~level]
            pieces = np.flatnonzero(np.diff(times) > 0)
            slopes = np.diff(values)[pieces] / np.diff(times)[pieces]
            found.append(PPoly(np.array([slopes, values[pieces]]), np.append(times[pieces], end)))
        return found


def _pieces(knots: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The knots on both sides of each time, and how far it lies from the left one to the right."""
    right = np.searchsorted(knots, times, side="right").clip(1).clip(max=len(knots) - 1)
    left = (right - 1).clip(0)
    return left, right, (times - knots[left]) / np.where(left < right, knots[right] - knots[left], np.inf)


def _hats(knots: np.ndarray, times: np.ndarray) -> sparse.csr_array:
    left, right, share = _pieces(knots, times)
    places = np.tile(np.arange(len(times)), 2), np.append(left, right)
    return sparse.csr_array((np.append(1 - share, share), places), shape=(len(times), len(knots)))
