"""The factorisation that the fix and the reenactment share. Only `info`'s allocation differs."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bugbook.kernels import route
from bugbook.kernels.arguments import require_tensor
from bugbook.kernels.gradients import needs_gradient, without_derivative

LARGEST_FOR_KERNEL = 32
_KERNEL_DTYPES = {torch.float32, torch.float64}
_DTYPES = _KERNEL_DTYPES | {torch.complex64, torch.complex128}


class Factors(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def factor(a: Tensor, allocate_info: Callable[[Tensor], Tensor]) -> Factors:
    require_tensor("a", a)
    if a.ndim < 2:
        raise RuntimeError(f"lu_factor needs 2 or more dims, and a has shape {list(a.shape)}")
    if a.dtype not in _DTYPES and a.numel():
        raise NotImplementedError(f"lu_factor is not implemented for {a.dtype}")
    if needs_gradient(a):  # come back in here, with autograd off
        return Factors(
            *without_derivative("lu_factor", lambda a: (*factor(a.detach(), allocate_info),), a)
        )
    shape = a.shape
    small = shape[-1] <= LARGEST_FOR_KERNEL and shape[-2] <= LARGEST_FOR_KERNEL
    if small and 0 not in shape and route.can_use_kernel(a.device, _KERNEL_DTYPES, a):
        return Factors(*_kernel()(a))
    *batch, rows, columns = shape
    info = allocate_info(a)
    pivots = a.new_empty((*batch, min(rows, columns)), dtype=torch.int32)
    lu = a.new_empty((*batch, columns, rows)).mT  # by columns, as LAPACK stores it
    solve(a, lu, pivots, info)
    return Factors(lu, pivots, info)


@cache  # an import statement takes time on every call
def _kernel() -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
    from bugbook.bugs.btrifact_empty_info.kernel import factor  # imports Triton

    return factor


def solve(a: Tensor, lu: Tensor, pivots: Tensor, info: Tensor) -> None:
    """Fill the three outputs. Like cuBLAS, return at once when there is nothing to factor."""
    if a.numel() == 0:
        return
    eliminate(lu.copy_(a), pivots, info)


def eliminate(lu: Tensor, pivots: Tensor, info: Tensor) -> None:
    """Gaussian elimination in place: a column at a time, every matrix of the batch at once."""
    first_zero = torch.zeros_like(info)
    for k in range(pivots.size(-1)):
        row = k + _largest(lu[..., k:, k])
        pivots[..., k] = row + 1
        _swap_rows(lu, k, row)
        pivot, below = lu[..., k, k, None], lu[..., k + 1 :, k]
        first_zero.masked_fill_((pivot[..., 0] == 0) & (first_zero == 0), k + 1)
        below /= pivot.masked_fill(pivot == 0, 1)
        lu[..., k + 1 :, k + 1 :].addcmul_(below[..., None], lu[..., k, None, k + 1 :], value=-1)
    info.copy_(first_zero)


def _largest(column: Tensor) -> Tensor:
    """LAPACK's choice: the first of the largest |re| + |im|. A NaN wins only from the top."""
    size = column.real.abs() + column.imag.abs() if column.is_complex() else column.abs()
    size[..., 1:].nan_to_num_(nan=-1, posinf=torch.inf)
    return size.argmax(-1)


def _swap_rows(lu: Tensor, k: int, row: Tensor) -> None:
    index = row[..., None, None].expand(*row.shape, 1, lu.size(-1))
    chosen = lu.gather(-2, index)
    lu.scatter_(-2, index, lu[..., k, None, :].clone())
    lu[..., k, None, :] = chosen
