"""Attention that reaches torch's fused kernels from any number of dims."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

_GRID = 65_535  # the most batches or heads that CUDA's fused kernels can launch at once


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`F.scaled_dot_product_attention`, with the dims before the last two folded into two.

    Those dims may broadcast, in the operands and in the mask. A mask of (queries, keys) matrices
    is never repeated for the heads or batches that share it. The operands may be copied, at their
    broadcast size, which is linear in the length. The result is contiguous.

    torch still chooses the kernel, and stores every score where no fused one fits: on the CPU,
    with dropout, with a mask that needs a gradient, or with values of another width than the keys;
    on CUDA, with a mask whose last dim is not dense.
    Nested tensors, and masks of a subclass such as `CausalBias`, go to torch as they are.
    """
    attend = partial(
        F.scaled_dot_product_attention, dropout_p=dropout_p, is_causal=is_causal, scale=scale
    )
    operands, mask = [query, key, value], attn_mask
    unusual = any(x.is_nested or x.ndim < 2 + enable_gqa or not x.numel() for x in operands)
    if unusual or not (mask is None or type(mask) in (Tensor, torch.nn.Parameter)):
        return attend(query, key, value, mask, enable_gqa=enable_gqa)
    if key.size(-2) != value.size(-2):  # the CPU's fused kernel does not check this
        raise RuntimeError(f"there are {key.size(-2)} keys, but {value.size(-2)} values")
    if not enable_gqa:
        return _folded(attend, operands, mask)

    # Grouped queries are one more broadcast: each key's head is shared along a dim of its own.
    heads, groups = query.size(-3), math.lcm(key.size(-3), value.size(-3))
    if heads % groups:
        raise RuntimeError(
            f"the key's {key.size(-3)} heads and the value's {value.size(-3)} "
            f"must divide the query's {heads}"
        )
    key, value = (
        x if x.size(-3) == groups else x.repeat_interleave(groups // x.size(-3), -3)
        for x in (key, value)
    )
    if mask is not None and mask.ndim > 2:
        if mask.size(-3) not in (1, heads):
            raise RuntimeError(f"the mask has {mask.size(-3)} heads, and the query {heads}")
        mask = mask.unflatten(-3, (min(groups, mask.size(-3)), -1))
    operands = [x.unflatten(-3, (groups, -1)) for x in (query, key, value)]
    return _folded(attend, operands, mask).flatten(-4, -3)


def _folded(attend: Callable[..., Tensor], operands: list[Tensor], mask: Tensor | None) -> Tensor:
    batch = torch.broadcast_tensors(*(x[..., :1, :1] for x in operands))[0].shape[:-2]
    if mask is not None:
        mask = _compact(mask, (*batch, operands[0].size(-2), operands[1].size(-2)))
        if mask.size(-2) == 1:  # a row is cheap to repeat, and then the operands need not move
            mask = mask.expand(*batch, -1, -1)
    outer, inner = two_groups(batch, batch if mask is None else mask.shape[:-2])
    order = [*outer, *inner, len(batch), len(batch) + 1]

    def fold(x: Tensor) -> Tensor:
        sizes = (math.prod(x.size(dim) for dim in group) for group in (outer, inner))
        return x.permute(order).reshape(*sizes, *x.shape[-2:])

    # The fused kernels also need a stride of 1 in the last dim.
    dense = (x if x.stride(-1) == 1 else x.contiguous() for x in operands)
    folded = [fold(x.expand(*batch, -1, -1)) for x in dense]
    output = _launch(attend, folded if mask is None else [*folded, fold(mask)])
    output = output.reshape(*(batch[dim] for dim in order[:-2]), *output.shape[-2:])
    return output.movedim(list(range(len(order))), order).contiguous()


def two_groups(batch: tuple[int, ...], mask: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The dims to merge into the kernel's batch, and those to merge into its heads.

    The mask must vary along all of a group or none of it, or merging would repeat the mask.
    """
    dims = [dim for dim, size in enumerate(batch) if size > 1]
    inner = [dim for dim in dims if (mask[dim] == 1) == (mask[dims[-1]] == 1)]
    if inner == dims:
        inner = dims[-1:]
    return [dim for dim in range(len(batch)) if dim not in inner], inner


def _compact(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    """With as many dims as the scores, and without what `expand` has repeated."""
    expanded = mask.expand(scores)  # raises if the mask does not fit
    if mask.requires_grad:  # each repeat has a gradient of its own
        own = mask[(None,) * (len(scores) - mask.ndim)]
        return own.expand(*own.shape[:-1], scores[-1])  # CUDA's kernel fails on a lone column
    return expanded[tuple(slice(None if stride else 1) for stride in expanded.stride()[:-1])]


def _launch(attend: Callable[..., Tensor], tensors: list[Tensor]) -> Tensor:
    """Merged dims can outgrow a CUDA grid, which the fallback never did."""
    for dim, size in enumerate(tensors[0].shape[:2]):
        if size > _GRID:
            count = math.ceil(size / _GRID)
            parts = (x.split(_GRID, dim) if x.size(dim) > 1 else [x] * count for x in tensors)
            return torch.cat([_launch(attend, list(p)) for p in zip(*parts, strict=True)], dim)
    return attend(*tensors)
