"""Find a group_norm on the CPU whose channels_last kernel has lost the variance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_AT_ONCE = 2**18  # elements that are widened to float64
_MATTERS = 0.01  # in standard deviations of the group


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_group_norm.default)
    def group_norm(result: tuple[Tensor, Tensor, Tensor], x: Tensor, *args: Any) -> None:
        if x.is_cpu and x.ndim in (4, 5) and x.stride(1) == 1 and x.numel():
            # The kernel's own statistics, one for each group, rule out most calls cheaply.
            offsets = (result[1] * result[2]).abs().nan_to_num(torch.inf)
            if offsets.max() >= 3 or x[0, 0].numel() >= 2**20:
                watch.suspect(lambda: _error(result[0], x, offsets, *args[:2], *args[-2:]))


def _error(output: Tensor, x: Tensor, offsets: Tensor, *args: Any) -> str | None:
    """Normalise again the group whose mean is largest beside its standard deviation."""
    weight, bias, groups, eps = args
    n, group = divmod(int(offsets.argmax()), groups)
    width = x.size(1) // groups
    channels = slice(group * width, (group + 1) * width)
    pixels, got = (t[n, channels].flatten(1).T for t in (x, output))
    parts = pixels.split(max(1, _AT_ONCE // width))
    mean = sum(part.double().sum().item() for part in parts) / pixels.numel()
    variance = sum((part.double() - mean).square().sum().item() for part in parts) / pixels.numel()
    scale = 1 if weight is None else weight[channels].double()
    gain = scale * torch.tensor(variance + eps, dtype=torch.float64).rsqrt()
    exact = (parts[0].double() - mean) * gain + (0 if bias is None else bias[channels].double())
    error = (got[: len(exact)] - exact).abs().nan_to_num(torch.inf, torch.inf)
    # The contiguous kernel also rounds the mean, and the output.
    rounding = 2**-21 * abs(mean * gain) + 2 * torch.finfo(x.dtype).eps * exact.abs()
    if not (error > _MATTERS * abs(scale) + rounding).any():
        return None
    return (
        f"the output is off by up to {error.max():.2g} in a group with a mean of {mean:.4g} and a "
        f"standard deviation of {variance**0.5:.2g}"
    )
