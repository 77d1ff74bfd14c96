"""The product with torch's mistake: the stride of a size-1 dim is taken seriously."""

from itertools import pairwise

from torch import Tensor

from bugbook.bugs.matmul_size_one_dim.product import product


def can_fold(x: Tensor) -> bool:
    """Whether all dims but the last can be merged into one without a copy."""
    dims = [(x.size(d), x.stride(d)) for d in range(x.ndim - 1)]
    return all(outer == size * stride for (_, outer), (size, stride) in pairwise(dims))


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` for a matrix `weight`."""
    return product(x, weight, can_fold)
