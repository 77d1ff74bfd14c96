"""The stages that the fix and the reenactment share. Only which operands they carry differs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bugbook.ops.arguments import Operand, common_device, is_cpu_scalar
from bugbook.ops.gradients import needs_gradient

Carry = Callable[[Tensor, Tensor, Operand, torch.device], list[Operand]]


def interpolate(start: Tensor, end: Tensor, weight: Operand, carry: Carry) -> Tensor:
    device = common_device(start, end, weight)  # admits a CPU scalar anywhere
    operands: list[Any] = carry(start, end, weight, device)
    for position, operand in enumerate(operands):
        if isinstance(operand, Tensor) and operand.device != device:
            raise AssertionError(f"operand {position} is on {operand.device}, not on the device")
    return torch.lerp(*operands)


def carried(operand: Operand, device: torch.device) -> Operand:
    """A CPU scalar's twin on `device`. Anything else stays as it is."""
    if not is_cpu_scalar(operand) or device.type == "cpu":
        return operand
    if needs_gradient(operand):
        return operand.to(device)  # a copy and a wait, but autograd can follow it back
    return torch.full((), operand.item(), dtype=operand.dtype, device=device)
