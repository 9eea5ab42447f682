"""The times at which a right side jumps or has a kink, and those around which it may hide a narrow pulse.

Each part of it that holds only the time is cut into pieces on which it is smooth and monotone, from the leaves up.
A switch or a peak then lies where a monotone piece crosses a level, however narrow it is.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Expr

from fracdsl import functions
from fracdsl.codegen.evaluator import vectorize
from fracdsl.diagnostics import ModelError, bad_input
from fracdsl.expressions import names_in, nodes, substitute
from fracdsl.solver.crossings import Curve, crossings, merged, turning_points
from fracdsl.system import ELAPSED, Form, System

MOST_JUMPS = 100_000
_COMPARISONS = (functions.Less, functions.AtMost, functions.Extreme)
_SWITCHES = (*_COMPARISONS, functions.Sign, functions.Abs, functions.Floor, functions.Mod)
_PERIODIC = (sympy.sin, sympy.cos, functions.Tan)
_STEEP = (sympy.exp, sympy.cosh, sympy.sinh, sympy.tanh, sympy.atan, sympy.erf, functions.Erfc, functions.Tan)
_MIND_ZERO = (*_STEEP, sympy.Pow, sympy.log, functions.Sign, functions.Abs)  # they turn, jump or are steepest there
_WINDING = (functions.Gamma, functions.MittagLeffler)


class Timeline(NamedTuple):
    jumps: list[float]
    landmarks: list[float]  # where a smooth pulse may peak: a step must end there
    steep: bool  # whether f can change on a scale of its own, which a long first step could miss


def jump_times(system: System) -> np.ndarray:
    """The times inside the interval at which the right side is not smooth."""
    return np.array(timeline(system).jumps)


def timeline(system: System, scheduled: tuple[str, ...] = ()) -> Timeline:
    """The `scheduled` controls vary, so the solver meets their switches on its way, as it does a state's."""
    return system.form.derive(_Survey, scheduled).at(system)


class _Level(NamedTuple):
    """A function of time whose crossings matter to a node."""

    curve: Expr
    period: float = 0.0
    compound: bool = False  # of several parts that vary, so it may turn where none of them does


class _Part(NamedTuple):
    """How a node adds to the cuts of its arguments."""

    levels: list[_Level]
    turns_at_zero: bool  # as |t| and t² do, which needs no search
    is_compound: bool


class _Survey:
    """Which parts of a form need cutting; and the last timeline, since most changes of a value leave it as it is."""

    def __init__(self, form: Form, scheduled: tuple[str, ...]) -> None:
        self.variable = form.spec.variable
        timed, unknown = {self.variable}, {*form.symbols, ELAPSED, *map(sympy.Symbol, scheduled)}
        unknown |= {link.initial for link in form.unknowns}
        # Definitions of the states alone keep their names: a sum of all states, inlined, would make this quadratic.
        inlined, states = {}, set(form.spec.states)
        for name, definition in form.spec.definitions.items():
            used = names_in([definition.expr])
            if self.variable.name in used or used.isdisjoint(states):
                inlined[sympy.Symbol(name)] = definition.expr
            else:
                unknown.add(sympy.Symbol(name))
        parts = list(nodes(substitute(form.named, inlined)))
        for node in parts:
            for found in (timed, unknown):
                if not found.isdisjoint(node.args):
                    found.add(node)
        self.timed = timed
        known = timed - unknown
        everything = [node for node in parts if node in timed]
        switches = [node for node in everything if node in known and isinstance(node, _SWITCHES)]
        steep = [node for node in everything if self._is_steep(node, known)]
        self.switched = set(nodes(switches))
        self.steep = [node for node in nodes(steep) if node in known]
        self.is_steep = bool(steep) or any(isinstance(node, functions.MittagLeffler) for node in everything)
        self.parts = {node: self._part(node) for node in nodes(switches + self.steep) if node in known}
        curves = [level.curve for part in self.parts.values() for level in part.levels]
        curves += [node for node, part in self.parts.items() if part.is_compound]
        self.curves = {}
        for curve in curves:
            symbols = [node for node in nodes([curve]) if node.is_Symbol and node != self.variable]
            self.curves[curve] = vectorize([curve], [self.variable], symbols), [symbol.name for symbol in symbols]
        self.names = sorted({name for _, names in self.curves.values() for name in names})
        self.last: tuple[object, Timeline] = None, Timeline([], [], self.is_steep)

    def _is_steep(self, node: Expr, known: set[Expr]) -> bool:
        if node.is_Pow:
            gentle = node.exp.is_Number and 0 < node.exp <= 8
            return node.exp in self.timed or not (gentle or node.base == self.variable)
        # A switch that a state decides may be passed only at the peak of its other side.
        return isinstance(node, _STEEP) or (isinstance(node, _SWITCHES) and node not in known)

    def _part(self, node: Expr) -> _Part:
        turns_at_zero = isinstance(node, _MIND_ZERO) and self._is_monomial(node.args[0])
        return _Part([] if turns_at_zero else self._levels(node), turns_at_zero, self._is_compound(node))

    def _is_compound(self, node: Expr) -> bool:
        if isinstance(node, (*_SWITCHES, functions.Stepwise, functions.Cases)):
            return isinstance(node, functions.Mod) and node.args[1] in self.timed
        return isinstance(node, _WINDING) or sum(arg in self.timed for arg in node.args) > 1

    def _is_monomial(self, node: Expr) -> bool:
        varying = [arg for arg in node.args if arg in self.timed]
        is_product = node.is_Mul or (node.is_Pow and node.base in self.timed)
        return node == self.variable or (is_product and len(varying) == 1 and self._is_monomial(varying[0]))

    def _levels(self, node: Expr) -> list[_Level]:
        if isinstance(node, _COMPARISONS):
            others = [node.func(*node.args[:k]) if k > 1 else node.args[0] for k in range(1, len(node.args))]
            pairs = [pair for pair in zip(others, node.args[1:], strict=True) if self.variable in set(nodes(pair))]
            both = [all(self.variable in set(nodes([side])) for side in pair) for pair in pairs]
            return [_Level(a - b, compound=compound) for (a, b), compound in zip(pairs, both, strict=True)]
        if isinstance(node, functions.Mod):
            return [_Level(node.args[0] / node.args[1], 1.0, node.args[1] in self.timed)]
        if isinstance(node, functions.Floor):
            return [_Level(node.args[0], 1.0)]
        if isinstance(node, _PERIODIC):
            return [_Level(node.args[0], math.pi / 2)]
        if isinstance(node, _MIND_ZERO) and node.args[0] in self.timed:
            return [_Level(node.args[0])]
        return []

    def at(self, system: System) -> Timeline:
        start, end = system.interval
        if not self.parts or end is None:
            return Timeline([], [], self.is_steep)
        values, last = system.model.nominal(), self.last
        key = (start, end, [values[name] for name in self.names])
        if last[0] != key:
            self.last = last = key, self._timeline([start, end], values)
        return last[1]

    def _curve(self, expr: Expr, values: Mapping[str, float]) -> Curve:
        function, names = self.curves[expr]
        return Curve(function, [values[name] for name in names])

    def _timeline(self, ends: list[float], values: Mapping[str, float]) -> Timeline:
        cuts: dict[Expr, list[float]] = {}
        jumps: list[float] = []
        for node, (levels, turns_at_zero, is_compound) in self.parts.items():
            inherited = list({time for arg in node.args for time in cuts.get(arg, ())})
            found = [0.0] if turns_at_zero else []
            for level in levels:
                curve, pieces = self._curve(level.curve, values), merged(ends, inherited, found)
                if level.compound:
                    pieces = merged(ends, pieces, turning_points(curve, pieces))
                # A sine is cut twice as often as it changes sign. Without a switch, too many cuts are merely dropped.
                crossed = crossings(curve, pieces, level.period, 3 * MOST_JUMPS)
                if crossed is None and node in self.switched:
                    raise _too_many()
                found += crossed or []
            jumps += found if isinstance(node, _SWITCHES) else []
            cuts[node] = found + inherited
            if is_compound:
                pieces = merged(ends, cuts[node])
                cuts[node] = pieces + turning_points(self._curve(node, values), pieces)
        jumps = merged(ends, jumps)[1:-1]
        if len(jumps) > MOST_JUMPS:
            raise _too_many()
        return Timeline(jumps, merged(ends, *(cuts[node] for node in self.steep))[1:-1], self.is_steep)


def _too_many() -> ModelError:
    return bad_input("limit", f"the model has more jump times than the limit of {MOST_JUMPS:,}")
