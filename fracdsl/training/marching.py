"""Initial value problems: windows are trained in order, and each finished one enters the later ones as history."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fracdsl.diagnostics import ComputationError, failure
from fracdsl.progress import progress
from fracdsl.training.history import History
from fracdsl.training.pieces import Effort, Piece
from fracdsl.training.problem import Problem, noise_floor
from fracdsl.training.window import Window

_ROUNDS = 14  # of linearising the equations, before a window is given up
_LONGEST_REACH = 12.0  # in the logarithm of time
_SHORTEST_REACH = 1e-13
_SHORTEST_FIRST = 1e-280  # over the interval's length
_NEGLIGIBLE = 1e-80  # of its peak: how deep a decay is followed, in case the state comes back
_STALL = 300  # so many windows must together move time on by a thousandth


class Past:
    """The start values plus the integral over all finished windows."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.last, self.peak = problem, problem.start, problem.start.abs()
        self._history = History(problem.length, problem.orders, len(problem.start))

    def at(self, window: Window) -> tuple[Tensor, Tensor]:
        """Its values at the window's nodes, and the size of what was summed."""
        start, memory = self.problem.start, self._history.recall(window)
        # At order 1 the last value is the same sum, and keeps the digits of a state that has all but died out.
        whole = self.problem.orders == 1
        sizes = torch.where(whole, self.last.abs(), start.abs() + memory.abs().amax(0))
        return torch.where(whole, self.last, start + memory), sizes

    def add(self, window: Window, step: "Linearisation") -> None:
        self._history.absorb(window, step.f_at_target)
        self.last, self.peak = step.target[-1], self.peak.maximum(step.target.abs().amax(0))


class Linearisation:
    """The equations of one window near y: its error is e = (I - W f_y)^-1 (y - past - W f), and target = y - e."""

    def __init__(self, problem: Problem, window: Window, integral: Tensor, past: Tensor, y: Tensor) -> None:
        self.y, self.f, self.slope = problem.linearised(window, y)
        # Unknowns of very different sizes would spoil the pivoting.
        residual = self.y - past - (integral @ self.f.T[..., None])[..., 0].T
        sizes = (self.y.abs() + residual.abs()).amax(0)
        self._units = torch.where(sizes > 0, sizes, sizes.where(sizes > 0, math.inf).min()).nan_to_num(1, 1)
        slope = self.slope * self._units / self._units[:, None]
        matrix = -(integral.transpose(0, 1)[..., None] * slope.transpose(0, 1)).reshape(y.numel(), -1)
        matrix.diagonal().add_(1)
        self._factors = torch.linalg.lu_factor_ex(matrix)[:2]
        self.error = self.solved(residual)
        self.target = self.y - self.error

    def solved(self, values: Tensor) -> Tensor:
        scaled = (values / self._units).reshape(-1, 1)
        return torch.linalg.lu_solve(*self._factors, scaled).view(values.shape) * self._units

    @cached_property
    def f_at_target(self) -> Tensor:
        """As history, this carries the window's error into the later windows' e, which so estimates the whole error."""
        return self.f - (self.slope @ self.error[..., None])[..., 0]


class Success(NamedTuple):
    piece: Piece
    step: Linearisation
    growth: float  # of the next window


class Setback(NamedTuple):
    column: int  # the unknown that is furthest off
    real: bool = True  # whether f had a value
    harmless: Tensor | None = None  # sizes against which errors earlier in the window may be judged


def _train(problem: Problem, window: Window, past: Past, least: Tensor, effort: Effort) -> Success | Setback:
    grid, integral, (known, sources) = problem.grid, window.integral(problem.orders), past.at(window)
    # Where a state switches f, no window is smooth. A very short one does little harm.
    tolerance = effort.tolerance if window.first or window.reach > 1e-10 else max(effort.tolerance, 1e-4)
    network, errors, hidden_steps = effort.fresh(past.last, window), list[float](), 0
    least = least.maximum(_NEGLIGIBLE * past.peak).maximum(past.last.abs())
    for _ in range(_ROUNDS):
        y = network(grid.samples)
        step = Linearisation(problem, window, integral, known, y[: len(grid.nodes)])
        if not step.target.isfinite().all():
            real = step.f.isfinite().all(0)
            return Setback(int(real.int().argmin()), bool(real.all()))
        target = grid.to_samples @ step.target
        floor = noise_floor(sources, integral[:, -1].sum(1), step.y, step.f, step.slope, tolerance)
        scale = step.target.abs().amax(0).maximum(floor).maximum(least)
        relative, rough = (y - target) / scale, grid.roughness(step.target) / scale
        off = relative.abs().amax(0).maximum(rough)
        errors.append(off.max().item())
        effort.losses.append(loss := relative.square().mean().item())
        if errors[-1] < tolerance:
            off = problem.unseen(window, step.target, step.f_at_target, step.slope) / scale
            if off.max() >= tolerance:
                break
            # Without memory, a state that ends far below its size here would start the next window with few digits.
            faded = (problem.orders == 1) & (_late(step.target).maximum(floor) < 1e-4 * scale)
            if (faded & (scale > _NEGLIGIBLE * past.peak) & (past.last.abs() > 1e-4 * scale)).any():
                return Setback(int(faded.int().argmax()))
            growth = 1 if hidden_steps else 1.3 if errors[-1] > tolerance / 30 else 2
            return Success(Piece(window, network, step.target, loss), step, growth)
        if effort.spent or (len(errors) > 4 and errors[-1] > errors[-5] / 2):
            break
        # The target is itself off by about the error's square, so until that is small, a rough fit will do.
        settled = errors[-1] ** 2 < 10 * max(tolerance, rough.max().item())
        if settled and errors[-1] < 0.1 and rough.max() > tolerance:
            break
        before, goal = len(effort.losses), 0.7 * tolerance
        network, misses = network.trained(grid.samples, target, scale, goal, effort.losses.append, settled)
        hidden_steps += len(effort.losses) - before
        if settled and errors[-1] < 0.1 and misses.max() > tolerance:
            break
    if errors[-1] > 0.1:
        return Setback(int(off.argmax()))
    # A state that leaves zero like a power looks the same in every shorter window, but matters ever less.
    amplification = (step.solved(scale.expand_as(step.y)) / scale).abs().max().clamp(min=1)
    late = _late(step.target)
    return Setback(
        int(off.argmax()), harmless=torch.where(late > step.target.abs().amax(0) / 3, late, 0) / amplification
    )


def _late(y: Tensor) -> Tensor:
    """The size in the window's last quarter."""
    return y[2 * len(y) // 3 :].abs().amax(0)


def march(problem: Problem, effort: Effort) -> list[Piece]:
    """Train window after window, shortening those that fail and lengthening after easy ones."""
    pieces, past, opening = list[Piece](), Past(problem), problem.lead or math.inf
    with progress("Training", problem.length) as advance:
        for whole in problem.stretches():
            first = len(pieces)
            pieces += _stretch(problem, replace(whole, high=min(whole.high, opening)), past, effort, advance)
            if first:  # one jump is much like the next
                opening = pieces[first].window.high * 2
            else:
                opening = math.inf
    return pieces


def _stretch(
    problem: Problem, window: Window, past: Past, effort: Effort, advance: Callable[[float], None]
) -> list[Piece]:
    """The windows from one knot to the next."""
    pieces, length = list[Piece](), window.limit - window.origin
    least, least_until = torch.zeros_like(past.last), 0.0
    while True:
        result = _train(problem, window, past, least, effort)
        if isinstance(result, Setback):
            if result.harmless is not None:
                least, least_until = least.maximum(result.harmless), max(least_until, window.high)
            window = window.shortened()
            too_short = window.high < _SHORTEST_FIRST * length if window.first else window.reach < _SHORTEST_REACH
            stalled = len(pieces) > _STALL and pieces[-_STALL].window.low > 0.999 * window.low
            if too_short or stalled or effort.spent:
                raise _failure(problem, window, pieces, result, effort)
            continue
        pieces.append(result.piece)
        past.add(window, result.step)
        advance(window.end - problem.knots[0])
        if window.high == length:
            return pieces
        if window.high >= least_until:
            least = torch.zeros_like(least)
        reach = 2.0 if window.first else min(window.reach * result.growth, _LONGEST_REACH)
        high = length if math.log(length / window.high) < 1.2 * reach else window.high * math.exp(reach)
        window = replace(window, low=window.high, high=high)


def _failure(
    problem: Problem, window: Window, pieces: list[Piece], setback: Setback, effort: Effort
) -> ComputationError:
    name, hint = problem.residual.unknowns[setback.column], None
    earlier = [piece.y.abs().amax(0) for piece in pieces if piece.window.high < 0.9999 * window.low]
    growth = pieces[-1].y[-1].abs() / torch.stack(earlier).amax(0) if earlier else window.grid.nodes[:1]
    if effort.spent:
        reason = f"its budget of {effort.budget:,} steps is spent"
        hint = "raise --iterations or --tolerance, or shorten the interval with --until"
    elif growth.nan_to_num(0, 0).max() > 10:
        reason = f"{problem.residual.unknowns[int(growth.nan_to_num(0, 0).argmax())]} grows without bound"
    elif not setback.real:
        reason = f"the equation for {name} has no real value there"
    else:
        reason = f"{name} is not smooth there in any window, however short"
        hint = "a switch on a state may chatter, or the equation may be singular there"
    place = f"{problem.residual.variable} = {window.origin + window.low:.6g}"
    return failure("training-failed", f"training cannot go beyond {place}: {reason}", hint)


def corrected(problem: Problem, windows: list[Window], values: list[Tensor]) -> list[Tensor]:
    """Values near the solution, less their error by the linearised equations."""
    past, found = Past(problem), []
    for window, y in zip(windows, values, strict=True):
        step = Linearisation(problem, window, window.integral(problem.orders), past.at(window)[0], y)
        past.add(window, step)
        found.append(step.target)
    return found
