"""A permutation whose backward pass takes negative dims."""

from collections.abc import Sequence

from torch import Tensor

from bugbook.bugs.permute_negative_dims.heap import Int64Pointer
from bugbook.bugs.permute_negative_dims.permutation import permuted
from bugbook.kernels.arguments import wrap_dim


def invert(dims: Sequence[int], inverse: Int64Pointer) -> None:
    """Fill `inverse` with the permutation that undoes `dims`."""
    for place, dim in enumerate(dims):
        inverse[wrap_dim(dim, len(dims))] = place


def permute(x: Tensor, dims: Sequence[int], *, copy: bool = False) -> Tensor:
    """A view like `torch.permute`'s, or with `copy` a new contiguous tensor."""
    return permuted(x, dims, copy, invert)
