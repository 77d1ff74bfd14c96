"""The step function with 2020's mistake: every operand goes to the launcher as a tensor."""

import torch
from torch import Tensor

from bugbook.bugs.heaviside_cpu_scalar.launcher import step
from bugbook.kernels.arguments import Operand


def as_argument(operand: Tensor, device: torch.device) -> Operand:
    """What the launcher is given for `operand`."""
    return operand


def heaviside(x: Tensor, values: Tensor) -> Tensor:
    """0 where `x < 0`, `values` where `x == 0` and 1 where `x > 0`, like `torch.heaviside`."""
    return step(x, values, as_argument)
