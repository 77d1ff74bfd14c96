"""The operator that the fix and the reenactment share. Only its derivative differs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bugbook.ops.route import launching_on

Gradient = Callable[[Tensor, Tensor], Tensor]


def scale(x: Tensor, exponent: Tensor, gradient: Gradient) -> Tensor:
    if exponent.is_floating_point() or exponent.is_complex():
        raise TypeError(f"the exponent must be an integer tensor, not {exponent.dtype}")
    result: Tensor = _Scale.apply(x, exponent, gradient)
    return result


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, exponent: Tensor, gradient: Gradient) -> Tensor:
        ctx.gradient = gradient
        ctx.save_for_backward(exponent)
        with launching_on(x.device):  # torch.ldexp has right values, but no device guard
            return torch.ldexp(*torch.broadcast_tensors(x, exponent))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient(upstream, *ctx.saved_tensors), None, None
