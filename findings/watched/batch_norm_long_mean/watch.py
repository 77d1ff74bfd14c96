"""Find a batch_norm on the CPU that has lost the mean of a long channel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_ROWS = 1024  # fewer lose too little
_FAR = 3  # standard deviations from zero, within which a mean loses too little
_MATTERS = 0.1  # standard deviations


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_batch_norm.default)
    def forward(result: Any, x: Tensor, *rest: Any) -> None:
        if x.is_cpu and x.stride(1) == 1 and x.dtype == torch.float32:
            *_, training, _, eps = rest
            if training and x.numel() >= _ROWS * x.shape[1] > 0:
                watch.suspect(lambda: _error(x, result[1], result[2], eps))


def _error(x: Tensor, means: Tensor, inverse_stds: Tensor, eps: float) -> str | None:
    distance, channel = (means * inverse_stds).abs().nan_to_num(0).max(0)
    if distance < _FAR:
        return None
    column = x[:, int(channel)]
    variance, mean = map(float, torch.var_mean(column, correction=0))  # which sums in float64
    error, std = abs(means[channel].item() - mean), (variance + eps) ** 0.5
    if error > _MATTERS * std > 0 and error > 16 * torch.finfo(x.dtype).eps * abs(mean):
        return (
            f"the mean of channel {int(channel)}, {mean:.5g} over {column.numel():,} values, "
            f"is off by {error / std:.2g} standard deviations"
        )
    return None
