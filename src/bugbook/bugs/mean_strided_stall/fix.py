"""A mean that keeps no float32 running total on the CPU."""

import torch
from torch import Tensor

Dims = int | tuple[int, ...] | list[int] | None


def mean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.mean`, taken one dim at a time on the CPU."""
    result = dtype or (input if out is None else out).dtype
    if input.is_cpu and result in (torch.float32, torch.float16, torch.bfloat16, torch.complex64):
        input = _dim_by_dim(input, dim, torch.promote_types(result, torch.float32)).to(result)
        dim = tuple(range(input.ndim)) if dim is None else dim  # a masked tensor refuses None
    # Last, so that torch checks the arguments, drops the reduced dims and fills `out`.
    if out is None:
        return input.mean(dim, keepdim, dtype=dtype)
    return torch.mean(input, dim, keepdim, dtype=dtype, out=out)


def _dim_by_dim(x: Tensor, dim: Dims, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter):
        # A compiler writes its own loops, and a masked tensor's mean is no mean of means.
        wide = x.to(torch.promote_types(dtype, torch.float64))
        return wide.mean().view([1] * x.ndim) if dim is None else wide.mean(dim, keepdim=True)
    if not x.ndim or (dim is None and x.is_contiguous()):  # torch sums these accurately
        return x.mean(dim, keepdim=True, dtype=dtype)
    dims = dim if dim is None or isinstance(dim, tuple | list) else [dim]
    # The longest dim goes first, since it leaves the fewest partial means.
    for d in sorted(dims or range(x.ndim), key=x.size, reverse=True):
        x = x.mean(d, keepdim=True, dtype=dtype)
    return x
