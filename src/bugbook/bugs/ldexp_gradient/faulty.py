"""ldexp with torch's mistake: the backward pass takes the power in integers."""

import torch
from torch import Tensor

from bugbook.bugs.ldexp_gradient.scaling import scale


def gradient(grad_output: Tensor, exponent: Tensor) -> Tensor:
    """The gradient for x: `grad_output` times two to the `exponent`."""
    return grad_output * torch.pow(2, exponent)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2**exponent` for an integer `exponent`, like `torch.ldexp`."""
    return scale(x, exponent, gradient)
