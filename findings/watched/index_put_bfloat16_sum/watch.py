"""Find an accumulating index_put, or the gradient of indexing, whose sums have stalled."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_HALF = (torch.bfloat16, torch.float16)
_TERMS = 64  # fewer lose too little
_ELEMENTS = 2**20  # that are summed again
_MATTERS = 0.05  # of the exact sum, or of its terms' norm where they cancel


def install(watch: Watch) -> None:
    @watch.before_operator(torch.ops.aten._index_put_impl_.default)  # where every form ends up
    def put(x: Tensor, indices: Any, values: Tensor, add: bool = False, *_: bool) -> None:
        if add and _may_stall(x, indices):
            watch.suspect(lambda: _error(x, indices, values))


def _may_stall(x: Tensor, indices: list[Tensor | None]) -> bool:
    if not x.is_cpu or x.dtype not in _HALF or not x.numel():
        return False
    given = [index for index in indices if index is not None]
    if any(index.dtype in (torch.bool, torch.uint8) for index in given):
        return False
    return _TERMS <= math.prod(torch.broadcast_tensors(*given)[0].shape) <= _ELEMENTS


def _error(x: Tensor, indices: list[Tensor | None], values: Tensor) -> str | None:
    terms = max(index.numel() for index in indices if index is not None)
    if x.ndim > len(indices):  # the last dim is not indexed, so a part of it will do
        columns = max(1, _ELEMENTS * x.shape[-1] // max(x.numel(), values.numel()))
        x, values = (t[..., :columns] if t.ndim else t for t in (x, values))
    if max(x.numel(), values.numel()) > _ELEMENTS:
        return None
    result = torch.ops.aten.index_put(x, indices, values, True)
    exact, squares, values = x.double(), x.double().square_(), values.double()
    torch.ops.aten.index_put_(exact, indices, values, True)
    torch.ops.aten.index_put_(squares, indices, values * values, True)
    errors = (result - exact).abs_().where(exact.to(x.dtype).isfinite(), 0).nan_to_num_(0, math.inf)
    worst = errors.argmax()
    error, got, right, square = (t.take(worst).item() for t in (errors, result, exact, squares))
    if error > _MATTERS * max(abs(right), square**0.5):
        return f"a sum of {right:.4g} came to {got:.4g} in {x.dtype}, with {terms:,} indices"
    return None
