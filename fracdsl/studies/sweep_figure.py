"""A sweep's figure: a panel for each state, a curve for each run and, over two inputs, the contour of R₀."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fracdsl.display.document import digits
from fracdsl.display.figures import COLOURS, MOST_PANELS, label, panels, shared_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fracdsl.studies.sweep import Run, Sweep

MOST_CURVES = 400
CONTOUR_POINTS = 25
DASHES = ("-", "--", ":", "-.")


def sweep_figure(sweep: "Sweep") -> "Figure":
    varied = {name: values for name, values in sweep.varied.items() if len(set(values)) > 1} or dict(sweep.varied)
    contour = len(varied) == 2 and sum(run.r0 is not None for run in sweep.runs) > 3
    states = sweep.model.states[: MOST_PANELS - contour]
    figure, axes = panels(len(states) + contour)
    runs = [run for run in sweep.runs if run.values]
    counts = [len(values) for values in varied.values()]
    if counts[0] <= len(COLOURS) and (len(counts) == 1 or (len(counts) == 2 and counts[1] <= len(DASHES))):
        _named_curves(figure, dict(zip(states, axes, strict=False)), sweep.points, runs, varied)
    else:
        _shaded_curves(figure, dict(zip(states, axes, strict=False)), sweep.points, runs, next(iter(varied)))
    for state, panel in zip(states, axes, strict=False):
        panel.set(xlabel=label(sweep.model.spec.variable.name), ylabel=label(state))
    if contour:
        _contour(axes[-1], sweep, varied)
    return figure


def _named_curves(
    figure: "Figure",
    axes: dict[str, "Axes"],
    points: np.ndarray,
    runs: Sequence["Run"],
    varied: dict[str, Sequence[float]],
) -> None:
    """A colour for each value of the first input, and a dash for each of the second."""
    order = np.argsort(points)
    looks = [("color", COLOURS), ("linestyle", DASHES)]
    styles = {
        name: (key, dict(zip(varied[name], kinds, strict=False)))
        for name, (key, kinds) in zip(varied, looks, strict=False)
    }
    for state, panel in axes.items():
        for run in runs:
            style = {key: kinds[run.parameters[name]] for name, (key, kinds) in styles.items()}
            values = (run.values or {})[state]
            panel.plot(points[order], values[order], linewidth=1.3, marker="o" if points.size == 1 else "", **style)
    for name, (key, kinds) in styles.items():
        for value, kind in kinds.items():
            panel.plot([], [], **{"color": "#555555", key: kind}, label=f"{label(name)} = {digits(value, 4)}")
    shared_legend(figure, axes.values())


def _shaded_curves(
    figure: "Figure", axes: dict[str, "Axes"], points: np.ndarray, runs: Sequence["Run"], name: str
) -> None:
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LogNorm, Normalize

    count, order = len(runs), np.argsort(points)
    if count > MOST_CURVES:  # drawn at random, since even gaps would fall in step with the grid
        runs = [runs[k] for k in np.sort(np.random.default_rng(0).permutation(count)[:MOST_CURVES])]
        figure.suptitle(f"{MOST_CURVES} of {count:,} runs", fontsize=9)
    shades = np.array([run.parameters[name] for run in runs])
    norm = LogNorm() if _logarithmic(shades) else Normalize()
    for state, panel in axes.items():
        curves = [np.column_stack([points[order], (run.values or {})[state][order]]) for run in runs]
        if points.size == 1:
            drawn = panel.scatter(*np.concatenate(curves).T, c=shades, norm=norm, s=8)
        else:
            drawn = LineCollection(curves, array=shades, norm=norm, linewidths=1.2 if count < 30 else 0.6)
            panel.add_collection(drawn)
            panel.autoscale_view()
    bar = figure.colorbar(drawn, ax=[*figure.axes], location="top", shrink=0.5, aspect=40, label=label(name))
    bar.ax.tick_params(labelsize=8)


def _logarithmic(values: Sequence[float] | np.ndarray) -> bool:
    return bool(min(values) > 0 and max(values) > 8 * np.median(values))


def _contour(panel: "Axes", sweep: "Sweep", varied: dict[str, Sequence[float]]) -> None:
    """On a grid of its own, since a few runs would give a crooked one."""
    from fracdsl.analysis import r0_function
    from fracdsl.analysis.figures import draw_r0_contour

    (across, up), r0, model = varied, r0_function(sweep.model), sweep.model.set(sweep.runs[0].parameters)
    xs, ys = (
        (np.geomspace if _logarithmic(values) else np.linspace)(min(values), max(values), CONTOUR_POINTS)
        for values in varied.values()
    )
    draw_r0_contour(panel, xs, ys, np.array([[r0(model.set({across: x, up: y})) for x in xs] for y in ys], float))
    xscale, yscale = ("log" if _logarithmic(values) else "linear" for values in varied.values())
    panel.set(xlabel=label(across), ylabel=label(up), xscale=xscale, yscale=yscale)
