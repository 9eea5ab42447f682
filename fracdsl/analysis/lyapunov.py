"""Convex Lyapunov functions L, for which D^a L <= grad L . f when a <= 1."""

from collections.abc import Sequence
from contextlib import suppress

import sympy
from sympy import Add, Expr

from fracdsl.analysis.budget import TooLarge
from fracdsl.analysis.certificate import Piece, Search
from fracdsl.analysis.conservation import Law, laws, weighted
from fracdsl.analysis.field import Field
from fracdsl.analysis.findings import Finding
from fracdsl.analysis.laurent import Chart, NotRational, combined, product, shifted
from fracdsl.analysis.precise import Number, Point, evaluate, mp, number, rational
from fracdsl.analysis.wording import equation, fresh, math, names, rounded
from fracdsl.codegen.derivatives import sparse_jacobian
from fracdsl.diagnostics import listing
from fracdsl.display.document import Equations, Math, Paragraph, Words
from fracdsl.expressions import nodes, substitute


def lyapunov(
    field: Field, point: Point, population: bool, settled: Sequence[Law] = (), attracting: bool = True
) -> Finding | None:
    """A proof of global stability or, unless `attracting`, only of boundedness.

    With `settled` it is for the limit system, in which those totals have reached their final values.
    """
    if field.jumps:
        return None
    totals = [*laws(field), *settled]
    flow = _with_totals(field, point, totals)
    core = _core(field, flow)
    with suppress(NotRational, TooLarge):
        chart = Chart(field, flow, point, core, population, [law for law in totals if law.keys() <= {*core}])
        first = _volterra_pieces(field, chart) if population else []
        for pieces in filter(None, (first, first + square_pieces(field, chart))):
            if found := Search(chart, pieces, attracting).simplest(prune=len(pieces) > len(core) - len(chart.totals)):
                return _finding(field, chart, point, *found, settled)
    return None


def _with_totals(field: Field, point: Point, totals: Sequence[Law]) -> tuple[Expr, ...]:
    """The right side, with its value in place of each denominator that is one of the totals."""
    rhs, constants = field.valued(field.rhs), {}
    for divisor in (node.base for node in nodes(rhs) if node.is_Pow and node.exp.is_negative):
        if any(divisor.as_content_primitive()[1] == weighted(law, field.states).primitive()[1] for law in totals):
            constants[divisor] = rational(evaluate([divisor], field.at(point))[0])
    return substitute(rhs, constants)


def _core(field: Field, flow: Sequence[Expr]) -> list[int]:
    """The states that are left when those that feed nothing back, and decay, are set aside."""
    slopes = sparse_jacobian(flow, field.states)
    core = list(range(len(field.states)))
    while len(core) > 1:
        decaying = (k for k in core if slopes.get((k, k), sympy.S.Zero).is_Rational and slopes.get((k, k), 0) < 0)
        aside = next((k for k in decaying if all(slopes.get((i, k), 0) == 0 for i in core if i != k)), None)
        if aside is None:
            break
        core.remove(aside)
    return core


def _volterra_pieces(field: Field, chart: Chart) -> list[Piece]:
    pieces = []
    for k, (state, centre) in enumerate(zip(chart.symbols, chart.centre, strict=True)):
        if k in chart.vanishing:
            pieces.append(Piece(chart.rhs[k], str(state), (k,)))
        else:
            rate = combined([(1, chart.rhs[k]), (-1, shifted(chart.rhs[k], chart.unit(k), -1))])
            at = math(field, rounded(centre)).source
            pieces.append(Piece(rate, f"{fresh(field, 'v', 'g')}({state}, {at})", (k,), volterra=True))
    return pieces


def square_pieces(field: Field, chart: Chart) -> list[Piece]:
    every = tuple(range(len(chart.core)))
    pieces = []
    for group in [(k,) for k in every] + [every] * (chart.population and len(every) > 1):
        offset, speed = (combined((1, parts[k]) for k in group) for parts in (chart.deviations, chart.rhs))
        base = Add(*(chart.symbols[k] for k in group), -rounded(mp.fsum(chart.centre[k] for k in group)))
        pieces.append(Piece(combined([(2, product(offset, speed))]), math(field, base**2).source, group))
    return pieces


def written(field: Field, name: Expr, terms: Sequence[tuple[Number, Piece]]) -> Math:
    weights = [rounded(amount / terms[0][0]) for amount, _ in terms]
    parts = [f"{math(field, w).source}*" * (w != 1) + piece.text for w, (_, piece) in zip(weights, terms, strict=True)]
    return Math(f"{name} = {' + '.join(parts) or 0}")


def _finding(
    field: Field, chart: Chart, point: Point, terms: list[tuple[Number, Piece]], strict: bool, settled: Sequence[Law]
) -> Finding:
    lines = [written(field, fresh(field, "L", "H"), terms)]
    words: list[Words] = ["Its rate of change along the flow is minus a sum of squares"]
    if any(piece.volterra for _, piece in terms):
        lines.append(Math(f"{fresh(field, 'v', 'g')}(y, c) = y - c - c*log(y/c)"))
    words.append(" and of terms that the inequality of the means keeps non-negative" * chart.population)
    for k, law in enumerate(settled):
        limit = rounded(mp.fsum(number(weight) * point[index] for index, weight in law.items()))
        words += [" and " if k else ", in the limit ", equation(field, weighted(law, field.states), limit)]
    if aside := [state for index, state in enumerate(field.states) if index not in chart.core]:
        words += [". ", names(aside), f" {'feeds' if len(aside) == 1 else 'feed'} nothing back, and so must follow"]
    reason = "a convex Lyapunov function "
    reason += "falls everywhere else" if strict else "never rises, and only the equilibrium stays where it is level"
    if steps := ["LaSalle's principle"] * (not strict) + ["passing to the limit system"] * bool(settled):
        customary = (
            "" if field.order and field.order.low == 1 else ", which below order 1 is customary but has no agreed proof"
        )
        reason += f". That takes {listing(steps)}{customary}"
    return Finding("proved", reason, (Equations(lines), Paragraph((*words, "."))))
