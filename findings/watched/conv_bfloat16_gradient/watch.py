"""Find a convolution on the CPU whose weight has lost part of its gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_BACKWARD = torch.ops.aten.convolution_backward.default
_HALF = (torch.bfloat16, torch.float16)
_TERMS = 64  # a smaller batch loses too little
_CHANNELS = 4  # in and out, whose gradient is computed again
_ELEMENTS = 2**22  # that are unfolded at once
_MATTERS = 0.05  # of the exact sum, or of its terms' norm where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.convolution.default)
    def forward(result: object, x: Tensor, *_: object) -> None:
        if _may_stall(x):
            watch.keep_forward_line()

    @watch.operator(_BACKWARD)
    def backward(result: Any, grad: Tensor, x: Tensor, *rest: Any) -> None:
        if _may_stall(x) and rest[-1][1] and x.numel() and grad.numel():
            watch.suspect(lambda: _error(result[1], grad, x, *rest), watch.forward_line())


def _may_stall(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in _HALF and len(x) >= _TERMS


def _error(result: Tensor, grad: Tensor, x: Tensor, *rest: Any) -> str | None:
    _, _, stride, padding, dilation, transposed, output_padding, groups, _ = rest
    got = result[: min(_CHANNELS, len(result) // groups), :_CHANNELS]  # in the first group
    outputs, inputs = got.shape[1::-1] if transposed else got.shape[:2]
    at_once = _ELEMENTS // (
        _CHANNELS * got[0, 0].numel() * max(x[0, 0].numel(), grad[0, 0].numel())
    )
    if not at_once:
        return None
    exact, squares = torch.zeros_like(got, dtype=torch.float64), got.new_zeros(()).double()
    options = (None, stride, padding, dilation, transposed, output_padding, 1, [False, True, False])
    for parts in zip(grad[:, :outputs].split(at_once), x[:, :inputs].split(at_once), strict=True):
        a, b = (part.double().contiguous() for part in parts)
        exact += _BACKWARD(a, b, exact, *options)[1]  # only the weight's shape is used
        squares += _BACKWARD(a * a, b * b, exact, *options)[1].sum()
    error, size = (got - exact).norm().item(), exact.norm().item()
    fits = exact.to(got.dtype).isfinite().all()
    rounding = torch.finfo(got.dtype).tiny  # a product may round to zero in any kernel
    if fits and size and error > max(_MATTERS * max(size, squares.sqrt().item()), rounding):
        return (
            f"the weight's gradient, a sum over a batch of {len(x):,} in {got.dtype}, "
            f"is off by {error / size:.0%}"
        )
    return None
