"""The damped least-squares step of Levenberg (1944) and Marquardt (1963)."""

import torch
from torch import Tensor


def damped_step(jacobian: Tensor, residual: Tensor, damping: Tensor | float) -> Tensor:
    """The d that minimises |jacobian d + residual|² + |damping d|², for one residual (m,) or several (m, k).

    `damping` is positive: one number, or one for each weight. QR keeps the digits that normal equations would lose.
    """
    count = jacobian.shape[1]
    matrix = torch.cat([jacobian, torch.diag(damping * jacobian.new_ones(count))])
    target = torch.cat([-residual, residual.new_zeros(count, *residual.shape[1:])])
    return torch.linalg.lstsq(matrix, target, driver="gels").solution
