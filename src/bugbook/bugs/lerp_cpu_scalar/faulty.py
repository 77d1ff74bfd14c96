"""lerp with torch's mistake: any operand may be a CPU scalar, and only the weight is carried."""

import torch
from torch import Tensor

from bugbook.bugs.lerp_cpu_scalar.launcher import carried, interpolate
from bugbook.ops.arguments import Operand


def carry(start: Tensor, end: Tensor, weight: Operand, device: torch.device) -> list[Operand]:
    """The operands as the launcher gets them."""
    return [start, end, carried(weight, device)]


def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`start + weight * (end - start)`, like `torch.lerp`."""
    return interpolate(start, end, weight, carry)
