"""A matmul that broadcasts without copying an operand once per batch entry."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

Role = Literal["batch", "rows", "columns"]
ChooseRole = Callable[[int, int], Role]


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.matmul`, in memory near that of its operands and its result."""
    # A trace would keep the grouping that suits these shapes.
    if torch.jit.is_tracing() or not _worth_regrouping(input, other):  # type: ignore[attr-defined]
        return torch.matmul(input, other, out=out)
    result = product(input, other, role).contiguous()
    if out is None:
        return result
    if out.dtype != result.dtype or result.requires_grad:
        return torch.matmul(input, other, out=out)  # for its error, or to be free of autocast
    return torch.cat([result], out=out)  # which resizes and checks `out`


def role(left_size: int, right_size: int) -> Role:
    """What a batch dim with these two sizes becomes in the one call to `bmm`."""
    if left_size != right_size:
        return "rows" if right_size == 1 else "columns"
    return "batch"


def _worth_regrouping(a: Tensor, b: Tensor) -> bool:
    """Not for bad input, nor where torch's copies are no larger than ours could be."""
    for x in (a, b):
        if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested or x.ndim == 0:
            return False
    rank = max(a.ndim, b.ndim)
    if rank == 2 or (a.ndim == b.ndim and a.shape[:-2] == b.shape[:-2]):
        return False
    if b.ndim <= 2 and a.is_contiguous() and 1 not in a.shape:  # a linear layer, which torch folds
        return False
    *left, rows, inner = (1,) * (rank - a.ndim) + tuple(a.shape)
    *right, depth, columns = (
        (1,) * (rank - 2) + (b.size(0), 1) if b.ndim == 1 else (1,) * (rank - b.ndim) + (*b.shape,)
    )
    pairs = list(zip(left, right, strict=True))
    if inner != depth or any(m != n and m != 1 and n != 1 for m, n in pairs):
        return False
    if math.prod(right) == 1 or (a.ndim == 1 and b.mT.is_contiguous()):
        return True  # one tall matrix, which torch 2.1 to 2.13 miss if a dim has size 1
    entries = math.prod([n if m == 1 else m for m, n in pairs])
    return entries * inner * (rows + columns) > a.numel() + b.numel() + entries * rows * columns


def product(a: Tensor, b: Tensor, role: ChooseRole) -> Tensor:
    """`a @ b` as one product of stacks, in whatever strides that leaves."""
    if a.ndim == 1:
        return product(a[None], b, role).squeeze(-2 if b.ndim > 1 else -1)
    if b.ndim == 1:
        return product(a, b[:, None], role).squeeze(-1)
    left, right, order = operands_for_bmm(a, b, role)
    batch = torch.broadcast_tensors(a[..., :0, :0], b[..., :0, :0])[0].shape[:-2]
    shape = [*batch, a.size(-2), b.size(-1)]
    result = left.squeeze(0) @ right.squeeze(0)  # mm for a stack of one, and otherwise bmm
    back = [order.index(d) for d in range(len(order))]
    return result.view([shape[d] for d in order]).permute(back)


def operands_for_bmm(a: Tensor, b: Tensor, role: ChooseRole) -> tuple[Tensor, Tensor, list[int]]:
    """Two stacks of matrices, and the order in which their product has the result's dims."""
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    roles = [role(a.size(d), b.size(d)) for d in range(rank - 2)]
    batch, rows, columns = (
        [d for d, its in enumerate(roles) if its == name] for name in ("batch", "rows", "columns")
    )
    sizes = [b.size(d) if a.size(d) == 1 else a.size(d) for d in range(rank)]
    a, b = (x.expand([sizes[d] if d in batch else -1 for d in range(rank)]) for x in (a, b))
    left = _merged(a, batch, [*rows, *columns, rank - 2], [rank - 1])
    right = _merged(b, batch, [rank - 2], [*rows, *columns, rank - 1])
    return left, right, [*batch, *rows, rank - 2, *columns, rank - 1]


def _merged(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """Make one dim of each group. `reshape` copies when strides cannot say the same."""
    sizes = [math.prod([x.size(d) for d in group]) for group in groups]
    return x.permute([d for group in groups for d in group]).reshape(sizes)
