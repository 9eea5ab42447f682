"""A bounded region that the solution never leaves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sympy import Add, Expr, Rational, S

from fracdsl.analysis.conservation import weighted
from fracdsl.analysis.field import Field
from fracdsl.analysis.findings import Finding
from fracdsl.analysis.intervals import Interval, enclose
from fracdsl.analysis.lyapunov import trapping_ball
from fracdsl.analysis.precise import mp, with_values
from fracdsl.analysis.signs import non_negative
from fracdsl.analysis.tidy import length, tidy
from fracdsl.analysis.totals import Program, Total
from fracdsl.analysis.wording import equation, fresh, rounded
from fracdsl.analysis.wording import math as typeset
from fracdsl.diagnostics import listing
from fracdsl.display.document import Block, Equations, Inline, Math, Paragraph, digits
from fracdsl.functions import Caputo

_TINY = Rational(1, 10**30)


@dataclass(frozen=True)
class Boundedness(Finding):
    weights: dict[str, float | None] | None = None
    bound: float | None = None
    caps: Mapping[int, float] = field(default_factory=dict)  # on each state that has one; NaN if it is only finite

    def payload(self) -> dict[str, Any]:
        return super().payload() | {"weights": self.weights, "bound": self.bound}


@dataclass(frozen=True)
class _Walls:
    """States that cannot rise through these values."""

    heights: Mapping[int, Expr]


def boundedness(field: Field, positivity: Finding) -> Boundedness:
    starts = [enclose(start, field.ranges) for start in field.valued(field.start)]
    if not field.comparable:
        return Boundedness("unknown", "bounds by comparison need one derivative in each equation, of order at most 1")
    if not positivity.proved or any(start.high < 0 for start in starts):
        if ball := trapping_ball(field):
            return Boundedness(ball.verdict, ball.reason, ball.proof)
        return Boundedness("unknown", "a total bounds only non-negative states, and no quadratic function was found")
    steps: list[Total | _Walls] = []
    caps: dict[int, float] = {}
    while len(caps) < len(starts) and (step := next(_steps(field, caps, starts), None)):
        steps.append(step)
        for index, cap in _caps(step).items():
            caps[index] = min(caps.get(index, cap), cap)
    if len(caps) == len(starts):
        return _proved(field, steps, caps)
    return _unbounded(field, [index for index in range(len(starts)) if index not in caps], starts, steps, caps)


def _caps(step: Total | _Walls) -> dict[int, float]:
    if isinstance(step, _Walls):
        return {index: float(height) for index, height in step.heights.items()}
    return {index: step.bound / _plain(weight) for index, weight in step.weights.items()}


def _plain(weight: Expr) -> float:
    return math.nan if weight.free_symbols else float(weight)


def _steps(field: Field, caps: Mapping[int, float], starts: Sequence[Interval]) -> Iterator[Total | _Walls]:
    """Ways to bound more states, the plainest first. Only states of one order add up."""
    rest = [index for index in range(len(starts)) if index not in caps]
    partial = []
    for order in dict.fromkeys(field.orders[index] for index in rest):
        group = [index for index, other in enumerate(field.orders) if other == order]
        wanted = {index for index in group if index in rest}
        for found in _totals(field, group, sorted(wanted), caps):
            if wanted <= found.weights.keys():
                yield found
            partial.append(found)
    unit = dict.fromkeys(rest, S.One)
    if all(starts[index].high <= 1 or starts[index].high == mp.inf for index in rest) and _holds(field, unit, caps):
        yield _Walls(unit)
    for found in sorted(partial, key=lambda total: -len(total.weights)):
        yield next(_equal(field, list(found.weights), caps), found)
    for index in rest:
        for height in _heights(field, starts[index]):
            if _holds(field, {index: height}, caps):
                yield _Walls({index: height})


def _equal(field: Field, group: Sequence[int], caps: Mapping[int, float]) -> Iterator[Total]:
    return _solved(Program(field, [dict.fromkeys(group, S.One)], caps))


def _solved(program: Program) -> Iterator[Total]:
    for solve in (program.never_growing, program.decaying):
        if found := solve():
            yield found


def _totals(field: Field, group: list[int], wanted: list[int], caps: Mapping[int, float]) -> Iterator[Total]:
    yield from _equal(field, wanted, caps)
    yield from _solved(Program(field, [{index: S.One} for index in group], caps))
    ranges = field.pointwise(field.ranges)
    factors = [s**k for s in ranges if str(s) in field.unset_in(field.rhs) and ranges[s].low > 0 for k in (1, -1)]
    if factors:  # a weight may have to be a yield that has no value
        yield from _solved(Program(field, [{index: w} for index in group for w in (S.One, *factors)], caps))


def _heights(field: Field, start: Interval) -> list[Expr]:
    """Likely ceilings for one state, such as a carrying capacity."""
    if not mp.isfinite(start.high):
        return []
    own = Rational(repr(float(start.high))) or S.One
    above = sorted({value for value in field.known.values() if value > own})
    return sorted({own, *above[:8], *(own * 10**k for k in (1, 2, 4, 8))})


def _holds(field: Field, heights: Mapping[int, Expr], caps: Mapping[int, float]) -> bool:
    limits = {**caps, **{index: mp.mpf(height.p) / height.q for index, height in heights.items()}}
    box = field.orthant | {field.states[i]: Interval(mp.zero, mp.mpf(cap)) for i, cap in limits.items() if cap == cap}
    faces = (with_values([field.rhs[i]], field.known | {field.states[i]: height})[0] for i, height in heights.items())
    return all(non_negative(-face, box) for face in faces)


def _proved(field: Field, steps: Sequence[Total | _Walls], caps: Mapping[int, float]) -> Boundedness:
    weights, bound = dict.fromkeys(field.model.states, 0.0), 0.0
    for step in steps:
        parts = step.weights if isinstance(step, Total) else dict.fromkeys(step.heights, S.One)
        bound += step.bound if isinstance(step, Total) else sum(_caps(step).values())
        for index, weight in parts.items():
            weights[field.model.states[index]] += _plain(weight)
    known = {name: None if math.isnan(weight) else weight for name, weight in weights.items()}
    reason = _joined([_claim(field, step) for step in steps])
    proof = tuple(block for step in steps for block in _proof(field, step))
    unset = field.unset_in(field.valued(field.start))
    return Boundedness("proved", reason, proof, known, None if unset or math.isnan(bound) else bound, caps)


def _joined(claims: Sequence[tuple[Inline, ...]]) -> tuple[Inline, ...]:
    return tuple(word for claim in claims for word in ("; ", *claim))[1:]


def _sum(field: Field, total: Total) -> Expr:
    return weighted({i: w if w.free_symbols else rounded(w) for i, w in total.weights.items()}, field.states)


def _claim(field: Field, step: Total | _Walls) -> tuple[Inline, ...]:
    if isinstance(step, _Walls):
        names = listing(field.states[index] for index in step.heights)
        height = digits(float(next(iter(step.heights.values()))))
        return ("once at most " + height + ", ", names, " stay" + "s" * (len(step.heights) == 1) + " so")
    shown = typeset(field, _sum(field, step))
    if step.never_grows:
        return (
            "the total ",
            shown,
            " never exceeds its start",
            *(() if math.isnan(step.bound) else (", ", step.bound)),
        )
    if math.isnan(step.supply):
        return ("the total ", shown, " falls once it is large")
    if math.isnan(step.bound):
        return ("the total ", shown, " stays below the greater of its start and ", step.supply / step.decay)
    return ("the total ", shown, " stays at most ", step.bound)


def _proof(field: Field, step: Total | _Walls) -> list[Block]:
    if isinstance(step, _Walls):
        return [Paragraph("On each upper face of the box, the right side of that state is not positive.")]
    name = fresh(field, "W", "U")
    rate = Caputo(field.form.highest[field.model.states[next(iter(step.weights))]], name)
    lines = [equation(field, name, _sum(field, step))]
    if set(step.weights.values()) == {1}:
        found = tidy(Add(*(field.rhs[index] for index in step.weights)), {})
        lines += [equation(field, rate, found)] * (length(found) <= 40)
    if step.never_grows:
        lines += [] if lines[-1].source.endswith("= 0") else [equation(field, rate, S.Zero, sign="<=")]
    elif not math.isnan(step.supply):
        limit = f"{digits(step.supply)} - {typeset(field, rounded(step.decay) * name).source}"
        lines.append(Math(f"{typeset(field, rate).source} <= {limit}"))
    return [Paragraph("For non-negative states, a total is bounded by comparison:"), Equations(lines)]


def _unbounded(
    field: Field,
    rest: list[int],
    starts: Sequence[Interval],
    steps: Sequence[Total | _Walls],
    caps: Mapping[int, float],
) -> Boundedness:
    rhs = field.valued(field.rhs)
    proof = tuple(block for step in steps for block in _proof(field, step))
    for index in rest:
        state = field.states[index]
        floors = [S.One, *([state, state**2] if starts[index].low > 0 else [])]
        if any(non_negative(rhs[index] - _TINY * floor, field.orthant) for floor in floors):
            reason = (
                "the right side of ",
                typeset(field, state),
                " stays above a positive number, so it grows for ever",
            )
            return Boundedness("disproved", reason, proof, caps=caps)
    names = listing(field.states[index] for index in rest)
    if all(non_negative(rhs[index], field.orthant) for index in rest):
        why = f"nothing ever leaves {names}"
    else:
        why = f"no total or box was found that bounds {names}"
    return Boundedness("unknown", _joined([(why,), *(_claim(field, step) for step in steps)]), proof, caps=caps)
