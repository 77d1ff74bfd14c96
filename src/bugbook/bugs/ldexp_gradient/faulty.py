"""ldexp with torch's mistake: the backward pass takes the power in integers."""

from typing import Any

import torch
from torch import Tensor

from bugbook.bugs.ldexp_gradient import fix


def gradient(grad_output: Tensor, exponent: Tensor) -> Tensor:
    """The gradient for x: `grad_output` times two to the `exponent`."""
    return grad_output * torch.pow(2, exponent)


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """The fix's values, with a derivative that is written by hand."""
    result: Tensor = _Ldexp.apply(input, other)
    return result


class _Ldexp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, exponent: Tensor) -> Tensor:
        ctx.save_for_backward(exponent)
        return fix.ldexp(x, exponent)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return gradient(upstream, *ctx.saved_tensors), None
