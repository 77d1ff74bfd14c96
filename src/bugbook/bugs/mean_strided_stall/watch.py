"""Find a float32 mean on the CPU whose running total has lost the rows that were added to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_LEAST_TERMS, _MOST_TERMS = 2**17, 2**28  # fewer lose too little, and more take too long to add
_OUTPUTS, _AT_ONCE = 4, 2**18  # that are computed again, and elements that are widened to float64
_MATTERS = 0.002  # of the mean magnitude, so that a mean near zero raises no alarm


def install(watch: Watch) -> None:
    # A mean of everything comes here too. `sum` is left out: each bias's backward pass calls it.
    @watch.operator(torch.ops.aten.mean.dim)
    def mean(result: Tensor, x: Tensor, dim: Sequence[int] | None, *_: Any, **__: Any) -> None:
        if not (x.is_cpu and result.dtype == x.dtype == torch.float32 and not x.is_nested):
            return
        if x.layout is torch.strided and x.numel() >= _LEAST_TERMS * result.numel() > 0:
            reduced = sorted(d % x.ndim for d in dim or range(x.ndim))
            in_one_run = x.is_contiguous() and reduced[-1] - reduced[0] < len(reduced)
            if in_one_run or len(reduced) == 1:  # torch adds these in a cascade
                return
            if x.numel() > _MOST_TERMS * result.numel():
                watch.cannot_watch("a mean had too many terms to compute again")
            else:
                watch.suspect(lambda: _error(result, x, reduced))


def _error(result: Tensor, x: Tensor, reduced: list[int]) -> str | None:
    kept = [d for d in range(x.ndim) if d not in reduced]
    count = x.numel() // result.numel()
    for index, got in enumerate(result.flatten()[: _OUTPUTS if count < 2**22 else 1].tolist()):
        terms, total, magnitude = x, 0.0, 0.0
        for d in reversed(kept):
            index, position = divmod(index, x.size(d))
            terms = terms.select(d, position)
        for part in map(Tensor.double, _parts(terms)):
            total, magnitude = total + part.sum().item(), magnitude + part.abs().sum().item()
        if torch.inf > abs(got * count - total) > _MATTERS * magnitude:
            return f"the mean of {count:,} numbers is {got:.5g}, and should be {total / count:.5g}"
    return None


def _parts(x: Tensor) -> Iterator[Tensor]:
    if x.numel() <= _AT_ONCE:
        yield x
    else:
        for half in x.chunk(2, x.shape.index(max(x.shape))):
            yield from _parts(half)
