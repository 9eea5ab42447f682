"""The pages that rendered sections go into."""

from functools import cache
from typing import Any

import jinja2


@cache
def _environment() -> jinja2.Environment:
    # The renderers escape as they go, each for its own language.
    loader = jinja2.PackageLoader("fracdsl.display")
    return jinja2.Environment(
        loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )


def filled(template: str, **blanks: Any) -> str:
    return _environment().get_template(template).render(blanks)
