"""A list that DataLoader workers share, however they are started."""

import io
import pickle
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")


class PackedList(Sequence[T]):
    """A read-only list whose items are pickled end to end in one CPU tensor.

    Use it for a dataset's long lists: `self.samples = PackedList(samples)`. `items` may be a
    generator, so that the list need never exist. Each item must be picklable.

    Forked workers inherit the tensor and never write to it. For workers started by spawn or
    forkserver, torch moves it to shared memory, so on Linux /dev/shm must have room for it.

    Each read unpickles a new object. So changing that object does not change the list, and an
    object that many items refer to is stored once for each of them. Of a tensor that is a view,
    only its own elements are stored.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        file, offsets = io.BytesIO(), array("q", [0])
        for index, item in enumerate(items):
            try:
                _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(item)
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise TypeError(f"item {index} cannot be pickled: {error}") from error
            offsets.append(file.tell())
        # Tensors, because multiprocessing would send each worker its own copy of an array.
        self._data = torch.from_numpy(np.frombuffer(file.getbuffer(), np.uint8))
        self._offsets = torch.from_numpy(np.frombuffer(offsets, np.int64))

    def __len__(self) -> int:
        return self._offsets.numel() - 1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, PackedList)):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    __hash__ = None  # type: ignore[assignment]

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


class _Pickler(pickle.Pickler):
    """Plain pickle would store a view's whole storage, once for each view."""

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor) or isinstance(obj, torch.nn.Parameter):
            return NotImplemented  # a parameter comes back here as its data
        if obj.layout is not torch.strided or obj.is_nested:
            return NotImplemented  # and these as their parts
        x = obj
        if x.untyped_storage().nbytes() > x.nbytes:
            x = x.detach().clone()
            x = x if type(x) is type(obj) else x.as_subclass(type(obj))
            x.requires_grad_(obj.requires_grad)
            vars(x).update(vars(obj))
        special = x.is_quantized or x.is_conj() or x.is_neg() or vars(x)
        if type(x) is not Tensor or not x.is_cpu or special:
            return x.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        # Torch's own pickle is slow to read, and cannot be read at all for uint16 or float8.
        data = x.new_empty(0, dtype=torch.uint8).set_(x.untyped_storage())
        place = x.storage_offset(), tuple(x.shape), x.stride()
        return _tensor, (data.clone().numpy().tobytes(), x.dtype, place, x.requires_grad)


def _tensor(data: bytes, dtype: torch.dtype, place: Any, requires_grad: bool) -> Tensor:
    storage = torch.UntypedStorage.from_buffer(data, dtype=torch.uint8) if data else None
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(tensor.untyped_storage() if storage is None else storage, *place)
    return tensor.requires_grad_(requires_grad)
