"""Boundary value problems: all windows are trained together, with the start values that the conditions leave open.

Shooting from the start would be unstable across a boundary layer. Here the error estimate e comes from one linear
system over the whole interval, and a window whose network cannot follow is cut in two.
"""

from dataclasses import replace

import torch
from torch import Tensor

from fracdsl.diagnostics import ComputationError, failure
from fracdsl.progress import progress
from fracdsl.training.history import whole_integral
from fracdsl.training.pieces import Effort, Piece, values_at
from fracdsl.training.problem import Problem, noise_floor
from fracdsl.training.window import NODES, Window

_MOST_VALUES = 5000  # nodes times unknowns: the side of the dense matrix
_ROUNDS = 150
_PATIENCE = 30  # rounds on the same windows


class Collocation:
    """The equations at the nodes of all windows, and the conditions. A vector holds y there, then the open starts."""

    def __init__(self, problem: Problem, windows: list[Window]) -> None:
        self.problem, self.windows = problem, windows
        self.open = problem.start.isnan().nonzero()[:, 0]
        count, orders = NODES * len(windows), problem.orders
        own = torch.eye(count, dtype=orders.dtype, device=orders.device).split(NODES)
        self.integral = whole_integral(problem.length, orders, windows)
        columns, points, values = zip(*problem.boundary, strict=True)
        self.values, self.reading = orders.new_tensor(values), orders.new_zeros(len(points), count, len(orders))
        self.reading[range(len(points)), :, columns] = values_at(windows, own, orders.new_tensor(points))

    def parts(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        y, start = vector[: -len(self.open)].view(-1, len(self.problem.start)), self.problem.start.clone()
        start[self.open] = vector[-len(self.open) :]
        return y, start

    def residual(self, vector: Tensor) -> Tensor:
        y, start = self.parts(vector)
        each = zip(self.windows, y.split(NODES), strict=True)
        f = torch.cat([self.problem.rhs(w, w.offsets(w.grid.nodes), part, start) for w, part in each])
        inner = y - start - (self.integral @ f.T[..., None])[..., 0].T
        return torch.cat([inner.flatten(), (self.reading * y).sum((1, 2)) - self.values])

    def linearise(self, vector: Tensor) -> Tensor:
        """Factor the Jacobian at `vector`, and return the error there."""
        y, start = self.parts(vector)
        found = [self.problem.linearised(*each, start) for each in zip(self.windows, y.split(NODES), strict=True)]
        y, self.f, self.slope = (torch.cat(part) for part in zip(*found, strict=True))
        moved = torch.cat([y.flatten(), vector[y.numel() :]])
        residual, size = self.residual(moved), y.numel()
        matrix = torch.zeros(len(vector), len(vector), dtype=y.dtype, device=y.device)
        matrix[:size, :size] = -(self.integral.transpose(0, 1)[..., None] * self.slope.transpose(0, 1)).reshape(
            size, -1
        )
        matrix.diagonal()[:size] += 1
        matrix[size:, :size] = self.reading.flatten(1)
        for k, column in enumerate(self.open.tolist()):  # by differences, since a D_RL term holds the start value
            nudged = moved.clone()
            nudged[size + k] += (nudge := 1e-4 * (max(y[:, column].abs().max(), residual.abs().max()).item() or 1))
            matrix[:, size + k] = (self.residual(nudged) - residual) / nudge
        self._factors = torch.linalg.lu_factor_ex(matrix)[:2]
        return vector - moved + self.solved(residual)

    def solved(self, residual: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*self._factors, residual[:, None])[:, 0]

    def damped(self, vector: Tensor, error: Tensor, scale: Tensor) -> Tensor:
        """The longest step against the error that lessens it: Deuflhard's natural monotonicity test."""
        units = torch.cat([scale.repeat(NODES * len(self.windows)), scale[self.open]])
        for halvings in range(12):
            trial = vector - error / 2**halvings
            if (self.solved(self.residual(trial)) / units).norm() <= (error / units).norm():
                break
        return trial


def collocate(problem: Problem, effort: Effort) -> list[Piece]:
    grid, tolerance, start = problem.grid, effort.tolerance, problem.start.nan_to_num(0)
    for column, _, value in problem.boundary:  # the first guess is a constant that meets a condition, if it can
        start[column] = value if problem.start[column].isnan() else start[column]
    windows = _opening(problem)
    networks = [effort.fresh(start, window) for window in windows]
    system, rounds = _system(problem, windows), 0
    with progress("Training") as advance:
        for done in range(_ROUNDS):
            advance(done)
            y = torch.stack([network(grid.samples) for network in networks])
            vector = torch.cat([y[:, :NODES].flatten(), networks[0].base[system.open]])
            error = system.linearise(vector)
            if not error.isfinite().all() or rounds > _PATIENCE or effort.spent:
                break
            target, _ = system.parts(vector - error)
            reach = system.integral[:, -1].sum(1)
            floor = noise_floor(
                networks[0].base.abs(), reach, system.parts(vector)[0], system.f, system.slope, tolerance
            )
            targets = target.view(len(windows), NODES, -1)
            scale = _sizes(problem, windows, targets, floor)
            relative = (y - grid.to_samples @ targets) / scale[:, None]
            worst = relative.abs().max().item()
            effort.losses.append(relative.square().mean().item())
            misses = torch.stack([grid.roughness(part) for part in targets]) / scale
            if worst < tolerance:
                misses += _unseen(system, targets, networks[0].base, vector - error) / scale
                if misses.max() < tolerance:
                    losses = relative.square().mean((1, 2)).tolist()
                    return [Piece(*each) for each in zip(windows, networks, targets, losses, strict=True)]
            target, start = system.parts(
                system.damped(vector, error, scale.amax(0)) if worst > 1e-3 else vector - error
            )
            targets, rounds = target.view(targets.shape), rounds + 1
            for k, (window, part) in enumerate(zip(windows, targets, strict=True)):
                network = replace(networks[k], base=targets[k - 1][-1] if k else start)
                wanted = grid.to_samples @ part
                networks[k], miss = network.trained(
                    grid.samples, wanted, scale[k], 0.7 * tolerance, effort.losses.append, worst < 1e-3
                )
                misses[k] = misses[k].maximum(miss)
            worst_misses = misses.amax(1)
            if worst_misses.max() > tolerance and (worst < max(1e-3, 30 * worst_misses.max().item()) or rounds > 12):
                cut = (worst_misses > max(tolerance, 1e-3 * worst_misses.max().item())).tolist()
                windows, networks = _cut(windows, networks, cut, scale, effort)
                system, rounds = _system(problem, windows), 0
    raise _no_solution(effort)


def _opening(problem: Problem) -> list[Window]:
    """One window for each stretch, and under a D_RL term those that lead up from its singular start."""
    first, *others = problem.stretches()
    windows = [replace(first, high=min(problem.lead or first.high, first.high))]
    while (low := windows[-1].high) < first.high:
        windows.append(replace(first, low=low, high=first.high if first.high < 1e4 * low else 1e3 * low))
    return windows + others


def _system(problem: Problem, windows: list[Window]) -> Collocation:
    if NODES * len(windows) * len(problem.start) > _MOST_VALUES:
        message = f"training this boundary value problem needs more than the limit of {_MOST_VALUES:,} values at once"
        raise failure("training-failed", message, "raise --tolerance; `solve` has no such limit")
    return Collocation(problem, windows)


def _sizes(problem: Problem, windows: list[Window], targets: Tensor, floor: Tensor) -> Tensor:
    """(window, unknown): the size from each window on, so that an unknown that is vast at the start sets no other's."""
    own = targets.abs().amax(1)
    if not problem.lead:
        return own.amax(0).maximum(floor).expand_as(own)
    return own.flip(0).cummax(0).values.flip(0).clamp(min=1e-290)


def _unseen(system: Collocation, targets: Tensor, start: Tensor, vector: Tensor) -> Tensor:
    system.linearise(vector)
    parts = zip(system.windows, targets, system.f.split(NODES), system.slope.split(NODES), strict=True)
    return torch.stack([system.problem.unseen(*part, start) for part in parts])


def _cut(windows: list[Window], networks: list, cut: list[bool], scale: Tensor, effort: Effort) -> tuple[list, list]:
    """Cut the marked windows in two. Their new networks take over what the old ones have learned."""
    parts = []
    for window, network, marked, size in zip(windows, networks, cut, scale, strict=True):
        if not marked:
            parts.append((window, network))
            continue
        early = window.shortened()
        for half in (early, replace(window, low=early.high)):
            samples = half.grid.samples
            known = network(window.clock(half.offsets(samples)))
            fresh = effort.fresh(network.base if half.first else known[-1], half)
            parts.append((half, fresh.trained(samples, known, size, effort.tolerance, effort.losses.append, False)[0]))
    return [window for window, _ in parts], [network for _, network in parts]


def _no_solution(effort: Effort) -> ComputationError:
    if effort.spent:
        message = f"training has not met the boundary conditions within its budget of {effort.budget:,} steps"
        return failure("training-failed", message, "raise --iterations or --tolerance")
    message = "training found no solution that meets the boundary conditions: its steps do not settle"
    return failure("training-failed", message, "there may be none, or none near the constant that it starts from")


def corrected(problem: Problem, windows: list[Window], values: list[Tensor]) -> list[Tensor]:
    """Values near the solution, less their error by the linearised equations."""
    system = Collocation(problem, windows)
    vector = torch.cat([torch.cat(values).flatten(), (problem.grid.to_samples[-1] @ values[0])[system.open]])
    return list(system.parts(vector - system.linearise(vector))[0].split(NODES))
