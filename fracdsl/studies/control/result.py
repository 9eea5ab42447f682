"""What `control` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.interpolate import PPoly

from fracdsl.diagnostics import Diagnostic, counted
from fracdsl.display.document import Block, Math, Picture, Section, Table, Verdict, Words, digits, sampled_table
from fracdsl.model import Model
from fracdsl.result import Result
from fracdsl.studies.control import figures
from fracdsl.studies.control.arcs import Arc, arcs
from fracdsl.studies.control.conditions import Conditions
from fracdsl.studies.control.optimality import Optimality
from fracdsl.studies.control.problem import Problem
from fracdsl.studies.control.simulation import Run

if TYPE_CHECKING:
    import torch

MOST_ARCS_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Replay:
    method: str
    run: Run


@dataclass(frozen=True, eq=False)
class OptimalControl(Result):
    model: Model
    diagnostics: tuple[Diagnostic, ...]
    points: np.ndarray
    method: str
    tolerance: float
    problem: Problem
    best: Run
    uncontrolled: Run | None  # None where the model cannot be solved at the controls' own values
    steady: Run
    optimality: Optimality
    convex: bool
    rough_optima: tuple[float, ...]  # the cost at which each start of the direct method ended
    replay: Replay | None
    network: "torch.nn.Module | None" = None  # points (m, 1) to the unknowns and the controls

    def _signed(self, run: Run | None) -> float | None:
        objective = self.model.spec.objective
        return None if run is None else float(-run.cost if objective and objective.maximize else run.cost) + 0.0

    @property
    def objective(self) -> float | None:
        return self._signed(self.best)

    @property
    def baselines(self) -> dict[str, float | None]:
        """The objective at the controls' own values, and at the best constant ones."""
        return {"none": self._signed(self.uncontrolled), "constant": self._signed(self.steady)}

    @property
    def constant(self) -> dict[str, float]:
        return self._by_control(self.steady.plan.values.tolist())

    @cached_property
    def controls(self) -> dict[str, np.ndarray]:
        return self._by_control(self.best.plan(self.points - self.problem.start).clip(*self.problem.bounds).T)

    @cached_property
    def values(self) -> Mapping[str, np.ndarray]:
        return self.best.values(self.points)

    @property
    def schedule(self) -> dict[str, PPoly]:
        """Each control as a function of time, as `solve` takes it."""
        return self._by_control(self.best.plan.polynomials(self.problem.start, self.problem.end))

    @cached_property
    def arcs(self) -> dict[str, list[Arc]]:
        return self._by_control(arcs(self.best.plan, self.problem, 1e-5 if self.network is None else 1e-3))

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions.of(self.problem.system)

    @property
    def converged(self) -> bool:
        return not any(found.severity == "error" for found in self.diagnostics)

    def _by_control(self, items: Any) -> dict[str, Any]:
        return dict(zip(self.model.spec.controls, items, strict=True))

    def payload(self) -> dict[str, Any]:
        found = {
            "method": self.method,
            "objective": self.objective,
            "points": self.points,
            "controls": self.controls,
            "values": self.values,
            "arcs": {name: [arc._asdict() for arc in own] for name, own in self.arcs.items()},
            "baselines": self.baselines,
            "constant": self.constant,
            "conditions": self.conditions.payload(),
            "optimality": {"converged": self.converged, "convex": self.convex, **self.optimality.payload()},
        }
        if self.replay:
            run = self.replay.run
            replayed = {"objective": self._signed(run), "steps": run.solution.steps, "values": run.values(self.points)}
            found["replay"] = {"method": self.replay.method, **replayed}
        return found

    def columns(self) -> Mapping[str, Sequence[Any]]:
        named = {self.model.spec.variable.name: self.points, **self.controls, **self.values}
        return {name: column.tolist() for name, column in named.items()}

    def sections(self) -> list[Section]:
        runs = {"no control": self.uncontrolled, "best constant": self.steady, self._title: self.best}
        caption = f"No control, the best constant control and the {self._title} one."
        shown = list(self.columns().items())[:9]
        summary: list[Block] = [
            *self._verdicts(),
            Table(["Control", "Objective", "Against none", ""], self._comparison()),
            Picture(lambda: figures.side_by_side(self.problem, runs), caption),
        ]
        schedule: list[Block] = [Verdict(Math(name), _in_words(own)) for name, own in self.arcs.items()]
        schedule.append(sampled_table([Math(name) for name, _ in shown], [column for _, column in shown]))
        return [
            Section("Optimal control", summary),
            Section("Schedule", schedule),
            Section("Distance from the optimum", self._nearness()),
            Section("Pontryagin's conditions", self.conditions.blocks()),
        ]

    @property
    def _title(self) -> str:
        return "best found" if not self.converged else "optimal" if self.method == "direct" else "network's"

    def _verdicts(self) -> list[Verdict]:
        assert self.model.spec.objective is not None
        objective = Verdict("Objective", digits(self.objective or 0, 7), "plain", self.model.spec.objective.source)
        if not self.converged:
            return [objective, Verdict("Optimum", "not reached", "bad", "this is the best control that was found")]
        near = "" if self.method == "direct" else f", to within {digits(100 * self.optimality.refinement, 2)}%"
        if self.convex:
            reason = "the equations are linear and the cost is convex"
            return [objective, Verdict("Optimum", f"global{near}", "good", reason)]
        reason = "the problem is not shown to be convex, so a better one may exist"
        if len(self.rough_optima) > 1:
            alike = sum(cost - self.rough_optima[0] < 1e-3 * self.optimality.size for cost in self.rough_optima)
            reason += f"; {alike} of {counted(len(self.rough_optima), 'start')} led to this one"
        return [objective, Verdict("Optimum", f"local{near}", "open", reason)]

    def _comparison(self) -> list[list[Words]]:
        none = self._signed(self.uncontrolled)

        def row(title: str, run: Run | None, note: Words) -> list[Words]:
            value = self._signed(run)
            change = f"{(value - none) / abs(none):+.2%}" if none and value is not None and run is not self.uncontrolled else ""
            return [title, value, change, note]

        def held(values: Mapping[str, float]) -> Math:
            return Math(", ".join(f"{name} = {digits(values[name])}" for name in self.model.spec.controls))

        rows = [
            row("none", self.uncontrolled, held(self.model.values)),
            row("best constant", self.steady, held(self.constant)),
            row(self._title, self.best, ""),
        ]
        if self.replay:
            run = self.replay.run
            rows.append(row(f"replayed by {self.replay.method}", run, counted(run.solution.steps, "step")))
        return rows

    def _nearness(self) -> list[Block]:
        found = self.optimality
        rows: list[tuple[str, float, str]] = [
            ("Projected gradient", found.projected_gradient, "root mean square over time; 0 at an optimum"),
            ("Change under refinement", found.refinement, "from halving every piece of the controls"),
            ("Left to gain", found.remaining, "by one more of Newton's steps"),
            ("Simulated against optimised", found.discrepancy, "the objective shown is the simulated one"),
        ]
        if self.method != "direct":
            rows[1:3] = [("Change under refinement", found.refinement, "by the direct method, from this control")]
        caption = "The projected gradient in time, and the change of the objective at each refinement."
        return [
            *(Verdict(name, digits(value, 2), "plain", how) for name, value, how in rows),
            Picture(lambda: figures.nearness(self.problem, found, self.tolerance), caption),
        ]


def _in_words(stretches: list[Arc]) -> str:
    places = {"lower": "at its lower bound", "upper": "at its upper bound", "between": "between its bounds"}
    if len(stretches) == 1:
        return f"{places[stretches[0].at]} throughout"
    if len(stretches) > MOST_ARCS_SHOWN:
        return f"meets or leaves a bound {len(stretches) - 1} times"
    length = stretches[-1].end - stretches[0].start
    shown = 4 + max(0, int(np.log10(max(abs(stretches[0].start), abs(stretches[-1].end)) / length)))
    words = [f"{places[arc.at]} until {digits(arc.end, shown)}" for arc in stretches[:-1]]
    return f"{', '.join(words)}, then {places[stretches[-1].at]}"
