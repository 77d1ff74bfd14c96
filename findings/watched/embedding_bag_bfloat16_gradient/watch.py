"""Find an embedding_bag on the CPU whose most frequent index has lost part of its gradient."""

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
_MEAN, _MAX = 1, 2  # modes


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten._embedding_bag.default)
    def forward(result: object, weight: Tensor, indices: Tensor, *_: object) -> None:
        if _may_stall(weight, indices):
            watch.keep_forward_line()

    @watch.operator(torch.ops.aten._embedding_bag_dense_backward.default)
    def backward(result: Tensor, grad: Tensor, indices: Tensor, *rest: Any) -> None:
        if _may_stall(grad, indices):
            watch.suspect(lambda: _error(result, grad, indices, *rest), watch.forward_line())


def _may_stall(values: Tensor, indices: Tensor) -> bool:
    return values.is_cpu and values.dtype in _HALF and _TERMS <= indices.numel() <= _ELEMENTS


def _error(result: Tensor, grad: Tensor, indices: Tensor, *rest: Any) -> str | None:
    bag_of, bag_sizes, _, _, by_frequency, mode, weights, *padding = rest  # a default is left out
    rows, counts = indices.unique(return_counts=True)
    most = counts.masked_fill(rows == (padding[0] if padding else -1), 0).max(0)
    row, count = int(rows[most.indices]), int(most.values)
    if count < _TERMS or by_frequency or mode == _MAX:
        return None
    places, columns = (indices == row).nonzero()[:, 0], _ELEMENTS // count
    terms = grad[bag_of[places], :columns].double()
    if mode == _MEAN:
        terms /= bag_sizes[bag_of[places], None]
    if weights is not None:
        terms *= weights[places, None]
    got, exact = result[row, :columns], terms.sum(0)
    error, size = (got - exact).norm().item(), exact.norm().item()
    fits = exact.to(got.dtype).isfinite().all()
    if fits and size and error > _MATTERS * max(size, terms.norm().item()):
        return (
            f"the gradient of row {row}, a sum of {count:,} terms in {got.dtype}, "
            f"is off by {error / size:.0%}"
        )
    return None
