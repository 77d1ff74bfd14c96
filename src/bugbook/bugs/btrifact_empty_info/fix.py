"""Batched LU whose `info` is defined for every input."""

import torch
from torch import Tensor

from bugbook.bugs.btrifact_empty_info.factor import Factors, factor


def allocate_info(a: Tensor) -> Tensor:
    """One status per matrix: 0, or the 1-based position of the first zero pivot."""
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)


def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Factors:
    """`(LU, pivots, info)` with partial pivoting, like `torch.linalg.lu_factor_ex`."""
    if not pivot:
        raise NotImplementedError("lu_factor always pivots")
    factors = factor(a, allocate_info)
    if check_errors and factors.info.any():
        raise RuntimeError("lu_factor met a pivot that is zero, so a matrix is singular")
    return factors
