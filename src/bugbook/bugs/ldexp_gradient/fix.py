"""An ldexp whose gradient is right for every exponent."""

import torch
from torch import Tensor

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_WIDE = (torch.float64, torch.complex128)
# Older releases promote the input with the power, which is a float32.
_KEEPS_DTYPE = (
    torch.ones(1, dtype=torch.half, device="cpu").ldexp(torch.tensor([0], device="cpu")).dtype
    == torch.half
)


def ldexp(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.ldexp`. For an integer `other` it works in float64, and so needs more memory."""
    inexact = input.is_floating_point() or input.is_complex()
    if out is not None or not (inexact and isinstance(other, Tensor) and other.dtype in _INTEGERS):
        return torch.ldexp(input, other, out=out)  # no gradient passes through an integer power
    dtype = input.dtype
    if not _KEEPS_DTYPE:
        x, exponent = (tensor.new_empty((0,) * tensor.ndim) for tensor in (input, other))
        dtype = (x * exponent.float()).dtype
    wide = input.to(torch.promote_types(input.dtype, torch.float64))
    return scaled(wide, other.double(), steps=3 if input.dtype in _WIDE else 1).to(dtype)


def scaled(x: Tensor, exponent: Tensor, steps: int) -> Tensor:
    """`x * 2**exponent` in float64, by powers that are neither 0 nor infinite."""
    part = exponent.clamp(-1000, 1000)
    if steps > 1:  # the rest goes first, so that only the last step rounds
        x = scaled(x, exponent - part, steps - 1)
    return x * part.exp2_()
