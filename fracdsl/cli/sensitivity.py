from typing import Any

import click

import fracdsl
from fracdsl.cli.common import NAMES, NUMBER, model_command, plot_option, point_options, seed_option, table_option
from fracdsl.cli.solve import solver_options
from fracdsl.cli.sweep import parallel_options
from fracdsl.model import Model
from fracdsl.result import Result


@model_command
@click.option("--of", type=NAMES, help="Parameters, orders and start values.  [default: all parameters]")
@click.option("--delta", type=NUMBER, help="The quotient over ±delta (0.1 is 10%), in place of the derivative.")
@click.option("--global", "global_", is_flag=True, help="Sobol indices and partial rank correlations over the ranges.")
@click.option("--samples", type=int, metavar="N", help="Sobol's base size.  [default: 1024]")
@parallel_options
@solver_options
@point_options
@table_option
@plot_option
@seed_option
def sensitivity(model: Model, **given: Any) -> Result:
    """How the solution of MODEL depends on each parameter: ∂ln y/∂ln p over time, or over the whole ranges."""
    return fracdsl.sensitivity(model, **given)
