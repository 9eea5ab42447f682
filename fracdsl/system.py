"""The first-order form that every back end reads: y = y(start) + I^a f(t, y), each order a in (0, 1]."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sympy import Expr, Symbol

from fracdsl.diagnostics import Diagnostic, ModelError, error, listing
from fracdsl.expressions import unmarked
from fracdsl.model import Model
from fracdsl.spec import Condition, Memo, Spec

# The variable less the interval's start. Subtracting would lose the tiny times at which a D_RL term is singular.
# No name of a user's has a space.
ELAPSED = Symbol("elapsed time")


@dataclass(frozen=True)
class Unknown:
    """A link of a state's chain: the derivative D^level of that state."""

    name: str  # u, u' or D^1.5 u
    state: str
    level: Expr
    whole: int | None  # the level, where it is a whole number: only such a link takes a condition
    order: Expr  # of the derivative that leads on from this link

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.name)

    @property
    def initial(self) -> Symbol:
        """Its value at the start, which the right side holds where there is a D_RL term."""
        return Symbol(f"{self.name} at the start")


@dataclass(frozen=True, eq=False)
class Form(Memo):
    """The symbolic part of a system. All values at which the orders sort alike share one, so cache on it by `derive`.

    The right sides hold the variable, unknowns and inputs; with a D_RL term also ELAPSED and `Unknown.initial`.
    """

    spec: Spec
    unknowns: tuple[Unknown, ...]  # the states, then the lower derivatives by state and rising order
    written: tuple[Expr, ...]  # the right sides, with definitions as symbols and the user's `New` marks
    highest: Mapping[str, Expr]  # each state's highest order
    singular: tuple[Expr, ...]  # the orders a of the D_RL terms, each of which brings ELAPSED^-a
    pivots: tuple[tuple[Expr, int], ...]  # constants that were divided by, each with the index of its equation

    @cached_property
    def named(self) -> tuple[Expr, ...]:
        """The right sides, with definitions as symbols."""
        return unmarked(self.written)

    @cached_property
    def rhs(self) -> tuple[Expr, ...]:
        """The right sides, with definitions inlined."""
        return self.spec.inlined(self.named)

    @cached_property
    def marked(self) -> tuple[Expr, ...]:
        """`rhs` with the user's `New` marks."""
        return self.spec.inlined(self.written, marked=True)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(unknown.symbol for unknown in self.unknowns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(unknown.name for unknown in self.unknowns)


class BoundaryValue(NamedTuple):
    """A condition away from the start."""

    unknown: int
    point: float
    value: float
    condition: Condition


class System(NamedTuple):
    """A form at a model's values. Where those hold a `?`, the numbers are those of `Model.nominal`."""

    model: Model
    form: Form
    interval: tuple[float, float | None]
    orders: list[float]
    start: list[float]  # NaN where there is no condition at the start
    start_conditions: list[Condition | None]
    boundary: list[BoundaryValue]
    lacking: int  # how many more conditions a unique solution needs

    def missing_conditions(self) -> Diagnostic | None:
        if not self.lacking:
            return None
        at = f"({self.interval[0]:g})"
        names = [u.name + at for u, y in zip(self.form.unknowns, self.start, strict=True) if y != y]
        if len(names) == self.lacking:
            message = f"{listing(names)} {'is' if len(names) == 1 else 'are'} not given"
        else:
            message = f"the conditions are {self.lacking} too few; those at the start lack {listing(names)}"
        hint = f'add a line such as {names[0]} = 0, or use --set "{names[0]}=0"'
        return error("missing-condition", message, hint, self.form.spec.equations[0].place)

    def require(self, *, values: bool = True, conditions: bool = True) -> tuple[float, float]:
        """The interval, having checked that the model has an end, and the values and conditions that a solve needs."""
        start, end = self.interval
        unset = self.model.unset if values else ()
        if end is not None and not unset and not (conditions and self.lacking):
            return start, end
        spec = self.form.spec
        faults = [
            error("no-value", f"'{name}' has no value", f'use --set "{name}=..."', spec.inputs[name].place)
            for name in unset
        ]
        if conditions and (missing := self.missing_conditions()):
            faults.append(missing)
        if end is None:
            hint = f"add a line such as {spec.variable} in [{start:g}, {start + 10:g}], or use --until"
            faults.append(error("no-interval", "the model does not say where its interval ends", hint))
        raise ModelError(faults)
