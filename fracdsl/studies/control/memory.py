"""The fractional integral on a mesh, for functions that are a polynomial on each cell.

The integral is projected back onto those polynomials (Galerkin's method). Unlike collocation's, the transpose of that
operator is the same operator in reversed time, so the discrete adjoint is as accurate as the state, and an optimiser
finds no artefact of the mesh to exploit. The far past is a sum of decaying modes, so a cell costs the same anywhere.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import factorial, gamma

SPACING = 0.5  # of the modes' log rates; the kernel's error is about exp(-pi^2/SPACING)
SLOWEST = 2e-4  # times the interval's length; slower modes are interpolated between this one and a constant
FORGOTTEN = 22.0  # a mode that decays by this many e-folds across one cell is dropped there


def gauss(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's points and weights on [0, 1]."""
    points, weights = legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


NODES = 4
POINTS, WEIGHTS = gauss(NODES)
_FINE_RULE = gauss(24)
POWERS = np.arange(NODES)
LAGRANGE = np.linalg.inv(POINTS[:, None] ** POWERS)  # [power, node]: the basis polynomials' coefficients
AT_RIGHT_END = LAGRANGE.sum(axis=0)
TOP_COEFFICIENT = np.linalg.inv(legendre.legvander(2 * POINTS - 1, NODES - 1))[-1]


class Memory(NamedTuple):
    """Tables for I^a. A `kind` is one of the distinct orders. Cells come from halving, so they have few `shape`s."""

    kind: np.ndarray  # [unknown]
    shape: np.ndarray  # [cell]: which of the distinct widths it has
    pair: np.ndarray  # [cell]: which of the distinct pairs of its shape and that of the cell before
    own: np.ndarray  # [kind, shape, node, node]: a cell's part in its own values
    near: np.ndarray  # [kind, pair, node, node]: the part of the cell before it
    strength: np.ndarray  # [kind, mode]; mode 0 never decays, and also carries the start value
    alive: np.ndarray  # [kind, shape]: how many modes outlast the cell
    decay: np.ndarray  # [shape, mode]
    gather: np.ndarray  # [shape, mode, node]: from a cell's values to the modes at its right end
    spread: np.ndarray  # [shape, mode, node]: from the modes at a cell's left end to its values


def memories(widths: np.ndarray, orders: np.ndarray) -> tuple[Memory, Memory]:
    """The tables of the left-sided integral, and of the right-sided one with time reversed."""
    distinct, kind = np.unique(orders, return_inverse=True)
    length = widths.sum()
    _, shape = np.unique(np.log(widths).round(10), return_inverse=True)
    widths = np.bincount(shape, widths) / np.bincount(shape)
    fastest = 1e9 / widths.min() if distinct[0] < 1 else SLOWEST / length * 2
    rates = np.append(0, np.exp(np.arange(math.log(SLOWEST / length), math.log(fastest), SPACING)))
    strength = np.array([_strengths(order, rates) for order in distinct])
    own = np.array([widths[:, None, None] ** order * _own_block(order) for order in distinct])

    exponents = widths[:, None] * rates
    spread = _moments(exponents)
    gather = np.ascontiguousarray(spread[..., ::-1] * (widths[:, None, None] * WEIGHTS))
    alive = np.where(distinct[:, None] < 1, (exponents < FORGOTTEN).sum(axis=1), 1)

    def tables(shape: np.ndarray) -> Memory:
        pairs, pair = np.unique(shape * len(widths) + np.roll(shape, 1), return_inverse=True)
        later, earlier = np.divmod(pairs, len(widths))
        near = np.array([(shares[:, None] * spread[later]).swapaxes(1, 2) @ gather[earlier] for shares in strength])
        return Memory(kind, shape, pair, own, near, strength, alive, np.exp(-exponents), gather, spread)

    return tables(shape), tables(shape[::-1].copy())


def _strengths(order: float, rates: np.ndarray) -> np.ndarray:
    """The trapezoid rule in log r for t^(a-1)/Gamma(a) = sin(pi a)/pi * integral of r^-a exp(-r t) dr."""
    if order == 1:
        return (rates == 0).astype(float)
    strengths = SPACING * math.sin(math.pi * (1 - order)) / math.pi * rates ** (1 - order)
    tail, moment = (strengths[1] / math.expm1(SPACING * power) for power in (1 - order, 2 - order))
    strengths[:2] += tail - moment, moment
    return strengths


def _own_block(order: float) -> np.ndarray:
    """The projected integral of each basis polynomial on [0, 1], by the power rule."""
    powers = factorial(POWERS) / gamma(POWERS + 1 + order) / (POWERS[:, None] + POWERS + 1 + order)
    return LAGRANGE.T @ powers @ LAGRANGE / WEIGHTS[:, None]


def _moments(exponents: np.ndarray) -> np.ndarray:
    """The projection of exp(-z x) on [0, 1], at the nodes, for each z."""
    slow, (points, weights) = exponents < 40, _FINE_RULE
    of_powers = factorial(POWERS) * (1 / exponents.clip(min=40)[..., None]) ** (POWERS + 1)  # as if to infinity
    of_powers[slow] = np.exp(-exponents[slow, None] * points) @ (weights[:, None] * points[:, None] ** POWERS)
    return of_powers @ LAGRANGE / WEIGHTS
