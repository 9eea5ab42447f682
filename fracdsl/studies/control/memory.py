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
POWERS = np.arange(NODES)
LAGRANGE = np.linalg.inv(POINTS[:, None] ** POWERS)  # [power, node]: the basis polynomials' coefficients
AT_RIGHT_END = LAGRANGE.sum(axis=0)
TOP_COEFFICIENT = np.linalg.inv(legendre.legvander(2 * POINTS - 1, NODES - 1))[-1]


class Memory(NamedTuple):
    """Tables for I^a. A `kind` is one of the distinct orders."""

    kind: np.ndarray  # [unknown]
    own: np.ndarray  # [kind, cell, node, node]: a cell's part in its own values
    near: np.ndarray  # [kind, cell, node, node]: the part of the cell before it
    strength: np.ndarray  # [kind, mode]; mode 0 never decays, and also carries the start value
    alive: np.ndarray  # [kind, cell]: how many modes outlast the cell
    decay: np.ndarray  # [cell, mode]
    gather: np.ndarray  # [cell, mode, node]: from a cell's values to the modes at its right end
    spread: np.ndarray  # [cell, mode, node]: from the modes at a cell's left end to its values


def memories(widths: np.ndarray, orders: np.ndarray) -> tuple[Memory, Memory]:
    """The tables of the left-sided integral, and of the right-sided one with time reversed."""
    distinct, kind = np.unique(orders, return_inverse=True)
    length = widths.sum()
    fastest = 1e9 / widths.min() if distinct[0] < 1 else SLOWEST / length * 2
    rates = np.append(0, np.exp(np.arange(math.log(SLOWEST / length), math.log(fastest), SPACING)))
    strength = np.array([_strengths(order, rates) for order in distinct])
    own = np.array([widths[:, None, None] ** order * _own_block(order) for order in distinct])

    exponents = widths[:, None] * rates
    spread = _moments(exponents)
    gather = spread[..., ::-1] * (widths[:, None, None] * WEIGHTS)
    alive = np.where(distinct[:, None] < 1, (exponents < FORGOTTEN).sum(axis=1), 1)

    def tables(time: slice) -> Memory:
        near = np.zeros_like(own)
        near[:, 1:] = (strength[:, None, :, None] * spread[time][1:]).swapaxes(-1, -2) @ gather[time][:-1]
        by_cell = (np.exp(-exponents), gather, spread)
        kept = (np.ascontiguousarray(table[time, : alive.max()]) for table in by_cell)
        return Memory(kind, own[:, time].copy(), near, strength, alive[:, time].copy(), *kept)

    return tables(slice(None)), tables(slice(None, None, -1))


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
    distinct, where = np.unique(exponents, return_inverse=True)
    slow, fast = np.split(distinct[:, None], [np.searchsorted(distinct, 40)])
    points, weights = gauss(24)
    by_quadrature = np.exp(-slow * points) @ (weights[:, None] * points[:, None] ** POWERS)
    to_infinity = factorial(POWERS) * (1 / fast) ** (POWERS + 1)
    return (np.vstack([by_quadrature, to_infinity]) @ LAGRANGE / WEIGHTS)[where.reshape(exponents.shape)]
