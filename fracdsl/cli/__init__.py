"""The command line: options in, a call, a rendering out. Each command's module is loaded only when it runs."""

import io
import os
import sys
from importlib import import_module
from typing import NoReturn

import click

from fracdsl import __version__
from fracdsl.cli import output
from fracdsl.diagnostics import Diagnostic, FracdslError, ModelError, error

COMMANDS = {
    "check": "Read a model, and report all that is wrong with it.",
    "analyze": "Equilibria, stability, R₀, positivity and bounds.",
    "solve": "Solve to a stated tolerance.",
    "compile": "Write a standalone PyTorch residual module.",
    "train": "Train a network on the equations, or on data too.",
    "compare": "Compare fractional, integer-order and data-only networks.",
    "fit": "Fit parameters, orders and start values to data.",
    "sensitivity": "How the solution depends on each parameter.",
    "sweep": "Solve over a grid of values.",
    "control": "Find the optimal controls.",
    "report": "Write it all up as HTML, LaTeX or Markdown.",
    "examples": "List the bundled models, or print one.",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"fracdsl.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="fracdsl %(version)s")
@click.pass_context
def fracdsl(context: click.Context) -> None:
    """A modelling language and compiler for fractional differential equations.

    Run fracdsl COMMAND MODEL, where MODEL is a .frac file or the name of an example: fracdsl analyze sir
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status: 0 done, 1 failed or not to be trusted, 2 bad input."""
    faults: tuple[Diagnostic, ...]
    try:
        return fracdsl.main(arguments, "fracdsl", standalone_mode=False, obj=arguments) or 0
    except FracdslError as fault:
        status, faults = (2 if isinstance(fault, ModelError) else 1), fault.diagnostics
    except click.UsageError as fault:
        hint = f"see {fault.ctx.command_path if fault.ctx else 'fracdsl'} --help"
        status, faults = 2, (error("bad-option", fault.format_message(), hint),)
    except click.Abort:
        status, faults = _INTERRUPTED, (error("interrupted", "stopped by Ctrl-C"),)
    except MemoryError:
        status, faults = 1, (error("out-of-memory", "this machine has too little memory for the job"),)
    except Exception as fault:
        if os.environ.get("FRACDSL_DEBUG"):
            raise
        hint = "this is a fault in fracdsl; with FRACDSL_DEBUG=1 in the environment it shows where"
        status, faults = 1, (error("internal", f"{type(fault).__name__}: {fault}", hint),)
    output.show_faults(faults, as_json="--json" in arguments)
    return status


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    sys.exit(run(sys.argv[1:]))
