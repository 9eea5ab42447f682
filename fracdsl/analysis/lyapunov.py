"""Convex Lyapunov functions L, for which D^a L <= grad L . f when a <= 1, found by a linear program.

It looks for weights that make -grad L . f a sum of what cannot be negative: squares, monomials that vanish at the
equilibrium, and monomials whose geometric mean is 1, less 1 (the inequality of the means).
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Add, Expr

from fracdsl.analysis.budget import TooLarge
from fracdsl.analysis.cone import MOST_COLUMNS, Cone
from fracdsl.analysis.conservation import Law, laws, weighted
from fracdsl.analysis.field import Field
from fracdsl.analysis.findings import Finding
from fracdsl.analysis.lasalle import Locus
from fracdsl.analysis.laurent import Chart, Laurent, NotRational, Powers, combined, product, shifted
from fracdsl.analysis.precise import Number, Point, evaluate, mp, number, rational
from fracdsl.analysis.wording import equation, fresh, math, rounded
from fracdsl.codegen.derivatives import sparse_jacobian
from fracdsl.diagnostics import listing
from fracdsl.display.document import Equations, Inline, Math, Paragraph
from fracdsl.expressions import nodes, substitute


@dataclass(frozen=True)
class _Piece:
    """A term of L."""

    rate: Laurent
    text: str
    holds: tuple[int, ...]  # the variables whose sum it bounds
    volterra: bool = False


@dataclass(frozen=True)
class _Witness:
    """Something that is never negative, and what is zero where it is."""

    column: dict[Hashable, Number]
    zero: Laurent


def lyapunov(field: Field, point: Point, population: bool, settled: Sequence[Law] = ()) -> Finding | None:
    """With `settled`, for the limit system, in which those totals have reached their final values."""
    totals = [*laws(field), *settled]
    flow = _with_totals(field, point, totals)
    core = _core(field, flow)
    with suppress(NotRational, TooLarge):
        chart = Chart(field, flow, point, core, population, [law for law in totals if law.keys() <= {*core}])
        first = _volterra_pieces(field, chart) if population else []
        for pieces in filter(None, (first, first + _square_pieces(field, chart))):
            if found := _Search(chart, pieces).simplest(prune=len(pieces) > len(core) - len(chart.totals)):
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


def _volterra_pieces(field: Field, chart: Chart) -> list[_Piece]:
    pieces = []
    for k, (state, centre) in enumerate(zip(chart.symbols, chart.centre, strict=True)):
        if k in chart.vanishing:
            pieces.append(_Piece(chart.rhs[k], str(state), (k,)))
        else:
            rate = combined([(1, chart.rhs[k]), (-1, shifted(chart.rhs[k], chart.unit(k), -1))])
            at = math(field, rounded(centre)).source
            pieces.append(_Piece(rate, f"{fresh(field, 'v', 'g')}({state}, {at})", (k,), volterra=True))
    return pieces


def _square_pieces(field: Field, chart: Chart) -> list[_Piece]:
    every = tuple(range(len(chart.core)))
    pieces = []
    for group in [(k,) for k in every] + [every] * (chart.population and len(every) > 1):
        offset, speed = (combined((1, parts[k]) for k in group) for parts in (chart.deviations, chart.rhs))
        base = Add(*(chart.symbols[k] for k in group), -rounded(mp.fsum(chart.centre[k] for k in group)))
        pieces.append(_Piece(combined([(2, product(offset, speed))]), math(field, base**2).source, group))
    return pieces


def _squares(chart: Chart, shapes: Sequence[Powers]) -> Iterator[_Witness]:
    """Those that could take up a positive term among the shapes."""
    present, count = set(shapes), len(chart.core)
    forms = [
        combined([(1 / (1 if k in chart.vanishing else chart.centre[k]), chart.deviations[k])]) for k in range(count)
    ]
    for k in set(range(count)) - chart.vanishing:
        raised = [shape for shape in shapes if shape[k] > 0]
        for by in dict.fromkeys(next(iter(shifted({s: 1}, chart.unit(k, n), -1))) for s in raised for n in (1, 2)):
            yield _Witness({**shifted(product(forms[k], forms[k]), by)}, shifted(forms[k], by))
    sums = [combined((1, deviation) for deviation in chart.deviations)] * (chart.population and count > 2)
    for i, j in itertools.combinations(range(count), 2):
        if next(iter(shifted({chart.unit(i): 1}, chart.unit(j)))) in present:
            sums += [combined([(1, forms[i]), (s * mp.mpf(2) ** n, forms[j])]) for s in (1, -1) for n in range(-3, 4)]
            sums += [combined([(1, chart.deviations[i]), (s, chart.deviations[j])]) for s in (1, -1)]
    yield from (_Witness({**product(form, form)}, form) for form in sums)


def _monomials(chart: Chart, shapes: Sequence[Powers]) -> Iterator[_Witness]:
    for shape in shapes:
        if chart.vanishes(shape):
            if chart.population or not any(exponent % 2 for exponent in shape):
                yield _Witness({shape: mp.one}, {shape: mp.one})
        elif any(shape):
            excess = combined([(1, {shape: mp.one}), (-1, chart.one)])
            yield _Witness({**excess, **{k: mp.mpf(n) for k, n in enumerate(shape) if n}}, excess)


def _shapes(parts: Sequence[dict]) -> list[Powers]:
    return list(dict.fromkeys(shape for part in parts for shape in part if isinstance(shape, tuple)))


class _Search:
    def __init__(self, chart: Chart, pieces: Sequence[_Piece]) -> None:
        self.chart, self.pieces = chart, pieces
        self.identities = [*chart.totals]
        self.identities += [combined([(1, sum_), (-1, {chart.unit(k): mp.one})]) for k, sum_ in chart.relations.items()]
        rates = [piece.rate for piece in pieces]
        zeros = [shifted(zero, by) for zero in self.identities for by in self._multipliers(zero, _shapes(rates))]
        zeros = zeros if len(zeros) < MOST_COLUMNS / 12 else []
        squares = list(itertools.islice(_squares(chart, _shapes([*rates, *zeros])), MOST_COLUMNS // 4))
        self.witnesses = [*squares, *_monomials(chart, _shapes([*rates, *zeros, *(s.column for s in squares)]))]
        free = [combined([(sign, zero)]) for zero in zeros for sign in (1, -1)]
        self.cone = Cone([*rates, *(witness.column for witness in self.witnesses), *free])  # type: ignore[list-item]

    def _multipliers(self, zero: Laurent, shapes: Sequence[Powers]) -> list[Powers]:
        """The monomials m for which m*zero has a term like one of the shapes."""
        found = dict.fromkeys(by for term in zero for by in shifted(dict.fromkeys(shapes), term, -1))
        lowest = np.min([*shapes, (0,) * self.chart.size], axis=0)
        return [by for by in found if (lowest <= by).all()]

    def simplest(self, prune: bool) -> tuple[list[tuple[Number, _Piece]], bool] | None:
        barred: set[int] = set()
        best = self._solve(barred)
        for k in range(len(self.pieces) if best and prune else 0)[::-1]:
            if found := self._solve(barred | {k}):
                best, barred = found, barred | {k}
        return best

    def _solve(self, barred: set[int]) -> tuple[list[tuple[Number, _Piece]], bool] | None:
        """The weighted terms of L, and whether its derivative is zero at the equilibrium alone."""
        count = len(self.pieces)
        wanted = range(count + len(self.witnesses))
        used = self.cone.support(wanted, barred)
        pieces = [self.pieces[k] for k in sorted(used) if k < count]
        if not self._is_definite(pieces):
            return None
        positive = {piece.holds[0] for piece in pieces if piece.volterra}
        for k, relation in self.chart.relations.items():
            if not any(all(n == 0 or i in positive for i, n in enumerate(shape)) for shape in relation):
                return None  # the denominator could vanish
            positive.add(k)
        zeros = [self.witnesses[k - count].zero for k in sorted(used) if k >= count]
        locus = Locus(self.chart, [*zeros, *self.identities], positive)
        strict = locus.is_point
        locus.stay()
        amounts = self.cone.amounts(used, range(self.cone.count), barred) if locus.is_point else None
        return None if amounts is None else ([p for p in zip(amounts, self.pieces, strict=False) if p[0]], strict)

    def _is_definite(self, pieces: Sequence[_Piece]) -> bool:
        """Whether the pieces and the conserved totals bound every state."""
        count = len(self.chart.core)
        rows = [[float(k in piece.holds) for k in range(count)] for piece in pieces]
        rows += [[float(law.get(self.chart.unit(k), 0) / (self.chart.centre[k] or 1)) for k in range(count)]
                 for law in self.chart.totals]  # fmt: skip
        return bool(rows) and np.linalg.matrix_rank(rows) == count


def _written(field: Field, name: Expr, terms: Sequence[tuple[Number, _Piece]]) -> Math:
    weights = [rounded(amount / terms[0][0]) for amount, _ in terms]
    parts = [f"{math(field, w).source}*" * (w != 1) + piece.text for w, (_, piece) in zip(weights, terms, strict=True)]
    return Math(f"{name} = {' + '.join(parts) or 0}")


def _finding(
    field: Field, chart: Chart, point: Point, terms: list[tuple[Number, _Piece]], strict: bool, settled: Sequence[Law]
) -> Finding:
    lines = [_written(field, fresh(field, "L", "H"), terms)]
    words: list[Inline] = ["Its rate of change along the flow is minus a sum of squares"]
    if any(piece.volterra for _, piece in terms):
        lines.append(Math(f"{fresh(field, 'v', 'g')}(y, c) = y - c - c*log(y/c)"))
    words.append(" and of terms that the inequality of the means keeps non-negative" * chart.population)
    for k, law in enumerate(settled):
        limit = rounded(mp.fsum(number(weight) * point[index] for index, weight in law.items()))
        words += [" and " if k else ", in the limit ", equation(field, weighted(law, field.states), limit)]
    if aside := [state for index, state in enumerate(field.states) if index not in chart.core]:
        words.append(f". {listing(aside)} {'feeds' if len(aside) == 1 else 'feed'} nothing back, and so must follow")
    reason = "a convex Lyapunov function "
    reason += "falls everywhere else" if strict else "never rises, and only the equilibrium stays where it is level"
    if steps := ["LaSalle's principle"] * (not strict) + ["passing to the limit system"] * bool(settled):
        customary = (
            "" if field.order and field.order.low == 1 else ", which below order 1 is customary but has no agreed proof"
        )
        reason += f". That takes {listing(steps)}{customary}"
    return Finding("proved", reason, (Equations(lines), Paragraph((*words, "."))))


def trapping_ball(field: Field) -> Finding | None:
    """A quadratic function that falls wherever it is large, as for the Lorenz system."""
    count = len(field.states)
    if not (field.order and field.autonomous):
        return None
    try:
        chart = Chart(field, field.valued(field.rhs), (mp.zero,) * count, range(count), False, [])
    except NotRational:
        return None
    rates = [piece.rate for piece in _square_pieces(field, chart)]
    drifts = [combined([(2 * sign, rate)]) for sign in (-1, 1) for rate in chart.rhs]
    shapes = _shapes([*rates, *drifts])
    walls = [{s: mp.one} for s in shapes if any(s) and not any(n % 2 for n in s)]
    columns = [*rates, *drifts, *walls, *(square.column for square in _squares(chart, shapes))]
    cone = Cone([{shape: c for shape, c in column.items() if sum(shape) > 1} for column in columns])  # type: ignore
    pure = {k: s.index(max(s)) for k, (s,) in enumerate(walls, 3 * count) if max(s) == sum(s)}
    used = cone.support([*range(count), *pure])
    if not (used >= set(range(count)) and {pure[k] for k in used if k in pure} == set(range(count))):
        return None
    if (amounts := cone.amounts(used, range(cone.count))) is None:
        return None
    centre = [(amounts[count + k] - amounts[2 * count + k]) / amounts[k] for k in range(count)]
    squares = [math(field, (y - rounded(c)) ** 2).source for y, c in zip(field.states, centre, strict=True)]
    line = _written(field, fresh(field, "W", "U"), [(amounts[k], _Piece({}, squares[k], ())) for k in range(count)])
    return Finding("proved", ("the convex function ", line, " falls wherever it is large"))
