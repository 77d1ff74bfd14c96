"""An instance norm whose gradients are right in any layout."""

import torch
import torch.nn.functional as F
from torch import Tensor


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`F.instance_norm`, whose backward pass is always handed a contiguous gradient."""
    result = F.instance_norm(
        input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    )
    # Two views, going forward. Going back, the gradient is flattened, which puts it in order.
    return result.flatten().view_as(result)


class _Cured(torch.nn.modules.instancenorm._InstanceNorm):
    # Not `forward`, since TorchScript cannot call `super()`.
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        return instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )


class InstanceNorm2d(_Cured, torch.nn.InstanceNorm2d):
    """`nn.InstanceNorm2d` by way of `instance_norm`, with the same arguments and `state_dict`."""


class InstanceNorm3d(_Cured, torch.nn.InstanceNorm3d):
    """`nn.InstanceNorm3d` by way of `instance_norm`, with the same arguments and `state_dict`."""
