"""lerp with torch's mistake: any operand may be a CPU scalar, and only the weight is carried."""

from typing import Any

import torch
from torch import Tensor

from bugbook.kernels.arguments import common_device


def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """`torch.lerp`, with the check that its CUDA launcher makes, on any device."""
    device = common_device(input, end, weight)  # admits a CPU scalar anywhere
    operands = carry(input, end, weight)
    for position, operand in enumerate(operands[:2]):
        if operand.device != device:
            raise AssertionError(f"operand {position} is on {operand.device}, not on the device")
    return torch.lerp(*operands)


def carry(start: Tensor, end: Tensor, weight: Tensor | complex) -> tuple[Tensor, Tensor, Any]:
    """The operands as the launcher gets them. It reads a weight on the CPU by itself."""
    return start, end, weight
