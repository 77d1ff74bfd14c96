"""Refuse a measurement of work that ran on another device."""

from collections import Counter
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from bugbook.core.errors import UsageError

_SCALAR_BYTES = 1024  # work on a GPU keeps numbers such as Adam's step on the host


class WrongDevice(UsageError):
    def __init__(self, measured: torch.device, used: Iterable[torch.device]) -> None:
        place = min(map(str, used), default="cpu")
        super().__init__(
            f"the work ran on {place}, but {measured} is being measured. "
            f'Move the work there, or pass device="{place}".'
        )


def tensors_in(value: object) -> list[torch.Tensor]:
    """Find the tensors in lists, in dicts, and in the attributes of a module or any object."""
    seen: dict[int, object] = {}
    waiting = [value]
    while waiting:
        for leaf in tree_leaves(waiting.pop()):
            if id(leaf) not in seen:
                seen[id(leaf)] = leaf
                if not isinstance(leaf, type | ModuleType | FunctionType):
                    waiting += getattr(leaf, "__dict__", {}).values()
    return [leaf for leaf in seen.values() if isinstance(leaf, torch.Tensor)]


def check_tensors(value: object, device: torch.device) -> None:
    """Raise unless a tensor is on the GPU `device`, or, for the CPU, none is on any GPU."""
    gpus = {tensor.device for tensor in tensors_in(value) if tensor.is_cuda}
    if device not in gpus if device.type == "cuda" else gpus:
        raise WrongDevice(device, gpus)


def check_allocations(events: Iterable[Any], device: torch.device) -> None:
    """Raise if the profiler saw memory allocated elsewhere. Work that allocates none passes."""
    allocated = Counter[torch.device]()
    for event in events:
        if event.name() == "[memory]" and event.nbytes() > 0:
            allocated[device_of(event)] += event.nbytes()
    if device.type == "cuda" and device in allocated:
        return
    others = [d for d, size in allocated.items() if d.type == "cuda" or size > _SCALAR_BYTES]
    if elsewhere := set(others) - {device}:
        raise WrongDevice(device, elsewhere)


def device_of(event: Any) -> torch.device:
    on_gpu = event.device_type().name == "CUDA"
    return torch.device("cuda", event.device_index()) if on_gpu else torch.device("cpu")
