"""A GroupNorm that is accurate in channels_last on the CPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_PIXELS = 256 * 256  # beyond this the kernel's running sums drift, even around a mean of 0


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`F.group_norm`, whose result and gradients stay accurate in channels_last on the CPU.

    It first subtracts each group's mean, which the result does not depend on. Images of
    over 256 × 256 pixels go through the contiguous kernel instead. The result keeps its layout.
    Every other call goes straight to torch, which also raises the errors.
    """
    if not _at_risk(input, num_groups):
        return F.group_norm(input, num_groups, weight, bias, eps)
    if math.prod(input.shape[2:]) > _MOST_PIXELS:
        result = F.group_norm(input.contiguous(), num_groups, weight, bias, eps)
        return result.contiguous(memory_format=_LAYOUTS[input.ndim])
    by_channel = input.detach().mean(tuple(range(2, input.ndim)), keepdim=True)
    groups = by_channel.unflatten(1, (num_groups, -1))
    means = groups.mean(2, keepdim=True).expand_as(groups).flatten(1, 2)
    return F.group_norm(input - means, num_groups, weight, bias, eps)


class GroupNorm(torch.nn.GroupNorm):
    """`nn.GroupNorm` by way of `group_norm`, with the same arguments and `state_dict`."""

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _at_risk(x: Tensor, groups: int) -> bool:
    channels_last = x.ndim in _LAYOUTS and x.stride(1) <= x.stride(-1)
    valid = channels_last and x.is_floating_point() and groups > 0 and x.size(1) % groups == 0
    return valid and x.is_cpu and x.numel() > 0
