"""A mean that divides once, and keeps no float32 running total."""

import torch
from torch import Tensor

from bugbook.bugs.mean_split_reduction.pieces import Piece
from bugbook.bugs.mean_split_reduction.reduction import (
    Dims,
    in_kernel,
    in_pieces,
    in_runs,
    reduced_dims,
    result_dtype,
)
from bugbook.kernels import route
from bugbook.kernels.layout import INT32_MAX


def finish(total: Tensor, count: int, piece: Piece) -> Tensor:
    """What a piece writes to the output."""
    return total / count if piece.final else total


def split_mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, limit: int = INT32_MAX
) -> Tensor:
    return in_pieces(x, dim, keepdim, limit, finish)


def mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """The mean over `dim`, or over everything, like `torch.mean`."""
    dtype, dims = result_dtype(x, dtype), reduced_dims(x, dim, keepdim)
    if dtype is x.dtype and route.can_use_kernel(x.device, route.FLOATS, x):
        return in_kernel(x, dims, keepdim)
    if route.is_recording() or _has_its_own_mean(x):
        # The strides that the sum will meet are unknown here, so make its total wide instead.
        wide = torch.promote_types(dtype, torch.float64) if x.is_cpu else dtype
        return x.mean(dims, keepdim, dtype=wide).to(dtype)
    return in_runs(x, dims, keepdim, dtype)


def _has_its_own_mean(x: Tensor) -> bool:
    """A masked or nested tensor does not divide by the product of its sizes."""
    wraps_others = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return wraps_others or x.is_nested or x.layout is not torch.strided
