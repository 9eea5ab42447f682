from typing import Any

import click

from fracdsl import solver
from fracdsl.cli.common import NUMBER, model_command, options, plot_option, point_options, table_option
from fracdsl.model import Model
from fracdsl.solver.settings import DEFAULT_STEPS, METHODS

solver_options = options(
    click.option("--rtol", type=NUMBER, help="The relative tolerance.  [default: 1e-8]"),
    click.option("--atol", type=NUMBER, help="An absolute tolerance.  [default: none, so units do not matter]"),
    click.option(
        "--method", metavar="|".join(METHODS), help="radau is adaptive, the others take --steps.  [default: radau]"
    ),
    click.option("--steps", type=int, metavar="N", help=f"For a fixed-step method.  [default: {DEFAULT_STEPS}]"),
)


@model_command
@solver_options
@point_options
@table_option
@plot_option
def solve(model: Model, **given: Any) -> solver.Solution:
    """Solve MODEL to a stated tolerance."""
    return solver.solve(model, **given)
