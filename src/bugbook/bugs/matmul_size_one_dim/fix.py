"""A matmul that folds its input into one matrix whenever that is free."""

import torch
from torch import Tensor


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.matmul`, whatever the strides of the dims of size 1."""
    plain = all(
        isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested
        for x in (input, other)
    )
    if plain and input.ndim == 1 and other.ndim > 2 and can_fold(other.mT):
        input, other = other.mT, input  # the same product
    if not (plain and input.ndim > 2 and other.ndim in (1, 2) and can_fold(input)):
        return torch.matmul(input, other, out=out)
    result: Tensor = torch.matmul(input.flatten(0, -2), other).unflatten(0, input.shape[:-1])
    if out is None:
        return result
    if out.dtype != result.dtype or result.requires_grad:
        return torch.matmul(input, other, out=out)  # for its error, or to be free of autocast
    return torch.cat([result], out=out)  # which resizes and checks `out`


def can_fold(x: Tensor) -> bool:
    """Whether all dims but the last can be merged into one without a copy."""
    dims = [d for d in range(x.ndim - 1) if x.size(d) != 1]
    return all(x.stride(dims[i]) == x.size(d) * x.stride(d) for i, d in enumerate(dims[1:]))
