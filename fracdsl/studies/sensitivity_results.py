"""Sensitivities, local and global, for programs and for people."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fracdsl.diagnostics import Diagnostic, listing
from fracdsl.display.document import Block, Math, Paragraph, Picture, Section, Table, Verdict, Words, digits
from fracdsl.display.figures import COLOURS, MOST_PANELS, label, panels, shared_legend
from fracdsl.model import Model
from fracdsl.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ByInput = Mapping[str, Mapping[str, np.ndarray]]  # {input: {output: a value for each point}}

SHOWN_STATES = 6
SHOWN_INPUTS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    model: Model
    diagnostics: tuple[Diagnostic, ...]
    points: np.ndarray
    sensitivities: ByInput
    delta: float | None

    def payload(self) -> dict[str, Any]:
        return {"points": self.points, "sensitivities": self.sensitivities}

    def columns(self) -> Mapping[str, Sequence[Any]]:
        return _columns(self.model, self.points, {"dln {output}/dln {input}": self.sensitivities})

    def sections(self) -> list[Section]:
        what = "∂ln y/∂ln p" if self.delta is None else f"ln(y₊/y₋)/(2 ln(1 + δ)) with δ = {digits(self.delta)}"
        meaning = f"{what}, the percentage by which a state changes when an input grows by 1%"
        axis = r"$\partial \ln y \,/\, \partial \ln p$" if self.delta is None else "log sensitivity"
        draw = partial(_figure, self.model, self.points, self.sensitivities, axis)
        blocks = [
            *_leaders(self.model, self.sensitivities, "most sensitive to", "Typical size"),
            *_table(self.model, self.points, self.sensitivities, meaning, 5),
            Picture(draw, f"Logarithmic sensitivities, {what}."),
        ]
        return [Section("Sensitivity", blocks)]

    def __repr__(self) -> str:
        return f"<Sensitivity of {self.model.name} to {listing(self.sensitivities)}>"


@dataclass(frozen=True, eq=False, repr=False)
class GlobalSensitivity(Result):
    model: Model
    diagnostics: tuple[Diagnostic, ...]
    points: np.ndarray
    first: ByInput
    total: ByInput
    prcc: ByInput
    samples: int
    sampling_error: float  # typical of the total indices
    fixed: tuple[str, ...]

    def payload(self) -> dict[str, Any]:
        sobol = {"first": self.first, "total": self.total}
        return {"points": self.points, "sobol": sobol, "prcc": self.prcc, "samples": self.samples, "fixed": self.fixed}

    def columns(self) -> Mapping[str, Sequence[Any]]:
        kinds = {"first": self.first, "total": self.total, "prcc": self.prcc}
        return _columns(self.model, self.points, {kind + " {output} {input}": found for kind, found in kinds.items()})

    def sections(self) -> list[Section]:
        design = (
            f"{self.samples * (len(self.total) + 2):,} runs, spread evenly over the ranges of {listing(self.total)}."
        )
        if self.fixed:
            design += f" Held fixed: {listing(self.fixed)}."
        if self.sampling_error > 0:
            design += f" Sampling leaves an error of about {digits(self.sampling_error, 1)} in an index."
        sobol = "Sobol indices: the share of the variance due to an input alone / with all its interactions"
        blocks = [
            *_leaders(self.model, self.total, "depends most on", "Typical total index"),
            Paragraph(design),
            *_table(self.model, self.points, self.first, sobol, 2, self.total),
            *_table(self.model, self.points, self.prcc, "Partial rank correlations", 2),
            Picture(
                partial(_global_figure, self),
                "Total (solid) and first-order (dashed) Sobol indices, and partial rank correlations.",
            ),
        ]
        return [Section("Global sensitivity", blocks)]

    def __repr__(self) -> str:
        return f"<Global sensitivity of {self.model.name} to {listing(self.total)}>"


def _columns(model: Model, points: np.ndarray, tables: Mapping[str, ByInput]) -> dict[str, list[float]]:
    return {model.spec.variable.name: points.tolist()} | {
        title.format(input=name, output=output): values.tolist()
        for title, table in tables.items()
        for name, by_output in table.items()
        for output, values in by_output.items()
    }


def _typical(values: np.ndarray) -> float:
    """The median size: a logarithmic sensitivity has a pole wherever its output crosses 0."""
    known = np.abs(values[np.isfinite(values)])
    return float(np.median(known)) if known.size else 0.0


def _ranked(found: ByInput, states: Sequence[str], most: int) -> list[str]:
    """The inputs that matter most, in the model's order."""
    ranked = sorted(found, key=lambda name: -max(_typical(found[name][state]) for state in states))
    return [name for name in found if name in ranked[:most]]


def _leaders(model: Model, found: ByInput, relation: str, measure: str) -> list[Block]:
    verdicts: list[Block] = []
    for state in model.states[:SHOWN_STATES]:
        sizes = sorted(((_typical(found[name][state]), name) for name in found), key=lambda pair: -pair[0])
        if sizes[0][0] > 0:
            others = [f"{name} ({digits(size, 2)})" for size, name in sizes[1:3] if size > 0.005]
            reason = f"{measure} {digits(sizes[0][0], 2)}" + (f"; then {listing(others)}" if others else "")
            verdicts.append(Verdict(Math(state), (f"{relation} ", Math(sizes[0][1])), "plain", reason))
    return verdicts


def _table(
    model: Model, points: np.ndarray, found: ByInput, title: str, places: int, second: ByInput | None = None
) -> list[Block]:
    """At each of a few points that were asked for, or else at the last."""

    def cell(name: str, state: str, index: int) -> Words:
        values = [table[name][state][index] for table in (found, second) if table]
        if not math.isfinite(values[0]):
            return None
        if places > 2:
            return float(digits(round(values[0], 7), places))
        return " / ".join(f"{round(value, places) + 0.0:.{places}f}" for value in values)

    states = model.states[:SHOWN_STATES]
    names = _ranked(second or found, states, SHOWN_INPUTS)
    indices = range(points.size) if points.size <= 5 else [int(points.argmax())]
    rows = [
        [float(points[index]) if name == names[0] else "", Math(name), *(cell(name, state, index) for state in states)]
        for index in indices
        for name in names
    ]
    cut = " (-o writes all)" if len(names) < len(found) or len(states) < len(model.states) else ""
    return [Paragraph(f"{title}{cut}:"), Table([Math(model.spec.variable.name), "Input", *map(Math, states)], rows)]


def _curves(panel: Any, points: np.ndarray, found: ByInput, state: str, names: Sequence[str], dash: str = "-") -> None:
    order = np.argsort(points)
    marker = "" if points.size > 15 else "o" if dash == "-" else "x"
    for name, colour in zip(names, COLOURS, strict=False):
        style = {"color": colour, "linewidth": 1.4 if dash == "-" else 0.8, "marker": marker, "markersize": 4}
        panel.plot(points[order], found[name][state][order], dash, label=label(name) if dash == "-" else None, **style)


def _figure(model: Model, points: np.ndarray, found: ByInput, axis: str) -> "Figure":
    states = model.states[:MOST_PANELS]
    names = _ranked(found, states, len(COLOURS))
    figure, axes = panels(len(states))
    for state, panel in zip(states, axes, strict=True):
        panel.axhline(0, color="#999999", linewidth=0.6)
        _curves(panel, points, found, state, names)
        sizes = np.abs([found[name][state] for name in names])
        if np.isfinite(sizes).any() and np.nanmax(sizes) > 20 * max(np.nanquantile(sizes, 0.8), 1):
            panel.set_yscale("symlog", linthresh=1)
        panel.set(xlabel=label(model.spec.variable.name), ylabel=axis)
        panel.set_title(label(state), fontsize=10)
    shared_legend(figure, axes)
    return figure


def _global_figure(result: GlobalSensitivity) -> "Figure":
    states, points = result.model.states[: MOST_PANELS // 2], result.points
    names = _ranked(result.total, states, len(COLOURS))
    figure, axes = panels(2 * len(states), 2, height=2.0)
    for state, left, right in zip(states, axes[::2], axes[1::2], strict=True):
        _curves(left, points, result.total, state, names)
        _curves(left, points, result.first, state, names, "--")
        _curves(right, points, result.prcc, state, names)
        variable = label(result.model.spec.variable.name)
        left.set(xlabel=variable, ylabel=f"Sobol index of {label(state)}", ylim=(-0.05, 1.1))
        right.set(xlabel=variable, ylabel=f"PRCC of {label(state)}", ylim=(-1.05, 1.05))
    for dash, kind in (("-", "total index"), ("--", "first-order index")):
        axes[0].plot([], [], dash, color="#555555", label=kind)
    shared_legend(figure, axes)
    return figure
