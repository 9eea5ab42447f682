"""Where a function of time turns, and where it crosses a level. `cuts` are sorted, and include the interval's ends."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fracdsl.codegen.evaluator import Vectorized, run
from fracdsl.codegen.instructions import Code
from fracdsl.codegen.jit import entry, kernel
from fracdsl.codegen.lanes import spread, store

ROUNDING = 2.0**-48  # relative to a time: nearer than this to a jump, either side's value may turn up


class Curve(NamedTuple):
    function: Vectorized  # of the time alone
    constants: list[float]

    def __call__(self, times: np.ndarray) -> np.ndarray:
        return self.function(times.reshape(-1, 1), self.constants).reshape(times.shape)


def merged(ends: Sequence[float], *times: Iterable[float]) -> list[float]:
    """The ends, and between them all `times`, sorted, less those that only rounding sets apart from another."""
    found, last = [ends[0]], ends[1] - 4 * ROUNDING * abs(ends[1])
    for time in sorted(chain(*times)):
        if found[-1] + 4 * ROUNDING * abs(time) < time < last:
            found.append(time)
    return [*found, ends[1]]


def turning_points(curve: Curve, cuts: Sequence[float]) -> list[float]:
    """The maxima and minima that samples show, where `curve` is made of parts that are monotone between the cuts."""
    margins = ROUNDING * np.abs(cuts) + 1e-30 * (cuts[-1] - cuts[0])
    lefts, rights = (cuts + margins)[:-1], (cuts - margins)[1:]
    count = max(8, 2048 // len(lefts))
    near = np.geomspace(1e-14, 0.5, min(count, 256))
    grid = lefts[:, None] + (rights - lefts)[:, None] * np.unique(np.r_[np.linspace(0, 1, count), near, 1 - near])
    values = curve(grid)
    with np.errstate(all="ignore"):
        rises = np.diff(values)
    piece, at = np.nonzero(np.abs(rises) > 1e-13 * np.abs(values[:, 1:]))
    signs = np.sign(rises[piece, at])
    (turns,) = np.nonzero((signs[1:] != signs[:-1]) & (piece[1:] == piece[:-1]))
    low, high = grid[piece[turns], at[turns]], grid[piece[turns], at[turns + 1] + 1]
    for _ in range(14 if len(turns) else 0):
        best = np.argmax(signs[turns, None] * curve(np.linspace(low, high, 9, axis=1)[:, 1:-1]), axis=1)
        low, high = low + (high - low) * best / 8, low + (high - low) * (best + 2) / 8
    return ((low + high) / 2).tolist()


def crossings(curve: Curve, cuts: Sequence[float], period: float, most: int) -> list[float] | None:
    """Where `curve`, which is monotone between the cuts, passes 0, or any multiple of a `period` other than 0.

    None if that happens more than `most` times.
    """
    function, found = curve.function, np.empty(most)
    code, registers = function.prepared(curve.constants)
    count = _cross(code, registers, function.inputs[0], function.results[0], np.array(cuts), period, found)
    return found[:count].tolist() if count <= most else None


@kernel
def _value(code: Code, registers: np.ndarray, variable: int, result: int, time: float) -> float:
    store(registers, variable, spread(time))
    run(code.instructions, code.bounds[1], code.bounds[-1], code.numbers, registers)
    return registers[result, 0]


@entry
def _cross(
    code: Code, registers: np.ndarray, variable: int, result: int, cuts: np.ndarray, period: float, found: np.ndarray
) -> int:
    """Bisect down to neighbouring doubles. A band is the whole number of periods in a value, or else its sign."""
    run(code.instructions, code.bounds[0], code.bounds[1], code.numbers, registers)
    count, band, least = 0, math.nan, 1e-30 * (cuts[-1] - cuts[0])
    for piece in range(len(cuts) - 1):
        left = cuts[piece] + ROUNDING * abs(cuts[piece]) + least
        right = cuts[piece + 1] - ROUNDING * abs(cuts[piece + 1]) - least
        first, last = _value(code, registers, variable, result, left), _value(code, registers, variable, result, right)
        first, last = (np.floor(first / period), np.floor(last / period)) if period else (np.sign(first), np.sign(last))
        levels = abs(last - first) if period else 1.0 * (first * last < 0)
        at_cut, band = abs(first - band) > 0, last
        if count + at_cut + levels > len(found):
            return len(found) + 1
        if at_cut:
            found[count] = cuts[piece]
            count += 1
        for rank in range(int(levels) if levels > 0 else 0):
            level, low, high = period * (min(first, last) + 1 + rank), left, right
            while low < (low + high) / 2 < high and high - low > least:
                value = _value(code, registers, variable, result, (low + high) / 2)
                if (value - level) * (last - first) < 0:
                    low = (low + high) / 2
                else:
                    high = (low + high) / 2
            found[count] = high
            count += 1
    return count
