"""ldexp with torch's mistake: the backward pass takes the power in integers."""

import torch
from torch import Tensor

from bugbook.bugs.ldexp_gradient.scaling import scale


def gradient(upstream: Tensor, exponent: Tensor) -> Tensor:
    """The gradient for x: `upstream` times two to the `exponent`."""
    return upstream * torch.pow(2, exponent)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2**exponent` for an integer `exponent`, like `torch.ldexp`."""
    return scale(x, exponent, gradient)
