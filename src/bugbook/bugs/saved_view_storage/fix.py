"""A `torch.save` that leaves out unused storage, and keeps tied tensors tied."""

import math
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor, TypedStorage, UntypedStorage

# Torch's file format: each of these is called with a storage, an offset, a shape and strides.
_REBUILDERS = {"_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor"}
# Elements are copied as plain dtypes of their width, since some dtypes have few operators.
_PLAIN = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def save(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Like `torch.save`, but with only those elements of each storage that `obj` uses.

    `obj` is anything that `torch.save` takes: a tensor, a state dict, nested containers, a whole
    module. It is not changed, and plain `torch.load` reads the file. Tensors keep their values,
    shapes, types, attributes and `requires_grad`. Those that share an element still share it.

    A view with gaps, such as a column, is copied and loses its gaps, as with `clone`. Where such
    views share elements, the gaps between them stay, and are saved as zeros. A storage that `obj`
    holds directly is saved whole.
    """
    views: dict[UntypedStorage, set[_View]] = defaultdict(set)
    whole: set[UntypedStorage] = set()
    moved: dict[_View, _View] = {}

    def survey(item: Any) -> Any:
        if _is_plain(item):  # the usual case, without the cost of reducing it twice
            place = item.storage_offset(), tuple(item.shape), item.stride()
            note(_View(item.untyped_storage(), item.dtype, *place))
        elif isinstance(item, (TypedStorage, UntypedStorage)):
            whole.add(_untyped(item))
        else:
            return _reduce(item, pickle_protocol, note)
        return tuple, ()

    def note(view: _View) -> None:
        views[view.storage].add(view)

    def move(item: Any) -> Any:
        return _reduce(item, pickle_protocol, lambda view: moved.get(view, view))

    try:
        nowhere = SimpleNamespace(write=lambda data: None)
        _with(pickle_module, survey).Pickler(nowhere, protocol=pickle_protocol).dump(obj)
        for storage in views.keys() - whole:
            moved.update(_trim(storage, views[storage]))
        module = _with(pickle_module, move) if moved else pickle_module
        flags = _use_new_zipfile_serialization, _disable_byteorder_record
        torch.save(obj, f, module, pickle_protocol, *flags)
    finally:  # or the picklers' classes would hold these until the next garbage collection
        for held in (views, whole, moved):
            held.clear()


class _View(NamedTuple):
    """Where a tensor's elements are. A parameter pickles as a new tensor, so `id` would not do."""

    storage: UntypedStorage
    dtype: torch.dtype
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.start + 1 + sum((n - 1) * stride for n, stride in steps)

    @property
    def sizes(self) -> list[int]:
        """The shape, with one copy of what `expand` repeats."""
        return [n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True)]

    def elements(self) -> Tensor:
        empty = torch.empty(0, dtype=_PLAIN[self.dtype.itemsize], device=self.storage.device)
        return empty.set_(self.storage, self.start, self.sizes, self.strides)


def _with(pickle_module: Any, reduce: Callable[[Any], Any]) -> Any:
    """That module, with a `Pickler` that asks `reduce` first."""
    theirs = getattr(pickle_module.Pickler, "reducer_override", lambda *_: NotImplemented)

    def reducer_override(self: Any, item: Any) -> Any:
        reduced = reduce(item)
        return theirs(self, item) if reduced is NotImplemented else reduced

    pickler = type("Pickler", (pickle_module.Pickler,), {"reducer_override": reducer_override})
    return SimpleNamespace(**{**vars(pickle_module), "Pickler": pickler})


def _reduce(x: Any, protocol: int, move: Callable[[_View], _View | None]) -> Any:
    """What torch would pickle for a tensor of any kind, with its elements where `move` says."""
    if not isinstance(x, Tensor):
        return NotImplemented
    reduced = x.__reduce_ex__(protocol)
    rebuild, args = reduced[:2]
    wrapped = rebuild is torch._tensor._rebuild_from_type_v2  # a subclass, or with attributes
    inner, _, parts, _ = args if wrapped else (rebuild, None, args, None)
    if (
        getattr(inner, "__name__", "") not in _REBUILDERS
        or _untyped(parts[0]).device.type == "meta"
    ):
        return reduced
    if x.dtype in (torch.quint4x2, torch.quint2x4):  # their strides do not count bytes
        return reduced
    view = _View(_untyped(parts[0]), x.dtype, *parts[1:4])
    if (new := move(view)) is view:
        return reduced
    if new is None:
        parts = (None, *parts[1:])
    elif isinstance(parts[0], TypedStorage):
        typed = TypedStorage(wrap_storage=new.storage, dtype=x.dtype, _internal=True)
        parts = (typed, *new[2:], *parts[4:])
    else:
        parts = (new.storage, *new[2:], *parts[4:])
    return rebuild, (*args[:2], parts, args[3]) if wrapped else parts, *reduced[2:]


def _untyped(storage: TypedStorage | UntypedStorage) -> UntypedStorage:
    return storage._untyped_storage if isinstance(storage, TypedStorage) else storage


def _is_plain(x: Any) -> bool:
    return (
        type(x) is Tensor
        and x.layout is torch.strided
        and (x.is_cpu or x.is_cuda)
        and not (x.is_quantized or x.is_nested or vars(x))
    )


def _trim(storage: UntypedStorage, views: set[_View]) -> dict[_View, _View]:
    """A new place for each of a storage's views that needs one."""
    size = storage.nbytes()
    full = {view for view in views if 0 not in view.shape}
    for view in full:
        if math.prod(view.sizes) * view.dtype.itemsize == size and _strides_nest(view):
            return {}  # all of it is used
        if view.end * view.dtype.itemsize > size:
            return {}  # it was freed under its views, so there is nothing to copy
    moved = {
        view: view._replace(storage=UntypedStorage(0, device=storage.device), start=0)
        for view in views - full
    }
    if len({view.dtype for view in full}) > 1:  # whether that is allowed is for torch to say
        moved.update(_with_zeroed_gaps(list(full), 0, size))
    elif full:
        for run in _runs(full):
            moved.update(_trim_run(run))
    return moved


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


def _trim_run(run: list[_View]) -> dict[_View, _View]:
    storage, width = run[0].storage, run[0].dtype.itemsize
    start, end = run[0].start, max(view.end for view in run)
    used = sum(math.prod(view.sizes) for view in run)
    reached = _count_reached(run, end - start)
    if reached == end - start and storage.device.type in ("cpu", "cuda"):
        piece = storage[start * width : end * width]  # a slice of a storage copies nothing
        return {view: view._replace(storage=piece, start=view.start - start) for view in run}
    if reached < used or reached == end - start:
        return _with_zeroed_gaps(run, start, (end - start) * width)
    copies = {view: view.elements().clone().expand(view.shape) for view in run}
    return {
        view: view._replace(storage=copy.untyped_storage(), start=0, strides=copy.stride())
        for view, copy in copies.items()
    }


def _with_zeroed_gaps(views: list[_View], start: int, size: int) -> dict[_View, _View]:
    zeros = torch.zeros(size, dtype=torch.uint8, device=views[0].storage.device).untyped_storage()
    moved = {view: view._replace(storage=zeros, start=view.start - start) for view in views}
    for view, new in moved.items():
        new.elements().copy_(view.elements())
    return moved


def _count_reached(run: list[_View], span: int) -> int:
    """How many distinct elements the views reach."""
    if all(map(_strides_nest, run)):
        if all(math.prod(view.sizes) == view.end - view.start for view in run):
            return span
        if len(run) == 1:
            return math.prod(run[0].sizes)
    reached = torch.zeros(span, dtype=torch.bool, device="cpu")
    for view in run:
        reached.as_strided(view.sizes, view.strides, view.start - run[0].start).fill_(True)
    return int(reached.count_nonzero())


def _strides_nest(view: _View) -> bool:
    """Whether each stride steps over all that the smaller ones reach, as slicing ensures."""
    reach = 0
    for stride, size in sorted(zip(view.strides, view.sizes, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True
