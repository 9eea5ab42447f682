"""Collocation over the whole interval, for boundary value problems in which errors grow too fast for shooting.

The nodes are Gauss points. Radau's would damp a growing mode, and so cut a layer at the right end off from its
condition. Cells are split until the last Legendre coefficient meets the tolerance, as in the march.
"""

import math
import warnings

import numpy as np
from numpy.polynomial import legendre

from fracdsl.codegen.lanes import WIDTH
from fracdsl.solver.field import Field
from fracdsl.solver.jumps import merged
from fracdsl.solver.radau import NODES
from fracdsl.solver.segments import END, OPENING, ORIGIN, Problem
from fracdsl.solver.trajectory import LENGTH, STEP_END, STEP_ORIGIN, Polynomials

MOST_UNKNOWNS = 6000  # cells × nodes × links: the matrix is dense
GAUSS = (legendre.leggauss(WIDTH)[0] + 1) / 2
_TO_SERIES = np.linalg.inv(legendre.legvander(2 * GAUSS - 1, WIDTH - 1))
_TO_SHAPE = np.linalg.inv(legendre.legvander(2 * np.r_[0, GAUSS] - 1, WIDTH))  # from the left end and the nodes


def collocate(problem: Problem, guess: np.ndarray, rtol: float, atol: float) -> Polynomials | None:
    """The solution, from a guess of the start values; None where none is found on a mesh that fits."""
    system = problem.system
    ends = np.array(system.require())
    span, graded = ends[1] - ends[0], np.r_[4.0 ** np.arange(-5, -1), 0.15, 0.3, 0.5]
    points = np.array([condition.point for condition in system.boundary])
    edges = merged(ends, ends[0] + span * graded, ends[1] - span * graded, problem.segments[:, END], points)
    starts = problem.segments[problem.segments[:, OPENING] > 0, ORIGIN]
    found, failures = _lines(problem, guess, edges), 0
    while len(edges) * WIDTH * len(guess) <= MOST_UNKNOWNS and failures < 3:
        solved = _Mesh(problem, edges).solve(found, rtol)
        if solved is None:
            failures, errors = failures + 1, np.full(len(edges) - 1, 2.0)
        else:
            found, shapes = solved
            sizes = np.abs(found.trail[:, :-1]).max(axis=(0, 2))
            errors = (np.abs(shapes[:, -1]) + np.abs(shapes[:, -2]) / 16) / (
                rtol * _floored(problem, sizes) + atol + 1e-300
            )
            # The error of a singular first cell fades, and only that of a state is ever reported.
            shares, opens = np.diff(edges)[:, None] / span, np.isin(edges[:-1], starts)[:, None]
            hidden = np.arange(len(guess)) >= len(system.model.states)
            errors *= np.where(opens & (hidden | (shares < 1e-12)), shares ** (1 - np.array(system.orders)), 1)
            errors = errors.max(axis=1)
            if errors.max() <= 1:
                return found
        finer = merged(
            ends,
            edges,
            *(
                _splits(*edges[k : k + 2], errors[k], edges[k] in starts)
                for k in np.flatnonzero(errors > min(max(errors.max() ** 0.5, 1), errors.max() / 2))
            ),
        )
        if len(finer) == len(edges):
            break
        edges = finer
    return None


def _floored(problem: Problem, sizes: np.ndarray) -> np.ndarray:
    """A derivative that is nearly zero is judged by the size of its state over the interval."""
    system = problem.system
    (start, end), links, states = system.require(), system.form.unknowns, system.model.states
    natural = [sizes[states.index(link.state)] / (end - start) ** system.model.number(link.level) for link in links]
    return np.maximum(sizes, natural)


def _splits(left: float, right: float, error: float, opens: bool) -> np.ndarray:
    shares = 3.0 ** -np.arange(1, min(math.log(error, 3), 4) + 1.5) if opens and error > 2 else np.array([0.5])
    return left + (right - left) * shares


def _polynomials(edges: np.ndarray, start: np.ndarray, values: np.ndarray) -> Polynomials:
    """From the values (cells, nodes, unknowns) at the Radau points."""
    times = np.zeros((len(values), 1, WIDTH))
    times[:, 0, STEP_ORIGIN], times[:, 0, LENGTH], times[:, 0, STEP_END] = edges[:-1], np.diff(edges), edges[1:]
    return Polynomials(
        edges[0], start, np.ascontiguousarray(np.concatenate([values.transpose(0, 2, 1), times], axis=1))
    )


def _lines(problem: Problem, guess: np.ndarray, edges: np.ndarray) -> Polynomials:
    """Each unknown as the broken line through its start and its conditions."""
    times = edges[:-1, None] + np.diff(edges)[:, None] * NODES
    columns = []
    for index, start in enumerate(guess):
        known = sorted((point, value) for unknown, point, value, _ in problem.system.boundary if unknown == index)
        columns.append(np.interp(times, *zip((edges[0], start), *known, strict=True)))
    return _polynomials(edges, guess, np.stack(columns, axis=2))


def _integrals(order: float, edges: np.ndarray, cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The matrix that takes values at all nodes to their I^order at points, each a share of the way through a cell."""
    from scipy.special import roots_jacobi

    lengths = np.diff(edges)
    near_x, near_w = roots_jacobi(WIDTH // 2, 0, order - 1)
    far_x, far_w = legendre.leggauss(20)
    far_basis = far_w[:, None] / 2 * legendre.legvander(far_x, WIDTH - 1)

    def back_from(x: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """∫ (x - s)^(order - 1) P_k(2s - 1) ds over the `reach` before x, exactly."""
        basis = legendre.legvander(2 * x[:, None] - reach[:, None] * (near_x + 1) - 1, WIDTH - 1)
        return (reach[:, None] / 2) ** order * np.einsum("q,pqk->pk", near_w, basis)

    matrix = np.zeros((len(cells), len(lengths), WIDTH))
    for cell, length in enumerate(lengths):
        gaps = (edges[cells] - edges[cell + 1] + lengths[cells] * shares) / length
        own, near, far = cells == cell, (cells > cell) & (gaps < 0.25), (cells > cell) & (gaps >= 0.25)
        matrix[own, cell] = back_from(shares[own], shares[own])
        matrix[near, cell] = back_from(1 + gaps[near], 1 + gaps[near]) - back_from(1 + gaps[near], gaps[near])
        matrix[far, cell] = (gaps[far, None] + (1 - far_x) / 2) ** (order - 1) @ far_basis
    return (matrix @ _TO_SERIES * lengths[:, None] ** order / math.gamma(order)).reshape(len(cells), -1)


class _Mesh:
    """The equations Y = start + I^a f(Y) at the nodes, and the conditions, in Y and the missing start values."""

    def __init__(self, problem: Problem, edges: np.ndarray) -> None:
        self.problem, self.edges, system = problem, edges, problem.system
        cells = np.arange(len(edges) - 1)
        self.times = (edges[:-1, None] + np.diff(edges)[:, None] * GAUSS).ravel()
        orders = set(system.orders)
        inner = {a: _integrals(a, edges, np.repeat(cells, WIDTH), np.tile(GAUSS, len(cells))) for a in orders}
        outer = {a: _integrals(a, edges, cells, np.ones(len(cells))) for a in orders}
        self.inner, self.outer = [inner[a] for a in system.orders], [outer[a] for a in system.orders]
        self.missing = np.flatnonzero(np.isnan(system.start))
        self.conditions = [(c.unknown, np.abs(edges[1:] - c.point).argmin(), c.value) for c in system.boundary]

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Field]:
        """The values (unknowns, nodes), the start and the field."""
        start = np.array(self.problem.system.start)
        start[self.missing] = x[-len(self.missing) :]
        return x[: -len(self.missing)].reshape(len(start), -1), start, Field(self.problem, start.tolist(), self.times)

    def _defects(self, x: np.ndarray) -> np.ndarray:
        values, start, field = self._split(x)
        rates = field.rates(values.T).T
        inner = [start[k] + self.inner[k] @ rates[k] - values[k] for k in range(len(start))]
        return np.concatenate(
            [*inner, [start[k] + self.outer[k][cell] @ rates[k] - v for k, cell, v in self.conditions]]
        )

    def _matrix(self, x: np.ndarray) -> np.ndarray:
        values, start, field = self._split(x)
        count, nodes = values.shape
        slopes = np.zeros((nodes, count + field.hubs, count + field.hubs))
        slopes[:, field.rows, field.columns] = field.linearised(values.T)[1]
        for hub in range(count, count + field.hubs):
            slopes += slopes[:, :, hub, None] * slopes[:, None, hub]
        matrix = np.zeros((len(x), len(x)))
        rows = [(k, slice(k * nodes, (k + 1) * nodes), self.inner[k]) for k in range(count)]
        rows += [(k, count * nodes + row, self.outer[k][cell]) for row, (k, cell, _) in enumerate(self.conditions)]  # type: ignore[misc]
        for k, row, integral in rows:
            for column in np.flatnonzero(slopes[:, k, :count].any(axis=0)):
                matrix[row, column * nodes : (column + 1) * nodes] = integral * slopes[:, k, column]
            matrix[row, count * nodes :] = self.missing == k
        matrix[np.diag_indices(count * nodes)] -= 1
        return matrix

    def solve(self, guess: Polynomials, rtol: float) -> tuple[Polynomials, np.ndarray] | None:
        """Damped Newton iteration. Gives the solution and its Legendre series (cells, degrees, unknowns)."""
        from scipy.linalg import LinAlgWarning, lu_factor, lu_solve

        x = np.r_[guess.at(self.times, len(guess.start)).T.ravel(), guess.start[self.missing]]
        for _ in range(30):
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                factors = lu_factor(self._matrix(x), overwrite_a=True, check_finite=False)
            change = -lu_solve(factors, self._defects(x), check_finite=False)
            sizes = (
                _floored(self.problem, np.abs(self._split(np.maximum(abs(x), abs(x + change)))[0]).max(axis=1)) + 1e-300
            )
            sizes = np.r_[np.repeat(sizes, len(self.times)), sizes[self.missing]]
            for damping in 0.5 ** np.arange(14):
                rest = -lu_solve(factors, self._defects(x + damping * change), check_finite=False)
                if np.abs(rest / sizes).max() <= rtol / 3 and damping == 1:
                    return self._solution(x + change + rest)
                if np.linalg.norm(rest / sizes) <= (1 - damping / 4) * np.linalg.norm(change / sizes):
                    break
            else:
                return None
            x = x + damping * change
        return None

    def _solution(self, x: np.ndarray) -> tuple[Polynomials, np.ndarray]:
        values, start, field = self._split(x)
        rights = start + np.column_stack(
            [m @ rates for m, rates in zip(self.outer, field.rates(values.T).T, strict=True)]
        )
        lefts = np.vstack([start, rights[:-1]])
        shapes = _TO_SHAPE @ np.concatenate([lefts[:, None], values.T.reshape(len(lefts), WIDTH, -1)], axis=1)
        at_radau = legendre.legvander(2 * NODES - 1, WIDTH) @ shapes
        at_radau[:, -1] = rights
        return _polynomials(self.edges, start, at_radau), shapes
