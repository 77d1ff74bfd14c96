"""Find a norm over one image whose backward pass misreads a permuted gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_BACKWARD = torch.ops.aten.native_batch_norm_backward.default  # instance_norm is a batch_norm
_ELEMENTS = 2**20  # that are computed again, in whole channels
_MATTERS = 0.05  # of the right gradient, or of its terms where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_batch_norm.default)
    def forward(result: object, x: Tensor, *_: object) -> None:
        if x.is_cpu and len(x) == 1:
            watch.keep_forward_line()

    @watch.operator(_BACKWARD)
    def backward(result: Any, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> None:
        if not x.is_cpu or len(x) != 1 or result[0] is None or grad.stride() == x.stride():
            return
        if weight is not None and not weight.is_contiguous():  # that is another fault
            return
        if grad.stride(1) == 1 or x.stride(1) == 1:
            watch.suspect(lambda: _error(result[0], grad, x, weight, *rest), watch.forward_line())


def _error(got: Tensor, grad: Tensor, x: Tensor, *rest: Any) -> str | None:
    *vectors, training, eps, _ = rest
    channels = max(1, _ELEMENTS * x.shape[1] // x.numel())
    got, grad, x = (t[:, :channels] for t in (got, grad, x))
    if x.numel() > 4 * _ELEMENTS:
        return None
    vectors = [v if v is None else v[:channels] for v in vectors]
    grad, x = (t.clone(memory_format=torch.contiguous_format) for t in (grad, x))
    mask = [True, False, False]
    right = _BACKWARD(grad, x, *vectors, training, eps, mask)[0].float()
    weight, _, variance, _, inverse_std = vectors
    gain = (inverse_std if training else (variance + eps).rsqrt()).float()
    gain = gain if weight is None else gain * weight
    terms = (grad.flatten(2) if grad.ndim > 2 else grad[..., None]).float().norm(dim=2) * gain
    error, size = (got - right).norm().item(), right.norm().item()
    if error > _MATTERS * max(size, terms.norm().item()) and size:
        return f"the input's gradient is off by {error / size:.0%}, as its output's is permuted"
    return None
