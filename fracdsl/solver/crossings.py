"""Where a function of time turns, and where it crosses a level. `cuts` are sorted, and include the interval's ends."""

from collections.abc import Callable

import numpy as np

Curve = Callable[[np.ndarray], np.ndarray]
MOST_CROSSINGS = 1_000_000
ROUNDING = 2.0**-48


class TooMany(Exception):
    pass


def _inside(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each piece, moved inwards, to where a jump at a cut is on the piece's own side."""
    margins = ROUNDING * np.abs(cuts) + 1e-30 * (cuts[-1] - cuts[0])
    return cuts[:-1] + margins[:-1], cuts[1:] - margins[1:]


def turning_points(curve: Curve, cuts: np.ndarray) -> np.ndarray:
    """The maxima and minima that samples show, where `curve` is made of parts that are monotone between the cuts."""
    lefts, rights = _inside(cuts)
    count = max(8, 2048 // len(lefts))
    near = np.geomspace(1e-14, 0.5, min(count, 256))
    shares = np.unique(np.r_[np.linspace(0, 1, count), near, 1 - near])
    grid = lefts[:, None] + (rights - lefts)[:, None] * shares
    values = curve(grid)
    rises = np.diff(values)
    piece, at = np.nonzero(np.abs(rises) > 1e-13 * np.abs(values[:, 1:]))
    signs = np.sign(rises[piece, at])
    (turns,) = np.nonzero((signs[1:] != signs[:-1]) & (piece[1:] == piece[:-1]))
    low, high = grid[piece[turns], at[turns]], grid[piece[turns], at[turns + 1] + 1]
    for _ in range(14 if len(turns) else 0):
        best = np.argmax(signs[turns, None] * curve(np.linspace(low, high, 9, axis=1)[:, 1:-1]), axis=1)
        low, high = low + (high - low) * best / 8, low + (high - low) * (best + 2) / 8
    return (low + high) / 2


def crossings(curve: Curve, cuts: np.ndarray, period: float = 0) -> np.ndarray:
    """Where `curve`, which is monotone between the cuts, passes 0, or any multiple of `period`."""
    ends = np.column_stack(_inside(cuts)).ravel()
    values = curve(ends)
    bands = np.floor(values / period) if period else np.sign(values)
    counts = np.nan_to_num(np.abs(np.diff(bands)), posinf=MOST_CROSSINGS + 1)
    at_cuts = cuts[1:-1][counts[1::2] > 0]
    counts = counts[::2] if period else bands[::2] * bands[1::2] < 0
    if counts.sum() > MOST_CROSSINGS:
        raise TooMany
    piece = 2 * np.repeat(np.arange(len(counts)), counts.astype(int))
    if not len(piece):
        return at_cuts
    rank = np.arange(len(piece)) - np.searchsorted(piece, piece)
    levels = period * (np.minimum(bands[piece], bands[piece + 1]) + 1 + rank)
    return np.r_[at_cuts, _roots(curve, levels, ends[piece], ends[piece + 1], values[piece + 1] - values[piece])]


def _roots(curve: Curve, levels: np.ndarray, low: np.ndarray, high: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """Chords, which are exact where the curve is a line; then bisection for the rest."""
    roots = low
    for _ in range(3):
        roots = np.clip(roots - (curve(roots) - levels) * (high - low) / rise, low, high)
    margins = ROUNDING / 4 * np.abs(roots) + 1e-30 * (high - low)
    rest = ~((curve(roots - margins) - levels) * (curve(roots + margins) - levels) < 0)
    low, high, levels, rising = low[rest], high[rest], levels[rest], rise[rest] > 0
    for _ in range(150):
        middle = (low + high) / 2
        if not np.any((low < middle) & (middle < high)):
            break
        before = (curve(middle) < levels) == rising
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    roots[rest] = high
    return roots
