"""Find a norm whose backward pass reads its gradient in the wrong layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_BACKWARD = torch.ops.aten.native_batch_norm_backward.default  # instance_norm is a batch_norm
_ELEMENTS = 2**20  # that are computed again, in whole channels
_MATTERS = 0.05  # of the right gradient, or of its terms where they cancel
_NAMES = ("input", "weight", "bias")


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_batch_norm.default)
    def forward(result: object, x: Tensor, *_: object) -> None:
        if _can_mislead(x):
            watch.keep_forward_line()

    @watch.operator(_BACKWARD)
    def backward(result: Any, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> None:
        if not _can_mislead(x) or grad.is_contiguous() == x.is_contiguous():
            return
        if weight is not None and not weight.is_contiguous():  # that is another fault
            return
        if grad.stride(1) == 1 or x.stride(1) == 1:
            watch.suspect(lambda: _error(result, grad, x, weight, *rest), watch.forward_line())


def _can_mislead(x: Tensor) -> bool:
    return x.is_cpu and x.ndim >= 4 and 1 in x.shape


def _error(result: Any, grad: Tensor, x: Tensor, *rest: Any) -> str | None:
    *vectors, training, eps, wanted = rest
    channels = max(1, _ELEMENTS * x.shape[1] // x.numel())
    grad, x = grad[:, :channels], x[:, :channels]
    if x.numel() > 4 * _ELEMENTS:
        return None
    vectors = [v if v is None else v[:channels] for v in vectors]
    grad, x = (t.clone(memory_format=torch.contiguous_format) for t in (grad, x))
    which = wanted.index(True)
    right = _BACKWARD(grad, x, *vectors, training, eps, wanted)[which].float()
    terms = grad.flatten(2).float().norm(dim=2)
    if which == 0:
        weight, _, variance, _, inverse_std = vectors
        terms = terms * (inverse_std if training else (variance + eps).rsqrt())
        terms = terms if weight is None else terms * weight
    got = result[0][:, :channels] if which == 0 else result[which][:channels]
    error, size = (got - right).norm().item(), right.norm().item()
    if error > _MATTERS * max(size, terms.norm().item()) and size:
        return (
            f"the gradient of the norm's {_NAMES[which]} is off by {error / size:.0%}, "
            "since its output's gradient was read in the wrong layout"
        )
    return None
