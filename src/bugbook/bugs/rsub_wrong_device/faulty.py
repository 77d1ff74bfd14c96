"""Reversed subtraction with 2018's mistake: the guard asks only the first argument."""

import torch
from torch import Tensor

from bugbook.bugs.rsub_wrong_device.subtract import subtract
from bugbook.kernels.arguments import Operand


def device_guard(left: Operand, right: Tensor) -> torch.device:
    """The device on which to allocate the result and launch the kernel."""
    if isinstance(left, Tensor) and not left.is_cpu:
        return left.device
    return torch.get_default_device()  # nothing to switch to: stay on the current device


def rsub(x: Tensor, other: Operand, *, alpha: complex = 1) -> Tensor:
    """`other - alpha * x`, like `torch.rsub`."""
    return subtract(other, x, alpha, device_guard)
