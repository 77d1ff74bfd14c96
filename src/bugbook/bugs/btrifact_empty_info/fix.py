"""Batched LU whose `info` is defined for every input."""

import torch
from torch import Tensor

from bugbook.bugs.btrifact_empty_info.factor import Factors, factor


def allocate_info(a: Tensor) -> Tensor:
    """One status per matrix: 0, or the 1-based position of the first zero pivot."""
    return torch.zeros(a.shape[:-2], dtype=torch.int32, device=a.device)


def lu_factor(a: Tensor) -> Factors:
    """`(LU, pivots, info)` with partial pivoting, like `torch.linalg.lu_factor_ex`."""
    return factor(a, allocate_info)
