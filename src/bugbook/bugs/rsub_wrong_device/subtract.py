"""The subtraction that the fix and the reenactment share. Only their device guards differ."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from bugbook.kernels import route
from bugbook.kernels.arguments import Operand, common_device, is_cpu_scalar, require_tensor
from bugbook.kernels.gradients import needs_gradient

DeviceGuard = Callable[[Operand, Tensor], torch.device]
_KERNEL_DTYPES = route.FLOATS | route.INTEGERS
_LIMITS = {d: (torch.iinfo(d).min, torch.iinfo(d).max) for d in route.INTEGERS}
_LARGEST = {d: torch.finfo(d).max for d in route.FLOATS}


def subtract(left: Operand, right: Tensor, alpha: complex, guard: DeviceGuard) -> Tensor:
    """`left - alpha * right`, allocated and computed on the device that `guard` names."""
    require_tensor("x", right)
    home, device = common_device(left, right), guard(left, right)
    if device != home:
        left, right = _stranded(left, device), _stranded(right, device)
    serves = route.can_use_kernel(device, _KERNEL_DTYPES, left, right)
    if not (serves and (dtype := _real_dtype(left, right, alpha))):
        return torch.sub(left, right, alpha=alpha)
    if needs_gradient(left, right):
        result: Tensor = _KernelSubtract.apply(left, right, alpha, dtype, device)
        return result
    return _kernel()(left, right, alpha, dtype, device)


def _stranded(operand: Any, device: torch.device) -> Any:
    """Stand in for reading another device's memory, which a reenactment must never really do."""
    if not isinstance(operand, Tensor) or is_cpu_scalar(operand):
        return operand
    return torch.empty_like(operand, device=device) if operand.is_meta else operand.to(device)


def _real_dtype(left: Operand, right: Tensor, alpha: complex) -> torch.dtype | None:
    """The result's dtype, if the numbers are ordinary. torch.sub has the rules for the rest."""
    dtype = right.dtype
    is_number = _fits(left, torch.float64)
    if not (is_number or isinstance(left, Tensor)):
        return None
    if not (is_number and dtype in route.FLOATS):  # a real number never promotes a float
        dtype = torch.result_type(right, left)
    return dtype if _fits(alpha, dtype) else None


def _fits(number: object, dtype: torch.dtype) -> bool:
    if type(number) is float:
        return dtype in _LARGEST and abs(number) <= _LARGEST[dtype]
    low, high = _LIMITS[dtype if dtype in _LIMITS else torch.int64]
    return type(number) is int and low <= number <= high


@cache  # an import statement takes time on every call
def _kernel() -> Callable[..., Tensor]:
    from bugbook.bugs.rsub_wrong_device.kernel import subtract  # imports Triton

    return subtract


class _KernelSubtract(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Operand, right: Tensor, alpha: float, *where: Any) -> Tensor:
        ctx.alpha = alpha
        return _kernel()(left, right, alpha, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd sums each of these over the dims that its operand was broadcast along.
        left, right, *_ = ctx.needs_input_grad
        return grad if left else None, grad * -ctx.alpha if right else None, None, None, None
