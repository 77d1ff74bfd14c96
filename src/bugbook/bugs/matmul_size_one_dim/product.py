"""The product that the fix and the reenactment share. Only the test for folding differs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def product(x: Tensor, weight: Tensor, can_fold: Callable[[Tensor], bool]) -> Tensor:
    if x.ndim == 0 or weight.ndim != 2:
        raise RuntimeError(f"expected a tensor and a matrix, not {x.ndim} and {weight.ndim} dims")
    if x.numel() == 0 or can_fold(x):  # all the rows in one matrix
        result = torch.mm(x.view(math.prod(x.shape[:-1]), x.size(-1)), weight)
    else:  # a product for each matrix of x
        stack = x.flatten(0, -3)
        result = torch.bmm(stack, weight.expand(len(stack), -1, -1))
    return result.view(*x.shape[:-1], weight.size(1))
