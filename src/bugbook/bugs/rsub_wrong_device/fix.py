"""Reversed subtraction that runs where its operand lives."""

import torch
from torch import Tensor

from bugbook.bugs.rsub_wrong_device.subtract import subtract
from bugbook.kernels.arguments import Operand, common_device


def device_guard(left: Operand, right: Tensor) -> torch.device:
    """The device on which to allocate the result and launch the kernel."""
    return common_device(left, right)


def rsub(x: Tensor, other: Operand, *, alpha: complex = 1) -> Tensor:
    """`other - alpha * x`, like `torch.rsub`."""
    return subtract(other, x, alpha, device_guard)
