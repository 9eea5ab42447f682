from typing import Any

import click

from fracdsl.cli.common import NUMBER, model_command, plot_option, point_options, seed_option, table_option
from fracdsl.model import Model
from fracdsl.studies import control as study


@model_command
@click.option("--method", metavar="|".join(study.METHODS), help="How to optimise.  [default: direct]")
@click.option("--tolerance", type=NUMBER, help="On the objective, relative.  [default: 1e-6]")
@click.option("--starts", type=int, metavar="N", help="Search from N controls.  [default: 8; 1 if convex]")
@click.option("--replay", metavar="|".join(study.REPLAYS), help="Also simulate the result by a fixed-step method.")
@click.option("--steps", type=int, metavar="N", help="The steps of the replay.")
@point_options
@table_option
@plot_option
@seed_option
def control(model: Model, **options: Any) -> study.OptimalControl:
    """Find the controls that minimise or maximise the objective of MODEL, and compare them with constant ones."""
    return study.control(model, **options)
