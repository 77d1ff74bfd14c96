"""The subtraction that the fix and the reenactment share. Only their device guards differ."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bugbook.ops import route
from bugbook.ops.arguments import Operand, common_device, is_cpu_scalar, require_tensor
from bugbook.ops.gradients import needs_gradient

DeviceGuard = Callable[[Operand, Tensor], torch.device]
_KERNEL_DTYPES = route.FLOATS | route.INTEGERS


def subtract(left: Operand, right: Tensor, alpha: complex, guard: DeviceGuard) -> Tensor:
    """`left - alpha * right`, allocated and computed on the device that `guard` names."""
    require_tensor("x", right)
    home, device = common_device(left, right), guard(left, right)
    if device != home:
        left, right = _stranded(left, device), _stranded(right, device)
    if not (route.kernel_serves(device, _KERNEL_DTYPES, left, right) and _real(left, right, alpha)):
        return torch.sub(left, right, alpha=alpha)
    if needs_gradient(left, right):
        result: Tensor = _KernelSubtract.apply(left, right, alpha, device)
        return result
    return _launch(left, right, alpha, device)


def _stranded(operand: Any, device: torch.device) -> Any:
    """Stand in for reading another device's memory, which a reenactment must never really do."""
    if not isinstance(operand, Tensor) or is_cpu_scalar(operand):
        return operand
    return torch.empty_like(operand, device=device) if operand.is_meta else operand.to(device)


def _real(left: Operand, right: Tensor, alpha: complex) -> bool:
    """Whether the numbers are ordinary ones. torch.sub has the rules and errors for the rest."""
    if not (isinstance(left, Tensor) or _fits(left, torch.float64)):
        return False
    return _fits(alpha, torch.result_type(right, left))


def _fits(number: object, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point and type(number) is float:
        return abs(number) <= torch.finfo(dtype).max
    limits = torch.iinfo(torch.int64 if dtype.is_floating_point else dtype)
    return type(number) is int and limits.min <= number <= limits.max


def _launch(left: Operand, right: Tensor, alpha: complex, device: torch.device) -> Tensor:
    from bugbook.bugs.rsub_wrong_device import kernel  # imports Triton

    return kernel.subtract(left, right, alpha, device)


class _KernelSubtract(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Operand, right: Tensor, alpha: float, device: Any) -> Tensor:
        ctx.alpha = alpha
        return _launch(left, right, alpha, device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Autograd sums each of these over the dims that its operand was broadcast along.
        left, right, *_ = ctx.needs_input_grad
        return grad if left else None, grad * -ctx.alpha if right else None, None, None
