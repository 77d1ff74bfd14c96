"""Find a batch_norm whose backward pass reads past a strided weight's elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_BACKWARD = torch.ops.aten.native_batch_norm_backward.default
_ELEMENTS = 2**20  # that are computed again, in whole channels
_MATTERS = 0.05  # of the right gradient, or of its terms where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.native_batch_norm.default)
    def forward(result: object, x: Tensor, weight: Tensor | None, *_: object) -> None:
        if _is_strided(weight):
            watch.keep_forward_line()

    @watch.operator(_BACKWARD)
    def backward(result: Any, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> None:
        if _is_strided(weight) and result[0] is not None and x.numel():
            watch.suspect(lambda: _error(result[0], grad, x, weight, *rest), watch.forward_line())


def _is_strided(weight: Tensor | None) -> bool:
    return weight is not None and weight.is_cpu and not weight.is_contiguous()


def _error(got: Tensor, grad: Tensor, x: Tensor, *rest: Any) -> str | None:
    *vectors, training, eps, _ = rest
    stride = vectors[0].stride(0)
    channels = max(2, _ELEMENTS * x.shape[1] // x.numel())  # the first is always right
    got, grad, x = (t[:, :channels] for t in (got, grad, x))
    if x.numel() > 4 * _ELEMENTS:
        return None
    vectors = [v if v is None else v[:channels].contiguous() for v in vectors]
    grad, x = grad.contiguous(), x.contiguous()
    right = _BACKWARD(grad, x, *vectors, training, eps, [True, False, False])[0].float()
    weight, _, variance, _, inverse_std = vectors
    gain = (inverse_std if training else (variance + eps).rsqrt()).float() * weight
    terms = grad.transpose(0, 1).flatten(1).float().norm(dim=1) * gain
    error, size = (got - right).norm().item(), right.norm().item()
    if error > _MATTERS * max(size, terms.norm().item()) and size:
        return (
            f"the input's gradient is off by {error / size:.0%}, with a weight of stride {stride}"
        )
    return None
