"""Whether the residuals look like the independent errors of one size that all the statistics assume."""

import math
from typing import NamedTuple

import numpy as np

from fracdsl.diagnostics import Diagnostic, warning
from fracdsl.display.document import digits
from fracdsl.studies.fit.problem import Problem

UNEQUAL = 10  # the ratio of two columns' scatter at which one drowns the other


class Correlation(NamedTuple):
    """Between neighbouring residuals. For independent errors its deviation is 1/√times."""

    value: float
    times: int
    column: str

    @property
    def score(self) -> float:
        return self.value * math.sqrt(self.times)


def serial_correlation(problem: Problem, predicted: np.ndarray) -> Correlation:
    """The most telling lag-one correlation of any series. Replicates have no order, so they count as one."""
    found = []
    for one, residuals in zip(
        problem.series, problem.split(problem.loss.standardised(predicted, problem.data)), strict=True
    ):
        _, group, sizes = np.unique(one.times, return_inverse=True, return_counts=True)
        means = np.bincount(group, residuals) / np.sqrt(sizes)
        found.append(Correlation(float(means[1:] @ means[:-1] / (means @ means or 1)), means.size, one.column))
    return max(found, key=lambda correlation: correlation.score)


def dependence(problem: Problem, predicted: np.ndarray) -> Diagnostic | None:
    found = serial_correlation(problem, predicted)
    if not found.score > 3:
        return None
    output = next(one.output for one in problem.series if one.column == found.column)
    return warning(
        "correlated-residuals",
        f"the residuals of '{found.column}' are no independent noise (neighbours correlate at {found.value:.2f}), "
        "so no errors, intervals or verdict on memory are given",
        "the model misses a pattern in the data or, if they are running totals, fit the counts per period: "
        f'--column "NEW=change({output})"',
    )


def unequal_scatter(problem: Problem, predicted: np.ndarray) -> Diagnostic | None:
    residuals = problem.split(problem.loss.standardised(predicted, problem.data))
    sizes = [math.sqrt(np.mean(found**2)) for found in residuals]
    loud, quiet = problem.series[int(np.argmax(sizes))], problem.series[int(np.argmin(sizes))]
    if not max(sizes) > UNEQUAL * min(sizes):
        return None
    return warning(
        "unequal-scatter",
        f"'{loud.column}' scatters by {digits(max(sizes), 2)} and '{quiet.column}' by {digits(min(sizes), 2)}, "
        "so the first decides the fit, and the errors assume one scatter for both",
        "--loss relative or --loss log weighs columns of different sizes alike",
    )
