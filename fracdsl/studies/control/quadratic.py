"""A convex quadratic program with bounds, by Mehrotra's primal-dual interior-point method."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

MOST_STEPS = 60
SIDES = np.array([[1.0], [-1.0]])  # how the slack to the lower and to the upper bound changes with the point


def minimise_in_box(
    hessian: np.ndarray, gradient: np.ndarray, box: np.ndarray, mass: np.ndarray, gap: float
) -> np.ndarray:
    """The d between the two rows of `box` that minimises gradient·d + d·hessian·d/2, to within `gap`.

    Each variable's barrier is weighted by its `mass`, so that a tiny cell is solved as well as a wide one.
    Raises LinAlgError unless the Hessian is positive definite.
    """
    low, high = box
    newton = cho_solve(cho_factor(hessian, check_finite=False), -gradient, check_finite=False)
    if np.all((low <= newton) & (newton <= high)):
        return newton

    point, slack = (low + high) / 2, np.tile((high - low) / 2, (2, 1))
    slope = gradient + hessian @ point
    force = np.maximum(SIDES * slope, 0) + mass / slack * (np.abs(slope) @ slack[0] + gap) / mass.sum()
    for _ in range(MOST_STEPS):
        if np.vdot(slack, force) < gap:
            break
        move, push = _step(hessian, gradient + hessian @ point, slack, force, mass)
        point, slack, force = point + move, slack + SIDES * move, force + push

    # Newton's step in one variable alone would reach the bound: that variable belongs on it.
    pressed = force > slack * hessian.diagonal()
    return np.where(pressed[0] & (slack[0] < slack[1]), low, np.where(pressed[1] & (slack[1] < slack[0]), high, point))


def _step(
    hessian: np.ndarray, slope: np.ndarray, slack: np.ndarray, force: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The changes of the point and of the bounds' multipliers: a predictor, then a corrector with the same matrix."""
    factors = cho_factor(hessian + np.diag((force / slack).sum(axis=0)), overwrite_a=True, check_finite=False)

    def towards(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        move = cho_solve(factors, (SIDES * products / slack).sum(axis=0) - slope, check_finite=False)
        push = (products - force * SIDES * move) / slack - force
        return move, push, 0.995 / max(0.995, (-SIDES * move / slack).max(), (-push / force).max())

    move, push, reach = towards(np.zeros_like(slack))
    now = np.vdot(slack, force)
    centring = (np.vdot(slack + reach * SIDES * move, force + reach * push) / now) ** 3
    move, push, reach = towards(centring * now * mass / (2 * mass.sum()) - reach * SIDES * move * push)
    return reach * move, reach * push
