"""A tensor that can be appended to, without a new allocation for every length."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


class GrowingTensor:
    """Takes the place of `cache = torch.cat([cache, new], dim)` in a loop.

        keys = GrowingTensor(dim=2)
        for new in steps:
            so_far = keys.append(new)

    Its room doubles when it is full. So it holds less than twice its contents, and all that it has
    ever allocated comes to less than four times. If you know the final length along `dim`, pass it
    as `capacity`, and it allocates once.

    `append` returns a view, which need not be contiguous. Later appends leave it alone, but the
    results share memory, so clone one before you change it in place. Where derivatives have to
    flow through the cache, `append` is `torch.cat`, and saves nothing. So it is under `torch.func`,
    and under `torch.compile` unless gradients are off. A copy grows on its own.
    """

    def __init__(self, dim: int = 0, *, capacity: int = 0) -> None:
        if capacity < 0:
            raise ValueError(f"capacity must not be negative, but is {capacity}")
        self._dim, self._capacity, self._length = dim, capacity, 0
        self._room: Tensor | None = None

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        # Copies must not append to the same room, and a file has no use for the spare part.
        if self._room is None:
            return vars(self).copy()
        return {**vars(self), "_room": self._room.narrow(self._dim, 0, self._length).clone()}

    def append(self, new: Tensor) -> Tensor:
        """Add `new` at the end, and return everything so far."""
        dim, start, count = self._dim, self._length, new.size(self._dim)
        room = self._room if self._room is not None else self._like(new, 0)
        if (found := self._kind(new)) != (expected := self._kind(room)):
            raise ValueError(f"expected a tensor like the first, {expected}, not {found}")
        if _is_tracked(new) or _is_tracked(room):
            room = torch.cat([room.narrow(dim, 0, start), new], dim)
            self._room, self._length = room, start + count
            return room
        if start + count > room.size(dim):
            larger = self._like(new, max(start + count, 2 * room.size(dim), self._capacity))
            larger.narrow(dim, 0, start).copy_(room.narrow(dim, 0, start))
            room = larger
        if count:
            # No earlier result reaches this far, so `data` hides the write from autograd's check.
            unwatched = room if torch.compiler.is_compiling() else room.data
            unwatched.narrow(dim, start, count).copy_(new)
        self._room, self._length = room, start + count
        return room.narrow(dim, 0, self._length)

    def _shape(self, tensor: Tensor, length: int) -> list[int]:
        shape = list(tensor.shape)
        shape[self._dim] = length
        return shape

    def _like(self, tensor: Tensor, length: int) -> Tensor:
        # Zeros, since torch.save of a result writes the spare room too.
        with torch.inference_mode(False):  # or it could not be written to outside that mode
            return tensor.new_zeros(self._shape(tensor, length))

    def _kind(self, tensor: Tensor) -> tuple[object, ...]:
        return self._shape(tensor, -1), tensor.dtype, tensor.device


def _is_tracked(x: Tensor) -> bool:
    """Whether autograd, torch.func or a tracer has to see what is done with `x`."""
    if torch.compiler.is_compiling():
        return torch.is_grad_enabled()
    return (
        (x.requires_grad and torch.is_grad_enabled())
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad.unpack_dual(x).tangent is not None
    )
