"""A list that DataLoader workers share, however they are started."""

import pickle
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
import torch

T = TypeVar("T")


class PackedList(Sequence[T]):
    """A read-only list whose items are pickled end to end in one CPU tensor.

    Use it for a dataset's long lists: `self.samples = PackedList(samples)`. `items` may be a
    generator, so that the list need never exist. Each item must be picklable.

    Forked workers inherit the tensor and never write to it. For workers started by spawn or
    forkserver, torch moves it to shared memory, so on Linux /dev/shm must have room for it.

    Each read unpickles a new object. So changing that object does not change the list, and an
    object that many items refer to is stored once for each of them.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        data, offsets = bytearray(), array("q", [0])
        for index, item in enumerate(items):
            try:
                data += pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise TypeError(f"item {index} cannot be pickled: {error}") from error
            offsets.append(len(data))
        # Tensors, because multiprocessing would send each worker its own copy of an array.
        self._data = torch.from_numpy(np.frombuffer(data, np.uint8))
        self._offsets = torch.from_numpy(np.frombuffer(offsets, np.int64))

    def __len__(self) -> int:
        return self._offsets.numel() - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: Any) -> Any:
        try:
            position = range(len(self))[index]
        except IndexError:
            raise IndexError(f"index {index} is out of range for {len(self)} items") from None
        except TypeError:
            raise TypeError(f"an index must be an integer or a slice, not {index!r}") from None
        if isinstance(position, range):
            return [self[i] for i in position]
        # The NumPy views are not kept: moving a tensor to shared memory would leave them dangling.
        data, offsets = self._data.numpy(), self._offsets.numpy()
        return pickle.loads(data[offsets[position] : offsets[position + 1]].data)
