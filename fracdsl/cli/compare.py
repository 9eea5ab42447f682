from typing import Any

import click

import fracdsl
from fracdsl.cli.common import NAMES, NUMBERS, model_command, plot_option, seed_option, table_option
from fracdsl.cli.sweep import parallel_options
from fracdsl.cli.train import network_options
from fracdsl.model import Model
from fracdsl.result import Result


@model_command
@click.option("--noise", type=NUMBERS, help="Levels, as shares of each state's deviation.  [default: 0,0.05,0.1,0.2]")
@click.option("--repeats", type=int, metavar="N", help="Draws of noise and first weights.  [default: 3]")
@click.option("--observations", type=int, metavar="N", help="Even times at which to sample.  [default: 50]")
@click.option("--observe", type=NAMES, help="The states or definitions to sample.  [default: all states]")
@click.option("--recipe", metavar="NAME", help="How to train: auto, or paper as published.  [default: auto]")
@network_options
@parallel_options
@table_option
@plot_option
@seed_option
def compare(model: Model, **given: Any) -> Result:
    """Train a fractional PINN, an integer-order PINN and a data-only network on noisy samples of MODEL's solution."""
    return fracdsl.compare(model, **given)
