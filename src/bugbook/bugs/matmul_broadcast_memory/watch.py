"""Find a matmul that copies a broadcast operand into far more memory than the product needs."""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MATTERS, _TIMES = 2**24, 4  # bytes copied, and their ratio to the operands and the result


def install(watch: Watch) -> None:
    # matmul itself is never dispatched, so it is known by a copy and a bmm in one instruction.
    last = threading.local()

    @watch.operator(torch.ops.aten.clone.default)
    def copied(copy: Tensor, x: Tensor, **options: object) -> None:
        if x.layout != torch.strided or x.is_nested or x.nbytes < _MATTERS // 2 or x.ndim < 3:
            return
        if 0 in x.stride()[:-2] and torch._C._current_graph_task_id() == -1:
            if getattr(last, "instruction", None) != (now := watch.instruction()):
                last.instruction, last.copies = now, {}
            distinct = math.prod(n for n, stride in zip(x.shape, x.stride(), strict=True) if stride)
            # In bfloat16, bmm may be given the broadcast operand and copy it itself.
            for either in (copy, x):
                last.copies[either.data_ptr(), x.nbytes] = distinct * x.element_size()

    @watch.operator(torch.ops.aten.bmm.default, torch.ops.aten.bmm.out)
    def product(result: Tensor, a: Tensor, b: Tensor, **out: object) -> None:
        if not getattr(last, "instruction", None):
            return
        instruction, last.instruction = last.instruction, None
        if instruction != watch.instruction():
            return
        allocated, needed = 0, result.nbytes
        for x in (a, b):
            original = last.copies.get((x.data_ptr(), x.nbytes))
            allocated += x.nbytes if original else 0
            needed += original or x.nbytes
        if allocated >= max(_MATTERS, _TIMES * needed):
            watch.suspect(
                lambda: (
                    f"broadcasting copied {allocated / 2**20:,.0f} MiB, where the operands and "
                    f"the result together take {needed / 2**20:,.1f} MiB"
                )
            )
