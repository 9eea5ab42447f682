from typing import Any

import click

import fracdsl
from fracdsl.cli.common import model_command, options, plot_option, point_options, split_setting, table_option
from fracdsl.cli.solve import solver_options
from fracdsl.diagnostics import bad_input
from fracdsl.model import Model
from fracdsl.result import Result

parallel_options = options(
    click.option("--jobs", type=int, metavar="N", help="Work in N processes.  [default: 1]"),
    click.option("--cluster", metavar="ADDRESS", help="Work on the Dask scheduler at this address."),
)


@model_command
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help="alpha=0.7,0.8,1, beta=0.1:0.9:9 (from:to:count), k=1e-3:1:4:log or gamma=10% (down, as is, up). Repeatable.",
)
@parallel_options
@solver_options
@point_options
@table_option
@plot_option
def sweep(model: Model, vary: tuple[str, ...], **given: Any) -> Result:
    """Solve MODEL for each combination of the varied parameters, orders and start values."""
    varied: dict[str, str] = {}
    for name, values in (split_setting(setting, "--vary") for setting in vary):
        if name in varied:
            raise bad_input("bad-option", f"'{name}' is varied twice")
        varied[name] = values
    return fracdsl.sweep(model, varied, **given)
