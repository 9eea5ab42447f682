"""The Alzheimer paper's baseline: the PINN's network, on the data term alone."""

from collections.abc import Sequence

from fracdsl.training.outcome import Observed, Outcome, Residual, Settings
from fracdsl.training.paper_loss import by_adam, by_levenberg_marquardt, data_terms
from fracdsl.training.paper_network import TanhNetwork


def train_data_only(residual: Residual, settings: Settings, data: Sequence[Observed]) -> Outcome:
    return by_levenberg_marquardt(_network(residual, settings, data), data_terms(residual, data), settings)


def train_data_only_paper(residual: Residual, settings: Settings, data: Sequence[Observed]) -> Outcome:
    return by_adam(_network(residual, settings, data), data_terms(residual, data), settings)


def _network(residual: Residual, settings: Settings, data: Sequence[Observed]) -> TanhNetwork:
    """An observed state takes its size from the data, since the model may be far from them, or lack values."""
    scales = residual.scales.clone()
    for seen in data:
        if seen.output in residual.states and seen.since is None and seen.values.any():
            scales[residual.states.index(seen.output)] = seen.values.abs().max()
    return TanhNetwork.of(residual, settings, scales)
