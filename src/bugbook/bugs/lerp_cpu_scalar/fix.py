"""A lerp that takes a CPU scalar as its start or its end."""

from typing import Any

import torch
from torch import Tensor


def lerp(
    input: Tensor, end: Tensor, weight: Tensor | complex, *, out: Tensor | None = None
) -> Tensor:
    """`torch.lerp`. It copies a CPU scalar to the GPU, and waits for that copy."""
    return torch.lerp(*carry(input, end, weight), out=out)


def carry(start: Tensor, end: Tensor, weight: Tensor | complex) -> tuple[Tensor, Tensor, Any]:
    """The operands as the launcher gets them. It reads a weight on the CPU by itself."""
    return carried(start, end, weight), carried(end, start, weight), weight


def carried(operand: Tensor, *others: Tensor | complex) -> Tensor:
    """A CPU scalar's twin on the device of the others. Anything else stays as it is."""
    if isinstance(operand, Tensor) and operand.is_cpu and operand.ndim == 0:
        for other in others:
            if isinstance(other, Tensor) and not other.is_cpu:
                return operand.to(other.device)
    return operand
