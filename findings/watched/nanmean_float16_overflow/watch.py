"""Find a nanmean in float16 whose sum has overflowed."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_VALUES = 256  # in one mean: fewer are unlikely to overflow
_ELEMENTS = 2**24  # that are read at once


def install(watch: Watch) -> None:
    # A hook cannot see nanmean itself, which autograd turns into a nansum and a division.
    @watch.operator(torch.ops.aten.nansum.default)
    def total(result: Tensor, x: Tensor, *_: object, **__: object) -> None:
        if not (result.dtype == x.dtype == torch.float16 and x.numel() and _is_in_nanmean()):
            return
        if x.is_cpu:
            watch.suspect(lambda: _error(result, x))
        elif x.numel() >= _VALUES * result.numel():
            watch.cannot_watch("on a GPU, reading a float16 result would make it wait")

    def _is_in_nanmean() -> bool:
        """Whether the calling code names nanmean alone: nansum has a right to overflow."""
        file = watch.line().file
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename != file:
            frame = frame.f_back
        names = frame.f_code.co_names if frame else ()
        return "nanmean" in names and "nansum" not in names


def _error(sums: Tensor, x: Tensor) -> str | None:
    overflowed = int(sums.isinf().sum())
    if not overflowed or not x.ndim:
        return None
    parts = x.chunk(1 + x.numel() // _ELEMENTS, dim=x.shape.index(max(x.shape)))
    if any(part.isinf().any() for part in parts):
        return None
    return (
        f"{overflowed:,} of {sums.numel():,} means came out infinite, "
        f"from {x.numel() // sums.numel():,} values each and no infinity"
    )
