"""The analysis section of a modelling paper, derived and checked."""

from fracdsl.analysis.pipeline import analyze
from fracdsl.analysis.result import Analysis
from fracdsl.analysis.threshold import r0_function

__all__ = ["Analysis", "analyze", "r0_function"]
