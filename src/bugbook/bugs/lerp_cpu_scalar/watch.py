"""Find a lerp on a GPU that failed an internal assertion because of a CPU scalar."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch


def install(watch: Watch) -> None:
    # Not lerp_, which Adam calls for each parameter.
    @watch.error_of(torch.ops.aten.lerp.Scalar, torch.ops.aten.lerp.Tensor)
    def failed(error: Exception, start: Tensor, end: Tensor, weight: object) -> None:
        scalars = [name for name, x in (("start", start), ("end", end)) if x.is_cpu and not x.ndim]
        if scalars and "is_cuda() INTERNAL ASSERT FAILED" in str(error):
            watch.suspect(
                lambda: f"lerp failed an internal assertion, with a CPU scalar as its {scalars[0]}"
            )
