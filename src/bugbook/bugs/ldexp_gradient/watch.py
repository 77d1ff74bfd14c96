"""Find a backward pass of ldexp whose integer powers of two are wrong."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_SAMPLE = 2**20  # exponents


def install(watch: Watch) -> None:
    lines: deque[tuple[int, Line]] = deque(maxlen=1024)  # by the number of ldexp's node

    @watch.operator(torch.ops.aten.ldexp.Tensor)
    def scaled(result: Tensor, x: Tensor, exponent: Tensor) -> None:
        if x.requires_grad and torch.is_grad_enabled() and not exponent.is_floating_point():
            lines.appendleft((torch._C._autograd._get_sequence_nr() - 1, watch.line()))

    @watch.operator(torch.ops.aten.pow.Scalar)
    def raised(power: Tensor, base: object, exponent: Tensor) -> None:
        if power.is_floating_point() or power.is_complex() or not power.numel():
            return
        node = torch._C._current_autograd_node()
        if node is None or not node.name().startswith("LdexpBackward"):
            return
        if not power.is_cpu:
            watch.cannot_watch("reading the exponents on a GPU would make every step wait")
            return
        number = node._sequence_nr()
        line = next((line for its, line in lines if its == number), None)
        watch.suspect(lambda: _wrong(power, exponent), at=line)


def _wrong(power: Tensor, exponent: Tensor) -> str | None:
    count = min(power.numel(), _SAMPLE)
    sample = torch.arange(count, device="cpu") * power.numel() // count
    power, exponent = power.take(sample), exponent.take(sample)
    wrong = power.double().log2().round() != exponent
    if not wrong.any():
        return None
    first = int(wrong.byte().argmax())
    return (
        f"the gradient is wrong for {int(wrong.sum()):,} of {count:,} exponents: it was "
        f"multiplied by {int(power[first])} in place of 2**{int(exponent[first])}"
    )
