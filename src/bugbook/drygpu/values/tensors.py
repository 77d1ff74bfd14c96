"""Reach the bytes of a dry GPU's tensors from the CPU, and keep account of what they hold."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from . import standin

CPU = torch.device("cpu")
Tensors = tuple[Tensor | None, ...]


# torch's pytree is several times slower than these two, and every operator calls them.
def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_leaves(function, item) for item in value]
    return function(value)


def leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def on_gpu(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor) and leaf.is_cuda]


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested


def parts(x: Tensor) -> list[Tensor]:
    """The dense tensors that hold a tensor's data."""
    if is_dense(x):
        return [x]
    if x.is_nested:
        return [x.values()]
    if x.is_sparse:
        return [x._indices(), x._values()]
    if x.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [x.crow_indices(), x.col_indices(), x.values()]
    return [x.ccol_indices(), x.row_indices(), x.values()]


def extent(x: Tensor) -> int:
    """Bytes from a dense tensor's first element to the end of its farthest."""
    if x.is_contiguous():
        return x.nbytes
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return (last + 1) * x.itemsize


def content_of(dense: Tensor) -> int:
    return int(standin.content(dense.data_ptr(), extent(dense)))


def content(tensors: Iterable[Tensor]) -> int:
    """The least certain content of any of the tensors. One too large to read is UNKNOWN."""
    pieces = (part for tensor in tensors for part in parts(tensor) if part.numel())
    held = (content_of(x) if standin.fits(extent(x)) else standin.UNKNOWN for x in pieces)
    return max(held, default=standin.UNTOUCHED)


def claim(x: Tensor, held: int) -> bool:
    """Record the content that `x` is about to get. False if it is refused values."""
    granted = True
    for part in parts(x):
        if size := extent(part):
            gaps = content_of(part) if size > part.nbytes else held
            granted &= standin.claim(part.data_ptr(), size, max(held, gaps))
    return granted


def alias(x: Tensor) -> Tensor:
    """A CPU tensor over the same bytes."""
    if not is_dense(x):
        return _rebuilt(x, [alias(part) for part in parts(x)])
    if not x.numel():
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=CPU)
    # Not through x.untyped_storage(): its extra reference would keep autograd from reusing x.
    before = int(x.storage_offset()) * x.itemsize
    storage = torch._C._construct_storage_from_data_pointer(
        standin.host_address(x.data_ptr()) - before, CPU, before + extent(x)
    )
    twin = torch.empty(0, dtype=x.dtype, device=CPU)
    twin.set_(storage, x.storage_offset(), x.shape, x.stride())
    twin = twin.conj() if x.is_conj() else twin
    return twin._neg_view() if x.is_neg() else twin


def _rebuilt(x: Any, pieces: list[Any]) -> Tensor:
    if x.is_nested:
        layout = x._nested_tensor_size(), x._nested_tensor_strides()
        return torch._nested_view_from_buffer(
            pieces[0], *layout, x._nested_tensor_storage_offsets()
        )
    # The public constructors may warn that they check nothing.
    aten: Any = torch.ops.aten
    build = aten._sparse_coo_tensor_unsafe if x.is_sparse else aten._sparse_compressed_tensor_unsafe
    twin: Tensor = build(*pieces, x.shape, dtype=x.dtype, layout=x.layout, device=CPU)
    return twin._coalesced_(x.is_coalesced()) if x.is_sparse else twin


def fill(x: Tensor, values: Tensor) -> None:
    target = alias(x) if x.is_cuda else x
    if 0 in x.stride() and x.numel():  # copy_ refuses to write one element twice
        once = tuple(slice(None if step else 1) for step in x.stride())
        target, values = target[once], values[once]
    target.copy_(values)


def upload(values: Tensor, device: torch.device, held: int) -> Tensor:
    """A new GPU tensor like `values`, which may be on the meta device if `held` is unknown."""
    x = torch.empty_like(values, device=device) if is_dense(values) else values.to(device)
    if claim(x, held) and is_dense(x) and x.numel():
        fill(x, values)
    return x
