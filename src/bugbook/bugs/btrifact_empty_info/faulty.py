"""Batched LU with 2018's mistake: `info` is left for the solver to fill."""

import torch
from torch import Tensor

from bugbook.bugs.btrifact_empty_info.factor import Factors, factor


def allocate_info(a: Tensor) -> Tensor:
    """One status per matrix: 0, or the 1-based position of the first zero pivot."""
    return a.new_empty(a.shape[:-2], dtype=torch.int32)


def lu_factor(a: Tensor) -> Factors:
    """`(LU, pivots, info)` with partial pivoting, like `torch.linalg.lu_factor_ex`."""
    return factor(a, allocate_info)
