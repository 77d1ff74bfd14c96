"""A GroupNorm that is accurate in channels_last on the CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`F.group_norm`, by the contiguous kernel on the CPU. The result keeps torch's layout."""
    if not input.is_cpu or input.dim() not in (4, 5):
        return F.group_norm(input, num_groups, weight, bias, eps)
    # Not `contiguous()`, which leaves one channel or one pixel with the strides of channels_last.
    result = F.group_norm(input.flatten().view_as(input), num_groups, weight, bias, eps)
    if _is_channels_last(input):
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result


def _is_channels_last(x: Tensor) -> bool:
    """As torch decides it: by the order of the strides, so a cropped image counts too."""
    least = 1
    for dim in [1, 3, 2, 0] if x.dim() == 4 else [1, 4, 3, 2, 0]:
        if x.stride(dim) < least:
            return False
        least = x.stride(dim) * x.size(dim)
    return True


class GroupNorm(torch.nn.GroupNorm):
    """`nn.GroupNorm` by way of `group_norm`, with the same arguments and `state_dict`."""

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


torch.fx.wrap("group_norm")  # `symbolic_trace` cannot follow its branches
