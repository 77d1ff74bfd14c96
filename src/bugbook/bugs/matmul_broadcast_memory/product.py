"""The product that the fix and the reenactment share. Only the roles of the batch dims differ."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

Role = Literal["batch", "rows", "columns"]
ChooseRole = Callable[[int, int], Role]


def product(a: Tensor, b: Tensor, role: ChooseRole) -> Tensor:
    if a.ndim == 0 or b.ndim == 0:
        raise RuntimeError("both operands of matmul need at least one dim")
    if a.ndim == 1:
        return product(a[None], b, role).squeeze(-2 if b.ndim > 1 else -1)
    if b.ndim == 1:
        return product(a, b[:, None], role).squeeze(-1)
    left, right, order = operands_for_bmm(a, b, role)
    shape = (
        *torch.broadcast_tensors(a[..., :0, :0], b[..., :0, :0])[0].shape[:-2],
        a.size(-2),
        b.size(-1),
    )
    result = torch.bmm(left, right).view([shape[d] for d in order])
    return result.movedim(tuple(range(len(order))), order)


def operands_for_bmm(a: Tensor, b: Tensor, role: ChooseRole) -> tuple[Tensor, Tensor, list[int]]:
    """Two stacks of matrices, and the order in which their product has the result's dims."""
    rank = max(a.ndim, b.ndim)
    a, b = (t[(None,) * (rank - t.ndim)] for t in (a, b))
    roles = [role(a.size(d), b.size(d)) for d in range(rank - 2)]
    batch, rows, columns = (
        [d for d, its in enumerate(roles) if its == name] for name in ("batch", "rows", "columns")
    )
    a = a.expand([b.size(d) if d in batch and n == 1 else n for d, n in enumerate(a.shape)])
    b = b.expand([a.size(d) if d in batch and n == 1 else n for d, n in enumerate(b.shape)])
    return (
        _merged(a, batch, [*rows, *columns, rank - 2], [rank - 1]),
        _merged(b, batch, [rank - 2], [*rows, *columns, rank - 1]),
        [*batch, *rows, rank - 2, *columns, rank - 1],
    )


def _merged(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """Make one dim of each group. `reshape` copies when strides cannot say the same."""
    sizes = [math.prod(x.size(d) for d in group) for group in groups]
    return x.permute([d for group in groups for d in group]).reshape(sizes)
