"""Global stability: whether an equilibrium attracts every start with the same totals, or every positive one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sympy import Add

from fracdsl.analysis.budget import Budget
from fracdsl.analysis.conservation import balances, laws, settling_totals
from fracdsl.analysis.extinction import extinction
from fracdsl.analysis.field import SOME_POSITIVE, Field
from fracdsl.analysis.findings import OUT_OF_TIME, Finding
from fracdsl.analysis.intervals import ANY, Interval, enclose
from fracdsl.analysis.lyapunov import lyapunov
from fracdsl.analysis.precise import mp
from fracdsl.analysis.rests import Rest
from fracdsl.analysis.signs import non_negative
from fracdsl.analysis.stability import Local, linear_form
from fracdsl.analysis.terms import extent, multiplied_out
from fracdsl.analysis.wording import names
from fracdsl.expressions import nodes


class Known(NamedTuple):
    """What has been proved so far."""

    positive: bool
    bounded: bool
    complete: bool  # that no equilibrium is missing


def attraction(field: Field, rest: Rest, others: Mapping[Rest, Local], known: Known, budget: Budget) -> Finding:
    """`others` holds this one too."""
    positive, bounded, complete = known
    local, population = others[rest], positive or bool(field.infected)
    if local.stability == "unstable":
        return Finding("disproved", "it is not even locally stable")
    if unset := field.unset_in(field.valued([*field.rhs, *balances(field, laws(field))])):
        return Finding("unknown", ("it depends on ", names(unset)))
    if positive and min(rest.point) < 0:
        return Finding("disproved", "no positive start comes near it")
    rivals = [other for other in others if other is not rest and (not population or min(other.point) >= 0)]
    if any(others[other].stability == "stable" for other in rivals):
        return Finding("disproved", "another equilibrium is stable")
    if any(not population or min(other.point) > 0 for other in rivals):
        return Finding("disproved", "a start at another equilibrium stays there")
    if rest.in_family and (not population or min(rest.point) > 0):
        return Finding("disproved", "a start at another member of its family stays there")
    if is_linear(field):
        if local.stability == "stable":
            return Finding("proved", "the equations are linear, so local stability is global")
        return Finding("unknown", "the equations are linear, so it is as undecided as local stability")
    # The limit system speaks for the true one if nothing but the equilibrium could hold a solution (Thieme, 1992).
    limit = positive and bounded and complete and all(others[other].stability == "unstable" for other in rivals)
    found = budget.attempt("a Lyapunov function", lambda: _search(field, rest, local, positive, bounded, limit))
    return found or OUT_OF_TIME


def is_linear(field: Field) -> bool:
    slopes = field.valued(list(field.derive(linear_form)[0].values()))
    return not field.jumps and all(slope.free_symbols.isdisjoint(field.form.symbols) for slope in slopes)


def _search(field: Field, rest: Rest, local: Local, positive: bool, bounded: bool, limit: bool) -> Finding:
    if not field.comparable:
        return Finding("unknown", "a Lyapunov function needs one derivative in each equation, of order at most 1")
    if not field.order:
        return _contraction(field, positive) or Finding("unknown", "a Lyapunov function needs equal orders")
    if rest.in_family:
        return _drifting(field, rest) if positive else Finding("unknown", "it is one of a family")
    healthy = field.infected and not any(rest.point[index] for index in field.infected)
    if (
        healthy
        and not field.jumps
        and positive
        and bounded
        and local.stability == "stable"
        and (found := extinction(field, rest.point))
    ):
        return found
    found = lyapunov(field, rest.point, True) if positive else None
    if positive and local.stability == "stable":
        found = found or _single_species(field, rest)
        if not found and limit and (settled := settling_totals(field)):
            found = lyapunov(field, rest.point, True, settled)
    found = found or lyapunov(field, rest.point, False) or _contraction(field, positive)
    return found or Finding("unknown", "no Lyapunov function was found among Volterra's, linear and quadratic ones")


def _single_species(field: Field, rest: Rest) -> Finding | None:
    """One population whose rate of growth per head never rises with its size, as Gompertz's."""
    state, (expr, *more) = field.states[0], field.valued(field.rhs)
    per_head = Add(*(c * shape / state for shape, c in multiplied_out(expr, [state]).items()))
    if more or field.jumps or not mp.isfinite(enclose(per_head, {state: SOME_POSITIVE}).size):
        return None
    if not (rest.point[0] and non_negative(-per_head.diff(state), field.orthant)):
        return None
    return Finding("proved", "growth per head falls with size, so Volterra's convex function falls everywhere else")


def _contraction(field: Field, positive: bool) -> Finding | None:
    """A stable linear system bounds the distances |y - y*|, as in Hopfield's networks. The orders may differ."""
    box = field.orthant if positive else field.setting | dict.fromkeys(field.states, ANY)
    bounds = np.zeros((len(field.states),) * 2)
    for (row, column), slope in zip(field.jacobian, field.valued(list(field.jacobian.values())), strict=True):
        found = Interval(*extent(slope, field.states, box))
        bounds[row, column] = found.high if row == column else found.size
        if not np.isfinite(bounds[row, column]):
            return None
    poles = [node.base for node in nodes(field.valued(field.rhs)) if node.is_Pow and node.exp.is_negative]
    if field.jumps or any(enclose(pole, box).low <= 0 for pole in poles):
        return None
    if np.linalg.eigvals(bounds).real.max() >= -1e-9 * np.abs(bounds).max():
        return None
    return Finding("proved", "each state's own decay outweighs its coupling everywhere, so any two solutions converge")


def _drifting(field: Field, rest: Rest) -> Finding:
    """A state that can only fall does not come back from below."""
    found = laws(field)
    shared = len(found) <= 1 and all(len(law) > 1 and min(law.values()) > 0 for law in found)
    for state, value, expr in zip(field.states, rest.point, field.valued(field.rhs), strict=True):
        if shared and value > 0 and non_negative(-expr, field.orthant):
            return Finding("disproved", ("from a start with less ", names([state]), ", it never rises"))
    return Finding("unknown", "it is one of a family")
