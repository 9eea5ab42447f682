import shlex
from typing import Any

import click

import fracdsl
from fracdsl.cli.common import model_command, seed_option
from fracdsl.cli.fit import data_options
from fracdsl.model import Model
from fracdsl.result import Result


@model_command
@click.option("-o", "output", metavar="FILE", help="A .html, .tex or .md file.  [default: NAME_report.html]")
@click.option("--train", is_flag=True, help="Also train a network.")
@click.option("--data", metavar="FILE", help="Fit the model to these data first.")
@data_options
@seed_option
def report(model: Model, output: str | None = None, **given: Any) -> Result:
    """Write up MODEL: its analysis, solution and sensitivities, and its fit and optimal control where they apply."""
    command = shlex.join(["fracdsl", *click.get_current_context().obj])
    return fracdsl.report(model, output=output or f"{model.name}_report.html", command=command, **given)
