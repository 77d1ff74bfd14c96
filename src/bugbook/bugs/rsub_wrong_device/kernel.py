"""`left - alpha * right` in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.kernels import elementwise
from bugbook.kernels.addressing import program_number
from bugbook.kernels.arguments import Operand, is_cpu_scalar
from bugbook.kernels.elementwise import from_bits, read
from bugbook.kernels.route import launching_on


@triton.jit(do_not_specialize=["left_bits", "right_bits", "alpha_bits"])
def subtract_kernel(
    out, count, sizes,
    left, left_bits: tl.int64, left_strides,
    right, right_bits: tl.int64, right_strides,
    alpha_bits: tl.int64, BLOCK: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    dtype = out.dtype.element_ty
    index = program_number(WIDE) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    a = read(left, left_bits, left_strides, index, inside, sizes, dtype)
    b = read(right, right_bits, right_strides, index, inside, sizes, dtype)
    tl.store(out + index, a - from_bits(alpha_bits, dtype) * b, inside)


_launch = elementwise.launcher(subtract_kernel, extras=1)


def subtract(
    left: Operand, right: Tensor, alpha: complex, dtype: torch.dtype, device: torch.device
) -> Tensor:
    out = elementwise.empty_result(left, right, dtype, device)
    a = left.item() if is_cpu_scalar(left) else left
    b = right.item() if is_cpu_scalar(right) else right
    with launching_on(device):  # without this line, the kernel has the bug of 2018
        _launch(out, a, b, elementwise.as_bits(alpha, dtype))
    return out
