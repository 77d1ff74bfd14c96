"""Find a layer_norm on the CPU whose parameters have lost part of their gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_HALF = (torch.bfloat16, torch.float16)
_TERMS = 64  # fewer lose too little
_ELEMENTS = 2**20  # that are summed again, in whole columns
_MATTERS = 0.05  # of the exact sum, or of its terms' norm where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_layer_norm.default)
    def forward(result: Any, x: Tensor, *_: object) -> None:
        if _may_stall(x, result[1]):
            watch.keep_forward_line()

    @watch.operator(torch.ops.aten.native_layer_norm_backward.default)
    def backward(result: Any, grad: Tensor, x: Tensor, shape: Any, *rest: Any) -> None:
        if _may_stall(x, rest[0]) and (result[1] is not None or result[2] is not None):
            watch.suspect(lambda: _error(result, grad, x, len(shape), *rest), watch.forward_line())


def _may_stall(x: Tensor, means: Tensor) -> bool:
    return x.is_cpu and x.dtype in _HALF and _TERMS <= means.numel() <= _ELEMENTS and x.numel() > 0


def _error(result: Any, grad: Tensor, x: Tensor, dims: int, *rest: Any) -> str | None:
    means, inverse_stds = (t.reshape(-1, 1) for t in rest[:2])
    rows = len(means)
    columns: Any = (..., *[0] * (dims - 1), slice(_ELEMENTS // rows))
    grad, x = (t[columns].double().reshape(rows, -1) for t in (grad, x))
    sums = {"bias": (result[2], grad), "weight": (result[1], grad * (x - means) * inverse_stds)}
    for name, (whole, terms) in sums.items():
        if whole is None:
            continue
        got, exact = whole[columns], terms.sum(0)
        error, size = (got - exact).norm().item(), exact.norm().item()
        fits = exact.to(got.dtype).isfinite().all()
        rounding = torch.finfo(got.dtype).tiny  # a product may round to zero in any kernel
        if fits and size and error > max(_MATTERS * max(size, terms.norm().item()), rounding):
            return f"the {name}'s gradient, a sum over {rows:,} rows, is off by {error / size:.0%}"
    return None
