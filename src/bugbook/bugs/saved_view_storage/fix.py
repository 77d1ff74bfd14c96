"""A `torch.save` that leaves out unused storage, and keeps tied tensors tied."""

import io
import os
import pickle
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, Self

import torch
from torch import Tensor, UntypedStorage


def save(obj: object, f: str | os.PathLike[str] | IO[bytes], *, pickle_protocol: int = 2) -> None:
    """Like `torch.save`, but with only those parts of each storage that `obj` uses.

    `obj` is anything that `torch.save` takes: a tensor, a state dict, nested containers, a whole
    module. It is not changed, and plain `torch.load` reads the file. Tensors keep their values,
    shapes, dtypes, devices and `requires_grad`. Those that share an element still share it.

    A view with gaps, such as a column, is copied and loses its gaps, as with `clone`. But where
    views share elements, the gaps in the stretch of storage that they span are saved too.

    A storage is saved whole if `obj` holds it directly, or through a tensor that is quantized,
    lazily conjugated or negated, has Python attributes, or is of a subclass. Parameters are
    trimmed like plain tensors.
    """
    survey = _Survey(io.BytesIO(), pickle_protocol)
    survey.dump(obj)
    trimmed = {
        view: tensor
        for storage, views in survey.views.items()
        if storage not in survey.whole and len({view.dtype for view in views}) == 1
        for run in _runs(views)
        for view, tensor in _trim(run).items()
    }

    class Pickler(pickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if _is_plain(obj) and (tensor := trimmed.get(_View.of(obj))) is not None:
                tensor = tensor.detach().requires_grad_(obj.requires_grad)
                return tensor.__reduce_ex__(pickle_protocol)
            return NotImplemented

    try:
        module = SimpleNamespace(__name__="pickle", Pickler=Pickler)
        torch.save(obj, f, pickle_module=module, pickle_protocol=pickle_protocol)
    finally:
        trimmed.clear()  # or the class would hold the copies until the next garbage collection


class _View(NamedTuple):
    """Where a tensor's elements are. A parameter pickles as a new tensor, so `id` would not do."""

    storage: UntypedStorage
    dtype: torch.dtype
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(x.untyped_storage(), x.dtype, int(x.storage_offset()), x.shape, x.stride())

    @property
    def end(self) -> int:
        if 0 in self.shape:
            return self.start
        return (
            self.start + 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        )

    def on(self, storage: UntypedStorage, start: int) -> Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, start, self.shape, self.strides)

    def unexpanded(self) -> Self:
        """With one copy of what `expand` repeats."""
        dims = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(n if stride else min(n, 1) for n, stride in dims))


class _Survey(pickle.Pickler):
    """Finds tensors the way that `torch.save` will, and so in any kind of container."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.views: dict[UntypedStorage, set[_View]] = defaultdict(set)
        self.whole: set[UntypedStorage] = set()

    def persistent_id(self, obj: Any) -> str | None:
        if _is_plain(obj):
            self.views[obj.untyped_storage()].add(_View.of(obj))
        elif isinstance(obj, torch.TypedStorage):
            self.whole.add(obj._untyped_storage)
        elif isinstance(obj, UntypedStorage):
            self.whole.add(obj)
        else:
            return None
        return "found"


def _is_plain(x: Any) -> bool:
    return (
        type(x) is Tensor
        and x.layout is torch.strided
        and (x.is_cpu or x.is_cuda)
        and not (x.is_quantized or x.is_nested or x.is_conj() or x.is_neg() or vars(x))
    )


def _runs(views: set[_View]) -> Iterator[list[_View]]:
    """Group one storage's views, so that those whose spans meet are together."""
    run: list[_View] = []
    end = 0
    for view in sorted(views, key=lambda view: view.start):
        if run and view.start > end:
            yield run
            run = []
        run.append(view)
        end = max(end, view.end)
    yield run


def _trim(run: list[_View]) -> dict[_View, Tensor]:
    """A stand-in for each view, unless their storage can be saved as it is."""
    storage, width = run[0].storage, run[0].dtype.itemsize
    start, end = run[0].start, max(view.end for view in run)
    parts = [view.unexpanded() for view in run]
    used = sum(torch.Size(part.shape).numel() for part in parts)
    if not used or (used < end - start and not _overlap(parts, end - start, used)):
        copies = (part.on(storage, part.start).clone() for part in parts)
        return {view: copy.expand(view.shape) for view, copy in zip(run, copies, strict=True)}
    if (end - start) * width == storage.nbytes():
        return {}
    piece = storage[start * width : end * width]  # a slice of a storage copies nothing
    return {view: view.on(piece, view.start - start) for view in run}


def _overlap(parts: list[_View], span: int, used: int) -> bool:
    """Whether any element is reached twice."""
    if len(parts) == 1 and _strides_nest(parts[0]):
        return False
    reached = torch.zeros(span, dtype=torch.bool, device="cpu")
    for part in parts:
        reached.as_strided(part.shape, part.strides, part.start - parts[0].start).fill_(True)
    return int(reached.count_nonzero()) < used


def _strides_nest(view: _View) -> bool:
    """Whether each stride steps over all that the smaller ones reach, as slicing ensures."""
    reach = 0
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True
