"""A tensor that can be appended to, without a new allocation for every length."""

import torch
from torch import Tensor


class GrowingTensor:
    """Takes the place of `cache = torch.cat([cache, new], dim)` in a loop.

        keys = GrowingTensor(dim=2)
        for new in steps:
            so_far = keys.append(new)

    Its room doubles when it is full. So it holds less than twice its contents, and all that it has
    ever allocated comes to less than four times. If you know the final length along `dim`, pass it
    as `capacity`, and it allocates once.

    `append` returns a view, which need not be contiguous. Later appends leave its values alone, but
    count as in-place changes: so this is for inference, or for data that needs no gradient.
    """

    def __init__(self, dim: int = 0, *, capacity: int = 0) -> None:
        if capacity < 0:
            raise ValueError(f"capacity must not be negative, but is {capacity}")
        self._dim, self._capacity, self._length = dim, capacity, 0
        self._room: Tensor | None = None

    def __len__(self) -> int:
        return self._length

    def append(self, new: Tensor) -> Tensor:
        """Add `new` at the end, and return everything so far."""
        if new.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("GrowingTensor cannot carry gradients: detach, or use torch.no_grad")
        dim, start, count = self._dim, self._length, new.size(self._dim)
        room = self._room if self._room is not None else self._like(new, self._capacity)
        if (found := self._kind(new)) != (expected := self._kind(room)):
            raise ValueError(f"expected a tensor like the first, {expected}, not {found}")
        if start + count > room.size(dim):
            larger = self._like(new, max(start + count, 2 * room.size(dim)))
            larger.narrow(dim, 0, start).copy_(room.narrow(dim, 0, start))
            room = larger
        room.narrow(dim, start, count).copy_(new)
        self._room, self._length = room, start + count
        return room.narrow(dim, 0, self._length)

    def _shape(self, tensor: Tensor, length: int) -> list[int]:
        shape = list(tensor.shape)
        shape[self._dim] = length
        return shape

    def _like(self, tensor: Tensor, length: int) -> Tensor:
        return tensor.new_empty(self._shape(tensor, length))

    def _kind(self, tensor: Tensor) -> tuple[object, ...]:
        return self._shape(tensor, -1), tensor.dtype, tensor.device
