"""An ldexp whose gradient is right for every exponent."""

from torch import Tensor

from bugbook.bugs.ldexp_gradient.scaling import scale


def gradient(upstream: Tensor, exponent: Tensor) -> Tensor:
    """The gradient for x: `upstream` times two to the `exponent`."""
    return ldexp(upstream, exponent)


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2**exponent` for an integer `exponent`, like `torch.ldexp`."""
    return scale(x, exponent, gradient)
