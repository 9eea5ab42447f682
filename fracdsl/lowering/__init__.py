"""From a model to its first-order form, at the model's values. Only a new shape of the chains touches SymPy."""

from collections.abc import Collection
from contextlib import suppress

from fracdsl.diagnostics import Diagnostic, ModelError, error
from fracdsl.lowering.chains import Chains, build_form, equation_faults
from fracdsl.lowering.conditions import Placement
from fracdsl.model import Model
from fracdsl.system import Form, System


def lower(model: Model) -> System:
    spec, values = model.spec, model.nominal()
    form = spec.derive(build_form, spec.derive(Chains).shape(values))
    for pivot, index in form.pivots:
        if not abs(spec.numeric(pivot)(values)) > 0:
            message = "at these values the equation cannot be solved for its highest derivative"
            hint = "that term's coefficient is zero or not real; leave the term out"
            raise ModelError([error("singular-equations", message, hint, spec.equations[index].place)])
    distinct, of_link = form.derive(_link_orders)
    orders = [min(order(values), 1.0) for order in distinct]
    return form.derive(Placement).system(model, values, [orders[index] for index in of_link])


def _link_orders(form: Form) -> tuple[list, list[int]]:
    distinct = {order: index for index, order in enumerate(dict.fromkeys(link.order for link in form.unknowns))}
    return [form.spec.numeric(order) for order in distinct], [distinct[link.order] for link in form.unknowns]


def statement_faults(model: Model, doubtful: Collection[str]) -> list[Diagnostic]:
    """The faults of single equations and conditions, in what is left of a model whose other statements are faulty."""
    spec, values = model.spec, model.nominal()
    try:
        shape = spec.derive(Chains).shape(values)
    except ModelError as fault:
        return list(fault.diagnostics)
    form, faults = equation_faults(spec, shape, doubtful)
    with suppress(ModelError):
        faults += Placement(form).faults(model, values)
    return faults
