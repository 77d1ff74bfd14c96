"""The step function, with a CPU scalar passed by value."""

import torch
from torch import Tensor

from bugbook.bugs.heaviside_cpu_scalar.launcher import step
from bugbook.kernels.arguments import CPU, Operand, is_cpu_scalar


def as_argument(operand: Tensor, device: torch.device) -> Operand:
    """What the launcher is given for `operand`."""
    if is_cpu_scalar(operand) and device != CPU:
        return operand.item()  # read on the host; it travels inside the launch
    return operand


def heaviside(x: Tensor, values: Tensor) -> Tensor:
    """0 where `x < 0`, `values` where `x == 0` and 1 where `x > 0`, like `torch.heaviside`."""
    return step(x, values, as_argument)
