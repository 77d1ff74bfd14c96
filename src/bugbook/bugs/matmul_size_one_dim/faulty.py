"""The product with torch's mistake: the stride of a size-1 dim is taken seriously."""

import torch
from torch import Tensor

from bugbook.bugs.matmul_size_one_dim import fix


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for a matrix `weight`."""
    if x.numel() == 0 or can_fold(x):  # all the rows in one matrix
        return fix.matmul(x, weight)
    stack = x.flatten(0, -3)  # a product for each matrix of x
    products = torch.bmm(stack, weight.expand(len(stack), -1, -1))
    return products.view(*x.shape[:-1], -1)


def can_fold(x: Tensor) -> bool:
    """Whether all dims but the last can be merged into one without a copy."""
    dims = list(range(x.ndim - 1))
    return all(x.stride(dims[i]) == x.size(d) * x.stride(d) for i, d in enumerate(dims[1:]))
