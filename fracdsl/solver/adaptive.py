"""Runs the march in slices short enough for Ctrl-C, and puts into words why one stopped."""

import statistics
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from fracdsl.codegen.lanes import WIDTH
from fracdsl.diagnostics import ComputationError, failure
from fracdsl.display.document import digits
from fracdsl.progress import progress
from fracdsl.solver.memory import new_memory
from fracdsl.solver.segments import END, Problem
from fracdsl.solver.split import spectrum
from fracdsl.solver.state import UNUSED, Outcome, Work, new_work
from fracdsl.solver.stepper import march
from fracdsl.solver.trajectory import Polynomials

MOST_STEPS = 10_000_000
MOST_BYTES = 2**31  # of the steps' records
LOOSEST = 1e-3  # beyond it the error estimate means little, and steps grow no longer
CHATTER_FLIPS = 20_000  # trials that meet a switch, between two looks at how far they got
_SLICE = 2e7  # vector operations between two returns to Python: some tens of milliseconds


class Tolerance(NamedTuple):
    rtol: float
    atol: float
    max_steps: int | None = None  # of trials


def integrate(problem: Problem, start: list[float], tolerance: Tolerance) -> Polynomials:
    """Solve the initial value problem from `start`."""
    system, plan, segments, _ = problem
    origin, end = system.interval[0], segments[-1, END]
    eigen = UNUSED
    if plan.program.renewal:
        eigen = spectrum([*(system.orders[leader] for leader in plan.leaders), 0.0], statistics.mode(system.orders))
    work, memory = new_work(plan, system, start, eigen), new_memory(len(start), len(plan.leaders) + 1)
    steepest = max(map(system.model.number, system.form.singular), default=1.0)
    work.clock.view(float)[:4] = min(tolerance.rtol, LOOSEST), tolerance.atol, end - origin, steepest
    longest = max(1, int(_SLICE / plan.cost))
    most_trials = tolerance.max_steps or 2 * MOST_STEPS
    trail = np.empty((min(longest, 256, most_trials), len(start) + 1, WIDTH))
    outcome, taken = march(plan.program, work, memory, segments, trail)
    if outcome == Outcome.GOOD:
        return Polynomials(origin, np.array(start), trail[:taken])

    slices, clock = [trail[:taken]], work.clock[0]
    flips, reached, fault = 0, origin, None
    with ExitStack() as stack:
        advance = None
        while outcome == Outcome.PAUSED:
            now = clock["origin"] + clock["since"]
            if clock["flips"] >= flips + CHATTER_FLIPS:
                if now - reached < 1e-4 * (end - now):
                    fault = "chatter"
                    break
                flips, reached = clock["flips"], now
            steps = clock["steps"]
            if clock["trials"] >= most_trials or steps >= MOST_STEPS or steps * trail[0].nbytes > MOST_BYTES:
                fault = "budget"
                break
            if len(trail) == longest:
                advance = advance or stack.enter_context(progress("Solving", end - origin))
                advance(now - origin)
            trail = np.empty((min(longest, 2 * len(trail), most_trials - clock["trials"]), *trail.shape[1:]))
            outcome, taken = march(plan.program, work, memory, segments, trail)
            slices.append(trail[:taken])
    if outcome != Outcome.GOOD:
        raise _explained(problem, work, slices, fault or Outcome(outcome))
    return Polynomials(origin, np.array(start), np.concatenate(slices))


def _explained(problem: Problem, work: Work, slices: list[np.ndarray], cause: Outcome | str) -> ComputationError:
    system, clock = problem.system, work.clock[0]
    names, origin = system.form.names, system.interval[0]
    now = float(clock["origin"] + clock["since"])
    at = f"{system.form.spec.variable} = {digits(now, 9 if abs(origin) > 100 * (now - origin) else 6)}"
    start, values = work.links["start"][: len(names)], work.links["value"][: len(names)]
    name, value = names[clock["culprit"]], digits(values[clock["culprit"]])
    if cause == "budget":
        hint = "shorten the interval, or loosen --rtol; where a value dies away while it oscillates, --atol helps"
        message = f"{clock['trials']:,} steps got only to {at}, where {name} limits their length"
        return failure("too-many-steps", message, hint)
    if clock["steps"] and cause != "chatter":
        before = Polynomials(origin, start.copy(), np.concatenate(slices)).at(
            np.array([now - 1e-4 * (now - origin)]), len(names)
        )
        with np.errstate(over="ignore"):
            growth = np.abs(values) / np.maximum(np.maximum(np.abs(before[0]), np.abs(start)), 1e-300)
        if np.abs(values).max() > 1e290 and growth.max() < 10:
            name = names[np.abs(values).argmax()]
            return failure("blow-up", f"{name} grows past the largest double at {at}", "use --until to stop earlier")
        if growth.max() > (1e3 if cause == Outcome.POLE else 10) and not clock["opening"]:
            name = names[np.argmax(growth > 10)]
            return failure(
                "blow-up", f"{name} blows up at {at}", "the solution ends there; use --until to stop earlier"
            )
    if cause == Outcome.NOT_REAL:
        hint = "look for a root or logarithm of a negative number, or a division by zero"
        return failure(
            "not-real", f"the equation of {name} has no real value beyond {at}, where {name} = {value}", hint
        )
    if cause == "chatter" or (clock["flips"] > CHATTER_FLIPS / 20 and not clock["opening"]):
        hint = "each side of the switch drives the state back to it; smooth the switch, for example with tanh"
        return failure("chatter", f"a switch flips back and forth without end at {at}, where {name} = {value}", hint)
    if clock["opening"]:
        hint = "its right side is too singular there: it may have no integral, or a D_RL order may be too near 1"
        return failure("singular", f"{name} cannot be brought within the tolerance just after {at}", hint)
    hint = "its right side is infinite there, or changes faster than double precision can follow"
    return failure("singular", f"{name} cannot be continued beyond {at}, where it is {value}", hint)
