"""Least squares: a search from seeded starts, a precise descent, then what the data can and cannot say."""

from fracdsl.studies.fit.fitting import fit
from fracdsl.studies.fit.outcome import Fit

__all__ = ["Fit", "fit"]
