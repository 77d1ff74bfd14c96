"""The reduction that the fix and the reenactment share. Only how a piece ends differs."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bugbook.bugs.mean_split_reduction.pieces import Piece, split
from bugbook.ops.arguments import require_tensor, wrap_distinct_dims
from bugbook.ops.gradients import needs_gradient

Dims = int | Sequence[int] | None
Finish = Callable[[Tensor, int, Piece], Tensor]


def reduced_dims(x: Tensor, dim: Dims, keepdim: bool) -> list[int]:
    """Check the arguments. As in torch, no dims means all of them."""
    require_tensor("x", x)
    if not isinstance(keepdim, bool):
        raise TypeError(f"keepdim must be a bool, not {type(keepdim).__name__}")
    if not (x.is_floating_point() or x.is_complex()):
        raise NotImplementedError(f"mean needs a floating point or complex dtype, not {x.dtype}")
    if dim is None:
        return list(range(x.ndim))
    wrapped = wrap_distinct_dims(dim if isinstance(dim, Sequence) else [dim], x.ndim)
    return sorted(wrapped) if wrapped and x.ndim else list(range(x.ndim))


def in_pieces(x: Tensor, dim: Dims, keepdim: bool, limit: int, finish: Finish) -> Tensor:
    dims = reduced_dims(x, dim, keepdim)
    count = math.prod(x.size(d) for d in dims)
    wide = torch.promote_types(x.dtype, torch.float32)  # a float16 sum overflows at 65,504
    out = x.new_empty([1 if d in dims else n for d, n in enumerate(x.shape)], dtype=wide)
    for piece in split(Piece(x, out), dims, limit):
        total = piece.source.sum(dims, keepdim=True, dtype=wide)
        if piece.accumulate:
            total = total + piece.target
        piece.target.copy_(finish(total, count, piece))
    return (out if keepdim else out.squeeze(dims)).to(x.dtype)


def in_kernel(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = reduced_dims(x, dim, keepdim)
    if not needs_gradient(x):
        return _kernel()(x, tuple(dims), keepdim)
    out: Tensor = _KernelMean.apply(x, dims)
    return out if keepdim else out.squeeze(dims)


@cache  # an import statement takes time on every call
def _kernel() -> Callable[..., Tensor]:
    from bugbook.bugs.mean_split_reduction.kernel import mean  # imports Triton

    return mean


class _KernelMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dims: list[int]) -> Tensor:
        ctx.shape, ctx.count = x.shape, math.prod(x.size(d) for d in dims)
        return _kernel()(x, tuple(dims), keepdim=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return (grad / ctx.count).expand(ctx.shape), None
