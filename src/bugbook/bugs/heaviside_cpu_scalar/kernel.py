"""The step function in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.kernels import elementwise
from bugbook.kernels.addressing import program_number
from bugbook.kernels.arguments import Operand
from bugbook.kernels.elementwise import read
from bugbook.kernels.route import launching_on


@triton.jit(do_not_specialize=["x_bits", "values_bits"])
def step_kernel(
    out, count, sizes,
    x, x_bits: tl.int64, x_strides,
    values, values_bits: tl.int64, values_strides,
    BLOCK: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    dtype = out.dtype.element_ty
    index = program_number(WIDE) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    a = read(x, x_bits, x_strides, index, inside, sizes, dtype)
    at_zero = read(values, values_bits, values_strides, index, inside, sizes, dtype)
    tl.store(out + index, tl.where(a == 0, at_zero, (a > 0).to(a.dtype)), inside)


_launch = elementwise.launcher(step_kernel)


def step(x: Operand, values: Operand, dtype: torch.dtype, device: torch.device) -> Tensor:
    out = elementwise.empty_result(x, values, dtype, device)
    with launching_on(device):
        _launch(out, x, values)
    return out
