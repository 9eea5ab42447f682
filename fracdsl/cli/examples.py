import sys

import click

from fracdsl import language
from fracdsl.cli.common import json_option
from fracdsl.cli.output import show_json
from fracdsl.diagnostics import bad_input, did_you_mean
from fracdsl.display import terminal
from fracdsl.display.document import Code, Paragraph, Section, Table


@click.command
@click.argument("name", required=False)
@json_option
def examples(name: str | None, as_json: bool) -> None:
    """List the bundled models, or print the one called NAME. Any command takes such a name as its MODEL."""
    models = language.examples()
    if name is not None and name not in models:
        raise bad_input("unknown-name", f"there is no example '{name}'", did_you_mean(name, models))
    if as_json:
        listed = [{"name": key, "title": model.spec.title} for key, model in models.items() if name in (None, key)]
        show_json({"examples": listed, **({"text": str(models[name])} if name else {}), "diagnostics": []})
    elif name:
        click.echo(str(models[name]), nl=False)
    else:
        table = Table(["Example", "Title"], [[key, model.spec.title] for key, model in models.items()])
        advice = Paragraph(("To start from one: ", Code("fracdsl examples sir > mine.frac")))
        terminal.show_sections([Section("", [table, advice])], sys.stdout)
