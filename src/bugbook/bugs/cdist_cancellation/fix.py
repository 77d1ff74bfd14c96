"""A cdist that keeps the fast formula, and lets it cancel in float64."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_DEFAULT = "use_mm_for_euclid_dist_if_necessary"
_NARROW = (torch.float32, torch.float16, torch.bfloat16)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _DEFAULT) -> Tensor:
    """`torch.cdist`, with distances about as accurate as the points' own coordinates.

    Where torch would use a matrix product, this does so in float64, for the gradients too, and
    a block of rows at a time. Every other call goes to torch, float64 input included.
    It does not support `torch.func` or forward-mode autograd.
    """
    if torch.is_autocast_enabled(x1.device.type):  # which runs cdist in float32
        x1, x2 = (x.float() if x.dtype in _NARROW else x for x in (x1, x2))
    if p != 2 or x1.dtype not in _NARROW or not _takes_a_product(x1, x2, compute_mode):
        return torch.cdist(x1, x2, p, compute_mode)
    distances: Tensor = _Distances.apply(x1.double(), x2.double())
    return distances.to(x1.dtype)


def _takes_a_product(x1: Tensor, x2: Tensor, mode: str) -> bool:
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1) or x1.dtype != x2.dtype:
        return False  # so that torch raises its own error
    many = mode == _DEFAULT and max(x1.size(-2), x2.size(-2)) > 25
    return (many or mode == "use_mm_for_euclid_dist") and min(x1.numel(), x2.numel()) > 0


def _blocks(result: Tensor) -> Iterator[slice]:
    """Runs of rows whose float64 values fit in a CPU's cache, or keep a GPU busy."""
    rows = result.size(-2)
    step = max(32, (2**16 if result.is_cpu else 2**22) * rows // result.numel())
    return (slice(start, start + step) for start in range(0, rows, step))


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        xx, yy = (points.square().sum(-1, keepdim=True) for points in (x, y))
        left = torch.cat([-2 * x, xx, torch.ones_like(xx)], -1)
        right = torch.cat([y, torch.ones_like(yy), yy], -1).mT
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        result = x.new_empty(*batch, x.size(-2), y.size(-2), dtype=torch.float32)
        for rows in _blocks(result):
            result[..., rows, :].copy_(left[..., rows, :] @ right).clamp_min_(0).sqrt_()
        ctx.save_for_backward(x, y, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        # Each pair adds grad / distance * (x - y), and nothing where the distance is 0.
        x, y, result = ctx.saved_tensors
        x_one, y_one = (torch.nn.functional.pad(points, (0, 1), value=1) for points in (x, y))
        parts, for_y = [], x.new_zeros(())
        for rows in _blocks(result):
            nonzero = torch.threshold(result[..., rows, :], 0, torch.inf)
            weights = (grad[..., rows, :] / nonzero).double()
            parts.append(weights @ y_one)  # the column of ones sums the weights
            for_y = for_y + x_one[..., rows, :].mT @ weights
        for_x, for_y = torch.cat(parts, -2), for_y.mT
        return for_x[..., -1:] * x - for_x[..., :-1], for_y[..., -1:] * y - for_y[..., :-1]
