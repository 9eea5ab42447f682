"""A trained network in one figure: its states, its distance from the solver, and the loss."""

from typing import TYPE_CHECKING

import numpy as np

from fracdsl.display.figures import COLOURS, label, panels, shared_legend
from fracdsl.studies.train.check import outputs_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fracdsl.studies.train.result import Training

MOST_CURVES = 7


def training_figure(training: "Training") -> "Figure":
    check, states, series = (
        training.check,
        training.model.states,
        training.observations and training.observations.series,
    )
    # What was measured comes first, so that it is shown however many states there are.
    targets = list(dict.fromkeys([*(one.target for one in series or ()), *states]))[:MOST_CURVES]
    targets.sort(key=lambda name: states.index(name) if name in states else len(states))
    figure, axes = panels(len(targets) + 1 + (check.truth is not None), height=2.3)
    for target, panel in zip(targets, axes, strict=False):
        _curve(panel, training, target)
    if check.truth is not None:
        _distance(axes[-2], training)
    for panel in axes[:-1]:
        panel.set_xlabel(label(training.model.spec.variable.name))
    _losses(axes[-1], training)
    shared_legend(figure, axes[: len(targets)])
    return figure


def _curve(panel: "Axes", training: "Training", target: str) -> None:
    check, states = training.check, training.model.states
    measured = [one for one in training.observations.series if one.target == target] if training.observations else []
    name, times = measured[0].output if measured else target, check.times
    since = measured[0].since if measured else None

    def output(points: np.ndarray) -> np.ndarray:
        return outputs_at(training.residual, training.network, points)[name]

    if since is None:
        panel.plot(times, output(times), color=COLOURS[5], linewidth=2.6, label="network")
    else:
        times = measured[0].times
        panel.plot(times, output(times) - output(since), color=COLOURS[5], linewidth=2.6, label="network")
    if check.truth is not None and target in states:
        panel.plot(times, check.truth[:, states.index(name)], "--", color="black", linewidth=0.8, label="solver")
    for one in measured:
        panel.plot(one.times, one.values, "o", color=COLOURS[1], markersize=3.5, markeredgewidth=0, label="data")
    panel.set_ylabel(label(name) if since is None else f"growth of {label(name)}")


def _distance(panel: "Axes", training: "Training") -> None:
    """The worst state's, as the largest in each of many short stretches: the error itself crosses zero all the time."""
    times, worst = training.check.times, training.check.distances.max(axis=1)
    edges = np.linspace(times[0], times[-1], 101)
    panel.stairs(np.maximum(np.maximum.reduceat(worst, times.searchsorted(edges[:-1])), 1e-17), edges, baseline=None)
    _logarithmic(panel, worst)
    panel.set_ylabel("error / state's size")


def _losses(panel: "Axes", training: "Training") -> None:
    history = np.asarray(training.history, dtype=float)
    steps = np.arange(1, len(history) + 1)
    if training.row.precise and not training.observations:  # each window starts afresh, so a line would be a blur
        panel.plot(steps, history, "o", markersize=2.5 if len(steps) < 300 else 1.2, markeredgewidth=0)
    else:
        panel.plot(steps, history, linewidth=1)
    _logarithmic(panel, history)
    panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panel.set(xlabel="step", ylabel="mean square misfit" if training.row.precise and training.observations else "loss")


def _logarithmic(panel: "Axes", values: np.ndarray) -> None:
    if (np.isfinite(values) & (values > 0)).any():
        panel.set_yscale("log", nonpositive="mask")
        panel.tick_params(which="minor", labelsize=8)
