"""The permutation that the fix and the reenactment share. Only its inversion differs."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bugbook.bugs.permute_negative_dims.heap import Int64Pointer, c_vector
from bugbook.kernels import route
from bugbook.kernels.arguments import require_tensor, wrap_distinct_dims
from bugbook.kernels.gradients import needs_gradient

Invert = Callable[[Sequence[int], Int64Pointer], None]
_KERNEL_DTYPES = route.FLOATS | route.INTEGERS | {torch.bool, torch.complex64}


def permuted(x: Tensor, dims: Sequence[int], copy: bool, invert: Invert) -> Tensor:
    require_tensor("x", x)
    if not isinstance(dims, Sequence):
        raise TypeError(f"dims must be a sequence of ints, not {type(dims).__name__}")
    if len(dims) != x.ndim:
        raise RuntimeError(f"{len(dims)} dims were given for a tensor that has {x.ndim}")
    if not copy:
        return view(x, dims)
    # An autograd Function takes longer than a launch, and a graph cannot hold its C vector.
    if not needs_gradient(x) or route.is_recording():
        return _copy(x, dims)
    result: Tensor = _PermutedCopy.apply(x, tuple(dims), invert)
    return result


def view(x: Tensor, dims: Sequence[int]) -> Tensor:
    """Swap dims into place. No data moves, and autograd knows how to undo each swap."""
    order, result = list(range(x.ndim)), x
    for place, dim in enumerate(wrap_distinct_dims(dims, x.ndim)):
        if (now := order.index(dim)) != place:
            result = result.transpose(place, now)
            order[place], order[now] = dim, order[place]
    return x.transpose(0, 0) if result is x else result  # a view even then, never x itself


def _copy(x: Tensor, dims: Sequence[int]) -> Tensor:
    if route.can_use_kernel(x.device, _KERNEL_DTYPES, x):
        return _kernel()(x, tuple(wrap_distinct_dims(dims, x.ndim)))
    return view(x, dims).clone(memory_format=torch.contiguous_format)


@cache  # an import statement takes time on every call
def _kernel() -> Callable[..., Tensor]:
    from bugbook.bugs.permute_negative_dims.kernel import permuted_copy  # imports Triton

    return permuted_copy


class _PermutedCopy(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, dims: Sequence[int], invert: Invert) -> Tensor:
        return _copy(x, dims)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.dims, ctx.invert = inputs  # the dims as the user wrote them

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        with c_vector(len(ctx.dims)) as inverse:
            ctx.invert(ctx.dims, inverse)
            undo = inverse[: len(ctx.dims)]
        return permuted(grad, undo, True, ctx.invert), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return permuted(tangent, ctx.dims, True, ctx.invert)
