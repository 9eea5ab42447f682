"""The points at which a model is at rest. Where it holds a `?`, they are those of a sample value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Add, Expr, S

from fracdsl.analysis.budget import Budget, TooLarge
from fracdsl.analysis.conservation import balances, laws, weighted
from fracdsl.analysis.elimination import Roots, rational_roots
from fracdsl.analysis.field import Field
from fracdsl.analysis.precise import Point, evaluate, mp
from fracdsl.analysis.search import Balance
from fracdsl.analysis.terms import multiplied_out
from fracdsl.expressions import nodes, substitute

_MOST_SEARCHED = 24  # sin(x) has no end of them
_MOST_SINGULAR = 6


@dataclass(frozen=True, eq=False)
class Rest:
    point: Point
    conjugates: Sequence[Point] = ()  # all complex roots of its minimal polynomials, where algebra found it
    simple: bool = True
    in_family: bool = False
    given: tuple[Expr, ...] | None = None  # its formulas, where the start chose it

    @property
    def real(self) -> bool:
        return not any(y.imag for y in self.point)


@dataclass(frozen=True)
class Rests:
    found: list[Rest]
    complete: bool
    rational: bool = True


def rest_points(field: Field, budget: Budget, population: bool, held: Sequence[int] = ()) -> Rests:
    """All of them, complex ones too, or those at which the states in `held` are zero."""
    attempt = budget.attempt("the proof that no equilibrium is missing", lambda: [_exact(field, held)], 0.4)
    roots = attempt[0] if attempt else None
    if roots and roots.finite:
        return Rests(_listed(field, roots), True)
    if not roots and field.infected and not held:
        roots = budget.attempt("the disease-free state by algebra", lambda: _exact(field, field.infected))
    found = _searched(field, _listed(field, roots) if roots else [], population, held)
    return Rests(found, False, attempt != [None])


def _exact(field: Field, held: Sequence[int]) -> Roots | None:
    zeros = {field.states[index]: S.Zero for index in held}
    equations = substitute(field.sampled([*field.rhs, *balances(field, laws(field))]), zeros)
    if {sympy.nan, sympy.zoo} & set(nodes(equations)):
        return Roots([], True)
    return rational_roots([*equations, *zeros], field.states)


def _listed(field: Field, roots: Roots) -> list[Rest]:
    found: list[Rest] = []
    for conjugates in roots.conjugates:
        for point in conjugates:
            # Rounded constants may turn a double root into a close complex pair.
            point = tuple(y.real if abs(y.imag) < 1e-20 * abs(y) else y for y in point)
            defined = all(map(mp.isfinite, evaluate(field.rhs, field.at(point), real=False)))
            twin = next((k for k, rest in enumerate(found) if _same(rest.point, point, 1e-20)), None)
            if defined and twin is None:
                found.append(Rest(point, conjugates))
            elif defined and twin is not None and point.count(0) > found[twin].point.count(0):
                found[twin] = Rest(point, conjugates)
    return found


def _same(a: Point | np.ndarray, b: Point | np.ndarray, tolerance: float) -> bool:
    floor = 1e-6 * max(map(abs, (*a, *b)))
    return all(abs(x - y) <= tolerance * (abs(x) + floor) for x, y in zip(a, b, strict=True))


@np.errstate(all="ignore")
def _searched(field: Field, exact: list[Rest], population: bool, held: Sequence[int]) -> list[Rest]:
    balance = field.derive(Balance)
    found = [rest for rest in exact if not (rest.real and balance.in_family(rest.point))]
    member = _returned_start(field, balance)
    members: list[Point] = []
    tried: list[np.ndarray] = []
    singular = 0
    for rough in balance.candidates(held):
        if len(found) >= _MOST_SEARCHED or any(_same(rough, other, 1e-5) for other in tried):
            continue
        if (is_singular := balance.is_singular(rough)) and singular >= _MOST_SINGULAR:
            continue
        singular += is_singular
        tried.append(rough)
        refined = balance.refine(rough)
        if refined is None or any(_same(refined.point, rest.point, 1e-6) for rest in found):
            continue
        if balance.in_family(refined.point):
            members.append(refined.point)
        else:
            found.append(Rest(refined.point, simple=refined.simple))
    if members and member is None:
        seed = next((point for point in members if not population or min(point) >= 0), members[0])
        member = Rest(balance.nearest_member(seed, population), in_family=True)
    return [*found, member] if member else found


def _returned_start(field: Field, balance: Balance) -> Rest | None:
    """The start with its infected back where they came from, if that is one of a family of equilibria."""
    try:
        given = returned_start(field, field.start)
    except TooLarge:
        return None
    point = tuple(evaluate(given, field.numbers))
    if field.infected and not any(evaluate(balance.equations, field.at(point))) and balance.in_family(point):
        return Rest(point, in_family=True, given=given)
    return None


def returned_start(field: Field, start: Sequence[Expr]) -> tuple[Expr, ...]:
    values = [S.Zero if index in field.infected else value for index, value in enumerate(start)]
    for index, source in _sources(field).items():
        law = next((law for law in laws(field) if {source, index} <= law.keys()), {source: 1, index: 1})
        values[source] += start[index] * law[index] / law[source]
    read = {column for _, column in field.jacobian}
    for law in laws(field):  # a counter of cases gives them back too
        counter = next((i for i in law if i not in read and sum(i in other for other in laws(field)) == 1), None)
        if counter is not None and counter not in field.infected:
            values[counter] += (weighted(law, start) - weighted(law, values)) / law[counter]
    return tuple(values)


def _sources(field: Field) -> dict[int, int]:
    """For each infected state, the uninfected one that its members were infected from."""
    terms = [multiplied_out(expr, field.states) for expr in field.rhs]
    sizes = [dict(zip(row, evaluate(list(row.values()), field.numbers), strict=True)) for row in terms]
    start = evaluate(field.start, field.numbers)

    def flows(giver: int, taker: int) -> bool:
        for shape in terms[giver].keys() & terms[taker].keys():
            gain, loss = terms[taker][shape], terms[giver][shape]
            if field.states[giver] in shape.free_symbols and sizes[taker][shape] >= 0 >= sizes[giver][shape]:
                # Shedding of virus looks like a flow, but its rate is no part of the shedder's loss.
                shared = Add(gain, loss).is_number or gain.free_symbols & loss.free_symbols
                if giver not in field.infected or (shared and sizes[taker][shape] <= -sizes[giver][shape]):
                    return True
        return False

    uninfected = sorted(set(range(len(terms))) - set(field.infected), key=lambda index: (-start[index], index))
    sources = {index: index for index in uninfected}
    givers = list(uninfected)
    for giver in givers:
        for taker in field.infected:
            if taker not in sources and flows(giver, taker):
                sources[taker] = sources[giver]
                givers.append(taker)
    return {index: sources[index] for index in field.infected if index in sources}
