"""What `compare` found: the Alzheimer paper's tables, led by the error against the true solution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fracdsl.diagnostics import Diagnostic
from fracdsl.display.document import Block, Math, Paragraph, Picture, Section, Table, Verdict, Words, digits, listed
from fracdsl.model import Model
from fracdsl.result import Result

METHODS = {"fractional": "fractional PINN", "integer": "integer-order PINN", "data": "data-only network"}
POOR = 0.1  # an error, as a share of the states' sizes, at which a network does not follow the solution
NEAR = 1.1  # errors within this factor are a tie


@dataclass(frozen=True, eq=False)
class Samples:
    noise: float
    seed: int  # of the networks that train on them
    times: np.ndarray
    values: Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Trained:
    method: str
    samples: Samples
    loss: float
    history: np.ndarray
    seconds: float
    values: Mapping[str, np.ndarray]  # outputs and controls, at the comparison's points


@dataclass(frozen=True, eq=False)
class Run:
    """One method at one noise level, averaged over the repeats."""

    method: str
    noise: float
    loss: float
    mse: Mapping[str, float]  # of each state
    controls: Mapping[str, float]  # the same of each control, against the value at which the model holds it
    error: float  # the root of the states' mean `mse`, each over its size squared
    error_range: tuple[float, float]  # the least and the greatest of the repeats'
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    model: Model
    recipe: str
    points: np.ndarray  # none of them was sampled
    truth: Mapping[str, np.ndarray]
    trained: tuple[Trained, ...]
    diagnostics: tuple[Diagnostic, ...] = ()

    @cached_property
    def levels(self) -> list[float]:
        return sorted({one.samples.noise for one in self.trained})

    @cached_property
    def observed(self) -> list[str]:
        return list(self.trained[0].samples.values)

    def repeats(self, method: str, noise: float) -> list[Trained]:
        return [one for one in self.trained if (one.method, one.samples.noise) == (method, noise)]

    @cached_property
    def runs(self) -> list[Run]:
        return [self._run(method, noise) for noise in self.levels for method in METHODS]

    def _run(self, method: str, noise: float) -> Run:
        repeats, states = self.repeats(method, noise), self.model.states
        names = [name for name in (*states, *self.model.spec.controls) if name in repeats[0].values]
        squares = {
            name: np.mean([(one.values[name] - self.truth[name]) ** 2 for one in repeats], axis=1) for name in names
        }
        shares = np.mean([squares[name] / (np.abs(self.truth[name]).max() or 1) ** 2 for name in states], axis=0)
        return Run(
            method,
            noise,
            loss=float(np.mean([one.loss for one in repeats])),
            mse={name: float(squares[name].mean()) for name in states},
            controls={name: float(squares[name].mean()) for name in names[len(states) :]},
            error=math.sqrt(shares.mean()),
            error_range=(math.sqrt(shares.min()), math.sqrt(shares.max())),
            seconds=float(np.mean([one.seconds for one in repeats])),
        )

    def runs_of(self, method: str) -> list[Run]:
        return [run for run in self.runs if run.method == method]

    @property
    def robustness(self) -> dict[str, float]:
        """The final loss at the highest noise level, over that at the lowest."""
        ends = {method: (self.runs_of(method)[-1].loss, self.runs_of(method)[0].loss) for method in METHODS}
        return {method: highest / lowest if lowest else math.nan for method, (highest, lowest) in ends.items()}

    def payload(self) -> dict[str, Any]:
        return {"runs": [vars(run) for run in self.runs], "robustness": self.robustness, "observed": self.observed}

    def columns(self) -> Mapping[str, Sequence[Any]]:
        plain = {
            key: [getattr(run, key) for run in self.runs] for key in ("method", "noise", "error", "loss", "seconds")
        }
        names = (*self.model.states, *self.model.spec.controls)
        return plain | {f"mse({name})": [{**run.mse, **run.controls}.get(name) for run in self.runs] for name in names}

    def sections(self) -> list[Section]:
        from fracdsl.studies.compare.figure import draw

        caption = "Error, loss and time of the three networks; below, their first repeat at the highest noise level."
        return [
            Section(
                self.model.spec.title or self.model.name,
                [*self._verdicts(), *self._errors(), Picture(lambda: draw(self), caption)],
            ),
            Section("Mean square error", self._squares()),
            Section("Final loss and training time", self._losses()),
        ]

    def __repr__(self) -> str:
        return f"<Comparison of three networks on {self.model.name}: {len(self.trained)} trainings>"

    def _verdicts(self) -> list[Block]:
        verdicts: list[Block] = [self._against("Memory", "integer"), self._against("Equations", "data")]
        if (least := min(run.error for run in self.runs_of("fractional"))) >= POOR:
            reason = f"The fractional PINN is off by {_percent(least)} at best: one small network may be too little"
            verdicts.append(Verdict("Fit", "poor", "bad", reason))
        return verdicts

    def _against(self, subject: str, other: str) -> Verdict:
        """The fractional PINN against the network that lacks `subject`."""
        pairs = zip(self.runs_of("fractional"), self.runs_of(other), strict=True)
        ratios = [theirs.error / ours.error if ours.error else math.nan for ours, theirs in pairs]
        wins, losses = sum(ratio > NEAR for ratio in ratios), sum(ratio < 1 / NEAR for ratio in ratios)
        span = (_short(min(ratios)), " to ", _short(max(ratios))) if len(ratios) > 1 else _short(ratios[0])
        reason = (f"The {METHODS[other]}'s error is ", span, " times the fractional PINN's")
        if wins == len(ratios):
            return Verdict(subject, "a gain", "good", reason)
        if wins:
            return Verdict(subject, f"a gain at {wins} of {len(ratios)} noise levels", "open", reason)
        return Verdict(subject, "no gain", "bad" if losses else "open", reason)

    def _errors(self) -> list[Block]:
        count, repeats = len(self.trained[0].samples.times), len(self.repeats("data", self.levels[0]))
        spread = f" It is taken over {repeats} repeats, whose range is in brackets." if repeats > 1 else ""
        setting = (
            f"Each network was trained by the recipe '{self.recipe}' on {count} samples of ",
            listed([Math(name) for name in self.observed]),
            ". Its error is the root mean square distance from the true solution between the samples, over all "
            f"states, as a share of each state's size.{spread}",
        )
        rows = [[_percent(noise), *(_error(run) for run in self.runs if run.noise == noise)] for noise in self.levels]
        return [Paragraph(setting), Table(["noise", *METHODS.values()], rows)]

    def _squares(self) -> list[Block]:
        """One row for each state and method, so that a large model makes the table longer, not wider."""
        rows = list[list[Words]]()
        for name in (*self.model.states, *self.model.spec.controls):
            remark = "" if name in self.observed else " (not observed)" if name in self.model.states else " (control)"
            for method in METHODS:
                squares = [{**run.mse, **run.controls}.get(name) for run in self.runs_of(method)]
                rows.append([(Math(name), remark) if method == "fractional" else "", method, *map(_short, squares)])
        return [Table(["", "method", *self._headings()], rows, keys=2)]

    def _losses(self) -> list[Block]:
        rows = list[list[Words]]()
        for method, ratio in self.robustness.items():
            runs = self.runs_of(method)
            seconds = sum(run.seconds for run in runs) / len(runs)
            rows.append([method, *map(_short, [*(run.loss for run in runs), ratio, seconds])])
        note = (
            "Robustness is the loss at the highest noise level over that at the lowest. A network that fits badly at "
            "every level scores well by it, so go by the errors."
        )
        return [Table(["method", *self._headings(), "robustness", "seconds"], rows), Paragraph(note)]

    def _headings(self) -> list[str]:
        return [f"at {_percent(noise)}" for noise in self.levels]


def _short(value: float | None) -> Words:
    if value is None or not math.isfinite(value):
        return None
    return Math(digits(float(f"{value:.2g}"), 4) if 0.01 <= value < 9000 else digits(value, 2))


def _percent(share: float, count: int = 3) -> str:
    return np.format_float_positional(100 * share, count, fractional=False, trim="-") + "%"


def _error(run: Run) -> str:
    low, high = (_percent(end, 2) for end in run.error_range)
    return _percent(run.error, 2) + (f" ({low[:-1]} to {high[:-1]})" if low != high else "")
