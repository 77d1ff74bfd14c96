"""Find a growing cat for which the CUDA allocator keeps reserving new segments."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MIB = 2**20
_MATTERS, _TIMES = 256 * _MIB, 2  # what the tensors have grown by


class _Gpu:
    last = asked = 0  # bytes of the last result, and of all since the counters were read
    reserved = lowest = peak = 0  # the peak is kept here too, since a program may reset torch's
    taken = 0  # the part of `reserved` that came with the appends

    def hoard(self, result: Tensor) -> str | None:
        stats = torch.cuda.memory_stats_as_nested_dict(result.device)  # which waits for nothing
        allocated = stats["allocated_bytes"]["all"]
        reserved = stats["reserved_bytes"]["all"]["current"]
        new = min(reserved - (self.reserved or reserved), self.asked)
        self.reserved, self.asked, self.taken = reserved, 0, max(self.taken + new, 0)
        self.lowest = min(self.lowest or reserved, allocated["current"] - result.nbytes)
        self.peak = max(self.peak, allocated["peak"])
        idle = min(self.taken, reserved - self.peak)
        if new <= 0 or idle < max(_MATTERS, _TIMES * (self.peak - self.lowest)):
            return None
        return (
            f"{reserved / _MIB:,.0f} MiB were reserved, for tensors that peaked at "
            f"{self.peak / _MIB:,.0f} MiB, once this one had grown to {self.last / _MIB:,.0f} MiB"
        )


def install(watch: Watch) -> None:
    gpus: defaultdict[torch.device, _Gpu] = defaultdict(_Gpu)

    def cat(result: Tensor, parts: list[Tensor], *args: Any, **kwargs: Any) -> None:
        # Blocks of up to 1 MiB share small segments, and so are reused.
        if type(result) is not Tensor or not result.is_cuda or result.nbytes <= _MIB:
            return
        if 2 * max(map(Tensor.numel, parts)) > result.numel():  # it appends to one of them
            gpu, size = gpus[result.device], result.nbytes
            has_grown, gpu.last, gpu.asked = size > gpu.last, size, gpu.asked + size
            if has_grown and (seen := gpu.hoard(result)):
                watch.suspect(lambda: seen)

    @watch.cuda_started()  # so that a program on the CPU pays nothing
    def start() -> None:
        if torch.cuda.get_allocator_backend() == "native":
            watch.operator(torch.ops.aten.cat.default)(cat)
