"""Attention that reaches torch's fused kernels from any number of dims."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.nn.attention import SDPBackend, sdpa_kernel

_GRID = 65_535  # the most batches or heads that CUDA's fused kernels can launch at once
_LARGEST_BIAS = 1024  # float32 still holds a row's log of a sum beside this, to four decimals
_BEFORE_2_5 = torch.__version__.startswith("2.4.")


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
    broadcast size, which is linear in the length.

    Every score is still stored where a fused kernel would be wrong or would raise: see
    `_may_fuse`, and a backward pass with `create_graph=True`. It is also where torch has none: on
    the CPU, with dropout, with a mask that needs a gradient, or with values of another width than
    the keys; on CUDA, with a mask whose last dim is not dense.
    """
    if enable_gqa and _BEFORE_2_5:
        raise NotImplementedError("enable_gqa needs torch 2.5 or later")
    attend = partial(
        F.scaled_dot_product_attention, dropout_p=dropout_p, is_causal=is_causal, scale=scale
    )
    torchs = partial(attend, enable_gqa=True) if enable_gqa else attend
    operands, mask = [query, key, value], attn_mask
    unusual = any(x.is_nested or x.ndim < 2 + enable_gqa or not x.numel() for x in operands)
    if mask is not None:  # a subclass such as `CausalBias` has its own dispatch
        unusual = unusual or is_causal or type(mask) not in (Tensor, torch.nn.Parameter)
    if unusual:
        return torchs(*operands, mask)
    if key.size(-2) != value.size(-2):  # the CPU's fused kernel does not check this
        raise RuntimeError(f"there are {key.size(-2)} keys, but {value.size(-2)} values")
    if mask is not None and (query.dtype, mask.dtype) == (torch.float64, torch.float32):
        mask = _unexpanded(mask).double().expand_as(mask)  # or the CPU's kernel skips half of it
    if _fits_as_it_is(operands, mask, enable_gqa):
        output = torchs(*operands, mask)
        return output + _nan_rows(query).to(output.dtype) if query.is_cpu else output
    if not _may_fuse(operands, mask):
        return torchs(*operands, mask)
    output = (_grouped if enable_gqa else _folded)(attend, operands, mask)
    if output.requires_grad and not dropout_p and not torch.compiler.is_compiling():
        output = _TwiceDifferentiable.apply(output, torchs, *operands, mask)
    spoiled = key.detach().amax((-2, -1), keepdim=True).isnan()
    if enable_gqa:
        spoiled = spoiled.repeat_interleave(query.size(-3) // key.size(-3), -3)
    nans = torch.where(spoiled, torch.nan, _nan_rows(query))
    return (output + nans.to(output.dtype)).contiguous()


def _fits_as_it_is(operands: list[Tensor], mask: Tensor | None, grouped: bool) -> bool:
    query, key, value = operands
    if any(x.ndim != 4 or x.stride(-1) != 1 for x in operands) or key.shape[:2] != value.shape[:2]:
        return False
    shared = 1 if grouped else 2
    if query.shape[:shared] != key.shape[:shared]:
        return False
    return mask is None or (mask.ndim in (2, 4) and mask.is_contiguous())


def _may_fuse(operands: list[Tensor], mask: Tensor | None) -> bool:
    """Whether a fused kernel would do what torch's fallback does."""
    query, compiling = operands[0], torch.compiler.is_compiling()
    tensors = operands if mask is None else [*operands, mask]
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined]
    if tracing or torch._C._are_functorch_transforms_active():
        return False  # the kernels lack rules that `torch.func` needs, and a trace keeps our shapes
    if not compiling and any(unpack_dual(x).tangent is not None for x in tensors):
        return False
    if mask is None or not mask.is_floating_point():
        return True
    if mask.dtype != query.dtype and not (query.is_cpu or torch.is_autocast_enabled()):
        return False  # CUDA's kernels refuse such a mask, or misread it
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return True
    if compiling or mask.is_meta or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
        return False  # we cannot read the mask
    # The backward pass recovers a row's weights from its largest score plus the log of a sum.
    # Where the whole row is masked with −1e9, that log is rounded away.
    largest = _unexpanded(mask.detach()).amax(-1)
    return not (largest.isfinite() & (largest.abs() > _LARGEST_BIAS)).any()


def _nan_rows(query: Tensor) -> Tensor:
    """Zeros, or NaN. The CPU's fused kernel can take a row of NaN scores for a masked one."""
    return (query.detach() * 0).sum(-1, keepdim=True)


class _TwiceDifferentiable(torch.autograd.Function):
    """A fused backward pass has no derivative, so `create_graph=True` gets the fallback's."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, attend: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        ctx.attend, ctx.dtype = attend, output.dtype
        ctx.save_for_backward(*inputs)
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grad, None, None, None, None, None
        # Views, since one tensor may be the query and the key, and each use has its own gradient.
        inputs: list[Any] = [x if x is None else x.view_as(x) for x in ctx.saved_tensors]
        # Autocast, which may have chosen the dtype, is off by now.
        cast = [x.to(ctx.dtype) for x in inputs[:3]]
        mask = inputs[3]
        if mask is not None and mask.is_floating_point() and mask.dtype != torch.float32:
            mask = mask.to(ctx.dtype)
        with sdpa_kernel(SDPBackend.MATH):
            output = ctx.attend(*cast, mask)
        needed = ctx.needs_input_grad[2:]
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        grads = iter(torch.autograd.grad(output, wanted, grad, create_graph=True))
        return None, None, *(next(grads) if need else None for need in needed)


def _grouped(attend: Callable[..., Tensor], operands: list[Tensor], mask: Tensor | None) -> Tensor:
    """Grouped queries are one more broadcast: each key's head is shared along a dim of its own."""
    query, key, value = operands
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
        sizes = (math.prod([x.size(dim) for dim in group]) for group in (outer, inner))
        return x.permute(order).reshape(*sizes, *x.shape[-2:])

    # The fused kernels also need a stride of 1 in the last dim.
    dense = (x if x.stride(-1) == 1 else x.contiguous() for x in operands)
    folded = [fold(x.expand(*batch, -1, -1)) for x in dense]
    if not folded[0].is_cpu:  # CUDA's kernel has been reported to misread repeated keys
        folded = [x.contiguous() if 0 in x.stride() else x for x in folded]
    output = _launch(attend, folded if mask is None else [*folded, fold(mask)])
    output = output.reshape(*(batch[dim] for dim in order[:-2]), *output.shape[-2:])
    return output.movedim(list(range(len(order))), order)


def two_groups(batch: tuple[int, ...], mask: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The dims to merge into the kernel's batch, and those to merge into its heads.

    The mask must vary along all of a group or none of it, or merging would repeat the mask.
    """
    dims = [dim for dim, size in enumerate(batch) if size > 1]
    shared = [dim for dim in dims if mask[dim] == 1]
    inner = [dim for dim in dims if (dim in shared) == (dims[-1] in shared)]
    if inner == dims:
        inner = dims[-1:]
    return [dim for dim in range(len(batch)) if dim not in inner], inner


def _unexpanded(mask: Tensor) -> Tensor:
    if mask.requires_grad:  # each repeat has a gradient of its own
        return mask
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride()[:-1])]


def _compact(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    """With as many dims as the scores, and without what `expand` has repeated."""
    mask.expand(scores)  # raises if the mask does not fit
    own = _unexpanded(mask[(None,) * (len(scores) - mask.ndim)])
    return own.expand(*own.shape[:-1], scores[-1])  # CUDA's kernel fails on a lone column


def _launch(attend: Callable[..., Tensor], tensors: list[Tensor]) -> Tensor:
    """Merged dims can outgrow a CUDA grid, which the fallback never did."""
    for dim, size in enumerate(tensors[0].shape[:2]):
        if size > _GRID:
            count = math.ceil(size / _GRID)
            parts = (x.split(_GRID, dim) if x.size(dim) > 1 else [x] * count for x in tensors)
            return torch.cat([_launch(attend, list(p)) for p in zip(*parts, strict=True)], dim)
    return attend(*tensors)
