"""Find a matmul that reads a large weight once for each row, because of a dim of size 1."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_ROWS, _WEIGHT, _MATTERS = 8, 2**18, 2**26  # the least rows, bytes of the weight, and bytes read
_ASKS_FOR_A_BATCH = {"bmm", "einsum", "expand", "expand_as", "broadcast_to", "vmap"}


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.bmm.default, torch.ops.aten.bmm.out)
    def product(result: Tensor, x: Tensor, weight: Tensor, **out: object) -> None:
        if weight.layout != torch.strided or weight.is_nested or weight.stride(0) or x.size(1) > 1:
            return
        rows, read = len(x), weight.nbytes
        if rows < _ROWS or read < max(_MATTERS, rows * _WEIGHT) or weight.size(2) == 1:
            return
        # A batch that the program, a backward pass or a stack of one weight asks for is not this.
        if torch._C._current_graph_task_id() != -1 or getattr(weight._base, "ndim", 2) > 2:
            return
        if _ASKS_FOR_A_BATCH.isdisjoint(watch.instruction()[0].co_names):
            watch.suspect(lambda: _reads(rows, read) if _matmul_misses_the_fold() else None)


def _reads(rows: int, read: int) -> str:
    return (
        f"a weight of {read / rows / 2**20:,.2f} MiB was read once for each of {rows:,} rows, "
        f"{read / 2**20:,.0f} MiB in all, where one matrix product would do"
    )


@functools.cache
def _matmul_misses_the_fold() -> bool:
    """Whether it picks bmm for a dim of size 1. Sizes that do not fit make the operator speak."""
    try:
        torch.empty(1, 2, 3, device="cpu").transpose(0, 1) @ torch.empty(4, 5, device="cpu")
    except RuntimeError as error:
        return "batch2" in str(error)
    return False
