"""The ways to a mean. The fix and the reenactment share `in_pieces`."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bugbook.bugs.mean_split_reduction.pieces import Piece, split
from bugbook.kernels.arguments import require_tensor, wrap_distinct_dims
from bugbook.kernels.gradients import needs_gradient

Dims = int | Sequence[int] | None
Finish = Callable[[Tensor, int, Piece], Tensor]


def result_dtype(x: Tensor, dtype: torch.dtype | None) -> torch.dtype:
    require_tensor("x", x)
    if dtype is None:
        dtype = x.dtype
    elif not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {type(dtype).__name__}")
    if not (dtype.is_floating_point or dtype.is_complex):
        raise NotImplementedError(f"mean needs a floating point or complex dtype, not {dtype}")
    return dtype


def reduced_dims(x: Tensor, dim: Dims, keepdim: bool) -> list[int]:
    """Check the arguments. As in torch, no dims means all of them."""
    if not isinstance(keepdim, bool):
        raise TypeError(f"keepdim must be a bool, not {type(keepdim).__name__}")
    if dim is None:
        return list(range(x.ndim))
    wrapped = wrap_distinct_dims(dim if isinstance(dim, Sequence) else [dim], x.ndim)
    return sorted(wrapped) if wrapped and x.ndim else list(range(x.ndim))


def sum_by_runs(x: Tensor, dims: list[int], dtype: torch.dtype) -> Tensor:
    """`x.sum(dims, keepdim=True, dtype=dtype)`, without the CPU's running total.

    A run is a group of dims whose elements are evenly spaced in memory. torch sums one run
    accurately, so each call is given one.
    """
    if not x.is_cpu:
        return x.sum(dims, keepdim=True, dtype=dtype)
    x = x.to(dtype)  # torch would too, and it may change the strides
    sizes, strides = x.shape, x.stride()
    runs: list[list[int]] = []
    next_stride = None
    for dim in sorted((d for d in dims if sizes[d] != 1), key=strides.__getitem__):
        if strides[dim] != next_stride:
            runs.append([])
        runs[-1].append(dim)
        next_stride = strides[dim] * sizes[dim] or None  # an expanded dim stands alone
    if len(runs) < 2:
        return x.sum(runs[0] if runs else dims, keepdim=True)
    # A long run leaves few partial sums. Among long ones, the innermost is fastest to read.
    first = max(runs, key=lambda run: min(math.prod(sizes[d] for d in run), 128))
    return sum_by_runs(x.sum(first, keepdim=True), dims, dtype)


def in_runs(x: Tensor, dims: list[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    total = sum_by_runs(x, dims, torch.promote_types(dtype, torch.float32))
    count = math.prod(x.size(d) for d in dims)
    return ((total if keepdim else total.squeeze(dims)) / count).to(dtype)


def in_pieces(x: Tensor, dim: Dims, keepdim: bool, limit: int, finish: Finish) -> Tensor:
    dtype, dims = result_dtype(x, None), reduced_dims(x, dim, keepdim)
    count = math.prod(x.size(d) for d in dims)
    wide = torch.promote_types(dtype, torch.float32)  # a float16 sum overflows at 65,504
    out = x.new_empty([1 if d in dims else n for d, n in enumerate(x.shape)], dtype=wide)
    for piece in split(Piece(x, out), dims, limit):
        total = sum_by_runs(piece.source, dims, wide)
        if piece.accumulate:
            total = total + piece.target
        piece.target.copy_(finish(total, count, piece))
    return (out if keepdim else out.squeeze(dims)).to(dtype)


def in_kernel(x: Tensor, dims: list[int], keepdim: bool) -> Tensor:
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
