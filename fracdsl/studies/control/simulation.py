"""What a control really costs: the adaptive solver integrates the running cost as one more state."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import S, Symbol

from fracdsl.diagnostics import ComputationError, error, failure
from fracdsl.functions import Caputo, Min
from fracdsl.model import Condition, Equation, Model, Spec
from fracdsl.solver import Solution, solve
from fracdsl.studies.control.plan import Plan
from fracdsl.studies.control.problem import Problem, costs

RUNNING_COST = "running cost"  # no name of a user's has a space


@dataclass(frozen=True, eq=False)
class Run:
    plan: Plan
    solution: Solution
    cost: float

    def values(self, points: np.ndarray) -> Mapping[str, np.ndarray]:
        return {name: column for name, column in self.solution.outputs(points).items() if name != RUNNING_COST}


def with_running_cost(model: Model) -> Model:
    return replace(model, spec=model.spec.derive(_with_running_cost))


def _with_running_cost(spec: Spec) -> Spec:
    assert spec.objective is not None
    balance = Caputo(S.One, Symbol(RUNNING_COST)) - costs(spec)[0]
    start = spec.interval[0] if spec.interval else Min(*(condition.point for condition in spec.conditions))
    return replace(
        spec,
        states=(*spec.states, RUNNING_COST),
        equations=(*spec.equations, Equation(balance, balance, spec.objective.source, spec.objective.place)),
        conditions=(*spec.conditions, Condition(f"{RUNNING_COST}(start)", RUNNING_COST, 0, start, S.Zero)),
        exact={},  # a known solution is that of the controls' own values
    )


def simulate(problem: Problem, plan: Plan, **options: Any) -> Run:
    """The model under a plan. The options are those of `solve`."""
    model = with_running_cost(problem.system.model)
    spec = model.spec
    if len(plan.values) == len(plan.knots):
        solution = solve(model.set(dict(zip(spec.controls, plan.values, strict=True))), **options)
    else:
        schedule = dict(zip(spec.controls, plan.polynomials(problem.start, problem.end), strict=True))
        solution = solve(model, schedule=schedule, **options)
    last = dict(zip(spec.states, solution([problem.end])[0].tolist(), strict=True))
    cost = last[RUNNING_COST] + spec.numeric(costs(spec)[1])({**model.values, **last, spec.variable.name: problem.end})
    if not np.isfinite(cost):
        raise failure("no-objective-value", "the objective has no finite real value under these controls")
    return Run(plan, solution, cost)


def constant_runs(problem: Problem, random: np.random.Generator) -> list[Run]:
    """Rough runs at constant controls from all over their bounds, best first. Those that fail are left out."""
    (low, high), model = problem.bounds, problem.system.model
    own = np.clip([model.values[name] for name in model.spec.controls], low, high)
    corners = itertools.islice(itertools.product(*problem.bounds.T), 16)
    count = 8 if len(own) == 1 else 24
    latin_square = np.column_stack([random.permutation(count) + 0.5 for _ in own]) / count
    runs, faults = [], []
    for values in dict.fromkeys(map(tuple, [own, (low + high) / 2, *corners, *(low + (high - low) * latin_square)])):
        try:
            runs.append(simulate(problem, Plan.constant(values), rtol=1e-5))
        except ComputationError as stop:
            faults.append(stop.diagnostics)
    if not runs:
        message = "the model could not be solved under any constant control that was tried, so the search has no start"
        raise ComputationError([error("no-start", message, "shorten the interval, or widen the bounds"), *faults[0]])
    return sorted(runs, key=lambda run: run.cost)
