"""Copy a call's arguments. A tensor keeps its strides and offset, which `clone` may not."""

import copy
from contextlib import suppress
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is laid out as a new tensor of its shape would be."""
    fresh = _fresh_strides(tensor.shape)
    return not tensor.numel() or (tensor.stride() == fresh and not tensor.storage_offset())


@lru_cache(maxsize=256)
def _fresh_strides(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


def memory_of(tensor: Tensor) -> Tensor:
    """Its storage as a vector, as far as its last element."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    return tensor.as_strided((int(last) + 1,), (1,), 0)


def copy_to(tensor: Tensor, device: str, dtype: torch.dtype | None = None) -> Tensor:
    tensor = tensor.detach()
    if is_ordinary(tensor):
        return tensor.clone(memory_format=torch.contiguous_format).to(device, dtype)
    memory = memory_of(tensor).clone().to(device, dtype)
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def copy_of(argument: Any) -> Any:
    """A copy of an object that a call may write to, so that no run sees an earlier one's writes."""
    unchanging = isinstance(argument, Tensor | int | float | str | None)
    if not unchanging and type(argument) is not object:  # a bare object is a sentinel
        with suppress(Exception):  # an object can refuse in any way
            return copy.deepcopy(argument)
    return argument
