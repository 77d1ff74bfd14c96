"""The two stages that the fix and the reenactment share: admit the operands, then launch."""

from collections.abc import Callable

import torch
from torch import Tensor

from bugbook.ops import route
from bugbook.ops.arguments import Operand, common_device, require_tensor
from bugbook.ops.gradients import without_derivative

AsArgument = Callable[[Tensor, torch.device], Operand]
_DTYPES = route.FLOATS | route.INTEGERS | {torch.bool}


def step(x: Tensor, values: Tensor, as_argument: AsArgument) -> Tensor:
    device = admit(x, values)

    def run(x: Tensor, values: Tensor) -> Tensor:
        return launch(as_argument(x, device), as_argument(values, device), x.dtype, device)

    return without_derivative("heaviside", run, x, values)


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
    if route.kernel_serves(device, _DTYPES, x, values):
        from bugbook.bugs.heaviside_cpu_scalar import kernel  # imports Triton

        return kernel.step(x, values, dtype, device)
    x, values = (
        t if isinstance(t, Tensor) else torch.full((), t, dtype=dtype, device=device)
        for t in (x, values)
    )
    return torch.where(x == 0, values, x > 0)
