from fracdsl import checking
from fracdsl.cli.common import model_command
from fracdsl.model import Model


@model_command
def check(model: Model) -> checking.Checked:
    """Read MODEL, report all that is wrong with it, and show how it was understood."""
    return checking.check(model)
