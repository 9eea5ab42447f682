from typing import Any

import click

import fracdsl
from fracdsl.cli.common import (
    NUMBER,
    model_command,
    options,
    plot_option,
    point_options,
    seed_option,
    table_option,
)
from fracdsl.cli.fit import data_options
from fracdsl.model import Model
from fracdsl.result import Result

network_options = options(
    click.option("--iterations", type=int, metavar="N", help="The steps to take, or the most that may be taken."),
    click.option("--width", type=int, metavar="N", help="Units in a hidden layer."),
    click.option("--depth", type=int, metavar="N", help="Hidden layers."),
    click.option("--lr", type=NUMBER, help="Adam's learning rate."),
    click.option("--physics-weight", type=NUMBER, help="The equations' weight beside the data's."),
    click.option("--weight-decay", type=NUMBER, help="The L2 penalty on the weights."),
    click.option("--device", metavar="NAME", help="Where PyTorch works, such as cuda.  [default: cpu]"),
)


@model_command
@click.option("--method", metavar="NAME", help="The network: pinn, series or data.  [default: pinn]")
@click.option("--recipe", metavar="NAME", help="How it is trained: auto, or paper as published.  [default: auto]")
@click.option("--data", metavar="FILE", help="Measurements: a CSV, TSV or xlsx file.")
@data_options
@click.option("--tolerance", type=NUMBER, help="The error allowed, over each state's size.  [default: 1e-7]")
@network_options
@click.option("--degree", type=int, metavar="N", help="The series' degree.  [default: the equations' own powers]")
@click.option("--samples", type=int, metavar="N", help="Even points at which the equations are taken.")
@click.option("--save", metavar="FILE", help="Write the network, for fracdsl.load_network.")
@point_options
@table_option
@plot_option
@seed_option
def train(model: Model, **given: Any) -> Result:
    """Train a network on MODEL's equations, and check it against the solver. With --data, learn values too."""
    return fracdsl.train(model, **given)
