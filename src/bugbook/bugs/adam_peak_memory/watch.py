"""Find an Adam step whose temporaries raise the peak of memory."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MIB = 2**20
_MATTERS, _SHARE = 64 * _MIB, 0.05  # of the peak
_MODULES = ("torch.optim.adam", "torch.optim.adamw")


def install(watch: Watch) -> None:
    # How far each GPU was below its peak. Temporaries that fit where activations were cost nothing.
    room: dict[torch.device, int] = {}

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        room.clear()
        if any(kind.__module__ in _MODULES for kind in type(optimizer).__mro__):
            for device in {p.device for g in optimizer.param_groups for p in g["params"][:1]}:
                if device.type == "cpu":  # which has no record of its peak
                    room[device] = 0
                elif device.type == "cuda" and torch.cuda.get_allocator_backend() == "native":
                    stats = _allocated(device)
                    room[device] = stats["peak"] - stats["current"]

    @watch.operator(torch.ops.aten._foreach_sqrt.default)
    def roots(result: list[Tensor], moments: list[Tensor]) -> None:
        size = sum(root.nbytes for root in result if type(root) is Tensor)
        if size < _MATTERS or result[0].device not in room or not (frame := _adams_step()):
            return
        device, seen = result[0].device, f"the step held {size / _MIB:,.0f} MiB of temporaries"
        if device.type == "cpu":
            watch.suspect(lambda: f"{seen}, a copy of every parameter that it updated")
        elif frame.f_locals.get("closure"):  # whose activations came after the room was measured
            watch.cannot_watch("a step on a GPU that is given a closure")
        else:
            rise, peak = size - room[device], _allocated(device)["peak"]
            if rise >= max(_MATTERS, _SHARE * peak):
                raised = f"by {rise / _MIB:,.0f} MiB, to {peak / _MIB:,.0f} MiB"
                watch.suspect(lambda: f"{seen}, which raised the GPU's peak {raised}")


def _allocated(device: torch.device) -> Any:
    return torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"]


def _adams_step() -> FrameType | None:
    """The frame of torch's own step, if that is running. Other optimizers take roots too."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "step" and frame.f_globals.get("__name__") in _MODULES:
            break
        frame = frame.f_back
    return frame
