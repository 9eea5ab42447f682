"""Optimal control: the controls that minimise or maximise a model's objective, and how they compare with constant ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fracdsl import options
from fracdsl.diagnostics import ComputationError, Diagnostic, bad_input, error, failure, warning
from fracdsl.lowering import lower
from fracdsl.model import Model
from fracdsl.solver.jumps import jump_times
from fracdsl.studies.control import direct, mesh
from fracdsl.studies.control.convexity import is_convex
from fracdsl.studies.control.optimality import Optimality, unconverged
from fracdsl.studies.control.plan import Plan
from fracdsl.studies.control.problem import Problem
from fracdsl.studies.control.result import OptimalControl, Replay
from fracdsl.studies.control.simulation import Run, constant_runs, simulate, with_running_cost
from fracdsl.studies.control.transcription import Breakdown, Trajectory

METHODS = ("direct", "pinn")
REPLAYS = ("gl", "nsfd", "pece")
MOST_JUMPS = 400


def control(
    model: Model,
    *,
    until: float | None = None,
    at: Sequence[float] | None = None,
    points: int | None = None,
    seed: int = 0,
    method: str = "direct",
    tolerance: float = 1e-6,
    starts: int | None = None,
    replay: str | None = None,
    steps: int | None = None,
) -> OptimalControl:
    """Find the best controls within their bounds. The objective and the states are those of a simulation of them.

    `tolerance` is relative, on the objective. `starts` is the number of controls that the search sets out from.
    `replay` names a fixed-step method that also simulates the result, in `steps` steps.
    """
    model = model.until(until)
    _check_options(method, tolerance, starts, replay, steps, seed)
    problem = Problem.of(lower(model))
    times = options.report_points((problem.start, problem.end), at, points)
    jumps = jump_times(lower(with_running_cost(model)))
    if len(jumps) > MOST_JUMPS:
        message = f"the model jumps {len(jumps):,} times, and optimal control takes at most {MOST_JUMPS}"
        raise bad_input("limit", message, "shorten the interval with --until")

    random, convex, notes = np.random.default_rng(seed), is_convex(problem.system), list[Diagnostic]()
    uncontrolled = _uncontrolled(problem, notes)
    accuracy = direct.Accuracy(tolerance, uncontrolled.cost if uncontrolled else np.nan)
    constant, steady = _best_constant(problem, jumps, accuracy, random)

    if starts is None:
        starts = 1 if convex else 8 if problem.unknowns.stop <= 20 else 2
    rough = direct.explore(constant, mesh.first_knots(problem, jumps), accuracy, starts, random)
    search = direct.sharpened(direct.refine(rough[0], accuracy))
    found, network, costs = search.trajectory, None, tuple(each.cost for each in rough)

    try:
        best = simulate(problem, found.plan)
    except ComputationError as stop:
        message = f"the optimised control could not be simulated, so the best constant one is shown: {_why(stop)}"
        notes.append(error("not-converged", message))
        best, found = steady, constant
    optimality = Optimality.of(found, search, tolerance, best.cost)
    if best is not steady and (fault := unconverged(optimality, search, tolerance)):
        notes.append(fault)
    best = min(steady, best, key=lambda run: run.cost)

    replayed = Replay(replay, simulate(problem, best.plan, method=replay, steps=steps)) if replay else None
    notes += [note for run in (best, replayed and replayed.run) if run for note in run.solution.diagnostics]
    return OptimalControl(
        model, tuple(notes), times, method, tolerance, problem, best, uncontrolled, steady, optimality, convex, costs, replayed, network
    )


def _check_options(
    method: str, tolerance: float, starts: int | None, replay: str | None, steps: int | None, seed: int
) -> None:
    options.choice("method", method, METHODS)
    options.number("tolerance", tolerance, 1e-9, 1e-2)
    options.whole("seed", seed, 0, 2**32 - 1)
    if starts is not None:
        options.whole("starts", starts, 1, 1000)
    if replay is not None:
        options.choice("method to replay by", replay, REPLAYS)
    elif steps is not None:
        raise bad_input("bad-option", "steps belongs to the replay", "add --replay gl")


def _uncontrolled(problem: Problem, notes: list[Diagnostic]) -> Run | None:
    model = problem.system.model
    try:
        return simulate(problem, Plan.constant([model.values[name] for name in model.spec.controls]))
    except ComputationError as stop:
        notes.append(warning("no-baseline", f"at the controls' own values the objective has no value: {_why(stop)}"))
        return None


def _best_constant(
    problem: Problem, jumps: np.ndarray, accuracy: direct.Accuracy, random: np.random.Generator
) -> tuple[Trajectory, Run]:
    """The best constant controls: on the direct method's mesh, and simulated."""
    for sample in constant_runs(problem, random)[:3]:
        edges = mesh.first_edges(problem, jumps, sample.solution.edges)
        try:
            first = direct.begin(problem, edges, sample.plan, sample.start_values(problem))
            found = direct.best_constant(first, replace(accuracy, tolerance=accuracy.tolerance / 10))
        except Breakdown:
            continue
        try:
            polished = simulate(problem, found.plan)
        except ComputationError:
            polished = None
        # Rounded corners can lead a little away from a sample that sits right on one.
        rival = polished if polished and polished.cost < sample.cost - 1e-3 * found.size else simulate(problem, sample.plan)
        return found, min(polished or rival, rival, key=lambda run: run.cost)
    hint = "it shoots from the start, which fails across a sharp boundary layer" if problem.system.boundary else None
    raise failure("no-start", "the direct method cannot follow the model under the best constant controls", hint)


def _why(stop: ComputationError) -> str:
    return stop.diagnostics[0].message
