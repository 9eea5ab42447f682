"""Turns each state into a chain over its derivative orders, and all whole orders below its highest.

`D^2 u + D^1.5 u + u = g` becomes (u, u', D^1.5 u) with orders (1, 0.5, 0.5) and f = (u', D^1.5 u, g - D^1.5 u - u).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import sympy
from sympy import Expr, S, Symbol

from fracdsl.diagnostics import Diagnostic, ModelError, Place, counted, error, listing
from fracdsl.expressions import linear_parts, names_in, nodes, substitute, unmarked
from fracdsl.functions import Gamma, RiemannLiouville
from fracdsl.lowering.elimination import Singular, eliminate, vanishes
from fracdsl.spec import Spec
from fracdsl.system import ELAPSED, Form, Unknown

HIGHEST_ORDER = 20
_DIGITS = 12  # orders that agree so far are equal: 1 - 0.7 is 0.3

# A lower term's whole part, and the rank of its order among the state's fractional ones, with 0 for a whole order.
Level = tuple[int, int]
# For each set of terms that some state has: the whole orders below the highest, and each term's level or None.
Shape = tuple[tuple[int, tuple[Level | None, ...]], ...]


class Term(NamedTuple):
    order: Expr
    is_riemann_liouville: bool


class Chains:
    """A model's derivatives, grouped so that the shape at new values costs little however many states share them."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.derivatives: dict[str, list[Expr]] = {}
        for node in spec.derivatives:
            self.derivatives.setdefault(node.args[1].name, []).append(node)
        self.groups: dict[tuple[Term, ...], list[str]] = {}
        for state, found in self.derivatives.items():
            terms = tuple(Term(node.args[0], isinstance(node, RiemannLiouville)) for node in found)
            self.groups.setdefault(terms, []).append(state)
        self._orders = [[spec.numeric(term.order) for term in terms] for terms in self.groups]

    def shape(self, values: Mapping[str, float]) -> Shape:
        shape, faults = list[tuple[int, tuple[Level | None, ...]]](), list[Diagnostic]()
        for (terms, states), numerics in zip(self.groups.items(), self._orders, strict=True):
            orders = [round(order(values), _DIGITS) for order in numerics]
            if len(terms) == 1 and 0 < orders[0] <= HIGHEST_ORDER and not terms[0].is_riemann_liouville:
                shape.append((math.ceil(orders[0]), (None,)))
            elif found := self._faults(terms, orders, states[0]):
                faults += found
            else:
                shape.append(_levels(orders))
        if faults:
            raise ModelError(faults)
        return tuple(shape)

    def _faults(self, terms: Sequence[Term], orders: Sequence[float], state: str) -> list[Diagnostic]:
        highest = max((a for term, a in zip(terms, orders, strict=True) if not term.is_riemann_liouville), default=-1)
        faults = []
        for term, order, node in zip(terms, orders, self.derivatives[state], strict=True):
            name = self.spec.order_names[term.order]
            it = f"the order {name}" if term.order.is_Number else f"the order {name} is {order:g}, and"
            if order > HIGHEST_ORDER:
                found = ("limit", f"{it} is above the limit of {HIGHEST_ORDER}")
            elif not order >= 0 or order == highest == 0:
                found = ("bad-order", f"{it} must be above 0")
            elif term.is_riemann_liouville and order >= highest:
                found = ("not-supported", "D_RL as a state's highest derivative is not in the language yet")
            elif term.is_riemann_liouville and order >= 1:
                found = ("bad-order", f"{it} must be below 1 in a D_RL term")
            else:
                continue
            faults.append(error(*found, place=self.place(node)))
        return faults

    def place(self, derivative: Expr) -> Place:
        return next(equation.place for equation in self.spec.equations if derivative in nodes([equation.named]))


def _levels(orders: Sequence[float]) -> tuple[int, tuple[Level | None, ...]]:
    highest, fractional = max(orders), sorted({order for order in orders if order % 1})
    levels = ((math.floor(a), fractional.index(a) + 1 if a % 1 else 0) if a < highest else None for a in orders)
    return math.ceil(highest), tuple(levels)


class _Links:
    """The unknowns of one shape, and what stands for each derivative."""

    def __init__(self, spec: Spec, shape: Shape) -> None:
        self.spec = spec
        self.chains: dict[str, list[Unknown]] = {}
        self.highest: dict[str, Expr] = {}
        self.tops: dict[Expr, str] = {}  # the symbol of each highest derivative, and its state
        self.replacements: dict[Expr, Expr] = {}
        self.singular: dict[Expr, None] = {}
        found = spec.derive(Chains)
        for states, (wholes, levels) in zip(found.groups.values(), shape, strict=True):
            for state in states:
                self._chain(state, wholes, list(zip(found.derivatives[state], levels, strict=True)))
        chains = [self.chains[state] for state in spec.states if state in self.chains]
        self.unknowns = (*(chain[0] for chain in chains), *(link for chain in chains for link in chain[1:]))

    def _chain(self, state: str, wholes: int, terms: Sequence[tuple[Expr, Level | None]]) -> None:
        orders: dict[Level | None, Expr] = {(whole, 0): sympy.Integer(whole) for whole in range(wholes)}
        for node, level in terms:
            orders.setdefault(level, node.args[0])
        levels, links = sorted(filter(None, orders)), dict[Level | None, Unknown]()
        for level, following in zip(levels, [*levels[1:], None], strict=True):
            whole, rank = level
            name = f"D^{self.spec.order_names[orders[level]]} {state}" if rank else state + "'" * whole
            links[level] = Unknown(
                name, state, orders[level], None if rank else whole, orders[following] - orders[level]
            )
        top = Symbol(f"highest derivative of {state}")
        self.chains[state], self.highest[state], self.tops[top] = list(links.values()), orders[None], state
        for node, level in terms:
            self.replacements[node] = links[level].symbol if level else top
            if isinstance(node, RiemannLiouville) and level != (0, 0):
                order = node.args[0]
                self.replacements[node] += links[0, 0].initial * ELAPSED**-order / Gamma(1 - order)
                self.singular[order] = None

    def rows(self, equations: Sequence[Expr]) -> list[dict[Expr, Expr] | None]:
        return [linear_parts(equation, self.tops) for equation in substitute(equations, self.replacements)]

    def right_sides(self, solved: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
        rates: dict[Unknown, Expr] = {}
        for top, state in self.tops.items():
            chain = self.chains[state]
            rates |= dict(zip(chain, [*(link.symbol for link in chain[1:]), solved[top]], strict=True))
        return tuple(rates[link] for link in self.unknowns)


def build_form(spec: Spec, shape: Shape) -> Form:
    links = _Links(spec, shape)
    rows = links.rows([equation.named for equation in spec.equations])
    if faults := _row_faults(spec, rows) or _count_faults(spec, links):
        raise ModelError(faults)
    try:
        solved, pivots = eliminate(list(filter(None, rows)))
        divisors = dict(zip(spec.inlined(unmarked(pivots)), pivots.values(), strict=True))
        for divisor, row in divisors.items():
            if vanishes(divisor):  # which its definitions hid
                raise Singular(row)
    except Singular as fault:
        message = "this equation follows from the others or contradicts them, so they do not determine the states"
        raise ModelError([error("singular-equations", message, place=spec.equations[fault.row].place)]) from None
    fixed = {*spec.parameters, *spec.starts}
    constant = tuple((d, row) for d, row in divisors.items() if not d.is_number and names_in([d]) <= fixed)
    highest = {state: links.highest[state] for state in spec.states}
    return Form(spec, links.unknowns, links.right_sides(solved), highest, tuple(links.singular), constant)


def equation_faults(spec: Spec, shape: Shape, doubtful: Collection[str]) -> tuple[Form, list[Diagnostic]]:
    """The faults of single equations whose states are not in doubt, and a form that has the unknowns alone."""
    links = _Links(spec, shape)
    rows = links.rows([equation.named for equation in spec.equations])
    unsure = {e.place for e in spec.equations if any(name in doubtful for name in names_in([e.named]))}
    form = Form(spec, links.unknowns, (), links.highest, (), ())
    return form, [fault for fault in _row_faults(spec, rows) if fault.place not in unsure]


def _row_faults(spec: Spec, rows: Sequence[Mapping[Expr, Expr] | None]) -> list[Diagnostic]:
    faults = []
    for equation, row in zip(spec.equations, rows, strict=True):
        if row is None:
            message = "this equation is not linear in the highest derivatives"
            faults.append(error("not-linear", message, "solve it for the highest derivative first", equation.place))
        elif all(coefficient is S.Zero for top, coefficient in row.items() if top is not S.One):
            message = "this equation holds no state's highest derivative, so it determines none"
            faults.append(error("singular-equations", message, place=equation.place))
    return faults


def _count_faults(spec: Spec, links: _Links) -> list[Diagnostic]:
    equations, states = spec.equations, spec.states
    if not equations:
        hint = "an equation holds a derivative, as in D^0.5 u = -u"
        return [error("equation-count", "the model has no equation", hint, Place(spec.file, 1, 1))]
    if lost := [state for state in states if state not in links.chains]:
        message = f"the derivatives of {listing(lost)} cancel, so no equation determines them"
        return [error("singular-equations", message, place=equations[-1].place)]
    if len(equations) != len(states):
        message = f"the model has {counted(len(equations), 'equation')} for {counted(len(states), 'state')}"
        hint = f"each name under a derivative is a state, and needs one equation: {listing(states)}"
        return [error("equation-count", message, hint, equations[-1].place)]
    return []
