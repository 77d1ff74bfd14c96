"""The two stages that the fix and the reenactment share: admit the operands, then launch."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from bugbook.kernels import route
from bugbook.kernels.arguments import Operand, common_device, require_tensor
from bugbook.kernels.gradients import needs_gradient, without_derivative

AsArgument = Callable[[Tensor, torch.device], Operand]
_DTYPES = route.FLOATS | route.INTEGERS | {torch.bool}


def step(x: Tensor, values: Tensor, as_argument: AsArgument) -> Tensor:
    device = admit(x, values)
    if needs_gradient(x, values):  # come back in here, with autograd off
        return without_derivative("heaviside", partial(step, as_argument=as_argument), x, values)
    return launch(as_argument(x, device), as_argument(values, device), x.dtype, device)


def admit(x: Tensor, values: Tensor) -> torch.device:
    """Check the user's arguments, and name the device. A CPU scalar may go with any device."""
    require_tensor("x", x)
    require_tensor("values", values)
    if x.is_complex() or values.is_complex():
        raise NotImplementedError("heaviside is not defined for complex tensors")
    if x.dtype != values.dtype:
        raise RuntimeError(f"x and values must share a dtype, not {x.dtype} and {values.dtype}")
    return common_device(x, values)


def launch(x: Operand, values: Operand, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Run on `device`. A tensor goes as a pointer, so it must be there; a number goes by value."""
    for position, operand in enumerate((x, values)):
        if isinstance(operand, Tensor) and operand.device != device:
            raise AssertionError(f"operand {position} is on {operand.device}, not on the device")
    if route.can_use_kernel(device, _DTYPES, x, values):
        return _kernel()(x, values, dtype, device)
    x, values = (
        t if isinstance(t, Tensor) else torch.full((), t, dtype=dtype, device=device)
        for t in (x, values)
    )
    return torch.where(x == 0, values, x > 0)


@cache  # an import statement takes time on every call
def _kernel() -> Callable[..., Tensor]:
    from bugbook.bugs.heaviside_cpu_scalar.kernel import step  # imports Triton

    return step
