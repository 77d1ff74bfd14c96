"""A lerp that takes a CPU scalar in any position."""

import torch
from torch import Tensor

from bugbook.bugs.lerp_cpu_scalar.launcher import carried, interpolate
from bugbook.ops.arguments import Operand


def carry(start: Tensor, end: Tensor, weight: Operand, device: torch.device) -> list[Operand]:
    """The operands as the launcher gets them."""
    return [carried(operand, device) for operand in (start, end, weight)]


def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`start + weight * (end - start)`, like `torch.lerp`."""
    return interpolate(start, end, weight, carry)
