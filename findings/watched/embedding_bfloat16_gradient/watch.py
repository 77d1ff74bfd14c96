"""Find an embedding on the CPU whose most frequent token has lost part of its gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_HALF = (torch.bfloat16, torch.float16)
_TERMS = 64  # fewer lose too little
_ELEMENTS = 2**21  # that are summed again
_MATTERS = 0.05  # of the exact sum, or of its terms' norm where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.embedding.default)
    def forward(result: Tensor, weight: Tensor, indices: Tensor, *_: object) -> None:
        if _may_stall(result, indices):
            watch.keep_forward_line()

    @watch.operator(torch.ops.aten.embedding_dense_backward.default)
    def backward(result: Tensor, grad: Tensor, indices: Tensor, _: int, *rest: Any) -> None:
        if _may_stall(grad, indices):
            watch.suspect(lambda: _error(result, grad, indices, *rest), watch.forward_line())


def _may_stall(values: Tensor, indices: Tensor) -> bool:
    return values.is_cpu and values.dtype in _HALF and _TERMS <= indices.numel() <= _ELEMENTS


def _error(
    result: Tensor, grad: Tensor, indices: Tensor, padding: int, by_frequency: bool
) -> str | None:
    tokens, counts = indices.unique(return_counts=True)
    most = counts.masked_fill(tokens == padding, 0).max(0)
    token, count = int(tokens[most.indices]), int(most.values)
    if count < _TERMS:
        return None
    columns = _ELEMENTS // count
    terms = grad[..., :columns][indices == token].double() / (count if by_frequency else 1)
    got, exact = result[token, :columns], terms.sum(0)
    error, size = (got - exact).norm().item(), exact.norm().item()
    fits = exact.to(got.dtype).isfinite().all()
    if fits and size and error > _MATTERS * max(size, terms.norm().item()):
        return (
            f"the gradient of token {token}, a sum of {count:,} terms in {got.dtype}, "
            f"is off by {error / size:.0%}"
        )
    return None
