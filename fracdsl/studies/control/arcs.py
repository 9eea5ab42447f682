"""The shape of an optimal control: where it rides a bound, and where it switches from one to the other."""

from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from fracdsl.studies.control.plan import Plan
from fracdsl.studies.control.problem import Problem

LONGEST_SWITCH = 0.02  # of the interval's length
SHORTEST_ARC = 1e-4


class Arc(NamedTuple):
    start: float
    end: float
    at: Literal["lower", "upper", "between"]


def with_switches(plan: Plan, problem: Problem) -> Plan | None:
    """The plan with a jump of the same integral for each short ramp between the bounds. None if it has no such ramp."""
    lines, changed = [], False
    for (knots, values), (low, high), affine in zip(plan.lines, problem.bounds.T, problem.formulas.affine, strict=True):
        points = dict(enumerate([pair] for pair in zip(knots, values, strict=True)))
        for left, right in pairwise(np.flatnonzero((values == low) | (values == high)) if affine else ()):
            rise, ramp = values[right] - values[left], slice(left, right + 1)
            if rise and 0 < knots[right] - knots[left] < LONGEST_SWITCH * problem.length:
                time = knots[right] - np.trapezoid(values[ramp] - values[left], knots[ramp]) / rise
                if knots[left] < time < knots[right]:
                    points |= {inner: [] for inner in range(left + 1, right)}
                    points[left] += [(time, values[left]), (time, values[right])]
                    changed = True
        lines.append(tuple(np.array([pair for pairs in points.values() for pair in pairs]).T))
    return Plan.of(lines) if changed else None


def arcs(plan: Plan, problem: Problem, slack: float) -> list[list[Arc]]:
    """For each control, its stretches. It counts as on a bound within `slack` of its own range of values."""
    found = []
    for (knots, values), (low, high) in zip(plan.lines, problem.bounds.T, strict=True):
        if len(knots) == 1:
            knots, values = np.array([0, problem.length]), values.repeat(2)
        on_low, on_high = (np.abs(values - bound) <= slack * np.ptp(values) for bound in (low, high))
        places = np.where(on_low[:-1] & on_low[1:], "lower", np.where(on_high[:-1] & on_high[1:], "upper", "between"))
        stretches = _joined([Arc(*ends, str(at)) for ends, at in zip(pairwise(knots), places, strict=True)])  # type: ignore[arg-type]
        kept = _joined([arc for arc in stretches if arc.end - arc.start > SHORTEST_ARC * problem.length])
        times = [problem.start, *(problem.start + float(arc.start) for arc in kept[1:]), problem.end]
        found.append([Arc(*ends, arc.at) for ends, arc in zip(pairwise(times), kept, strict=True)])
    return found


def _joined(stretches: list[Arc]) -> list[Arc]:
    runs = (list(run) for _, run in groupby(stretches, lambda arc: arc.at))
    return [run[0]._replace(end=run[-1].end) for run in runs]
