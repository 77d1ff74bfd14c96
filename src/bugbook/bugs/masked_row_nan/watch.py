"""Find attention whose NaN, for a query with no key, reaches the gradients or other tokens."""

from __future__ import annotations

import sys
from itertools import islice
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_IN_TRAINING = "attention gave NaN for {:,} fully masked row(s), which makes its gradients NaN"
_SPREAD = "the NaN of fully masked rows spread to {:,} other token(s) in the encoder's output"


def install(watch: Watch) -> None:
    aten = torch.ops.aten
    # Where it exists, scaled_dot_product_attention zeroes the NaN of its softmax, of four dims.
    sdpa_is_safe = hasattr(aten, "_safe_softmax")

    def report(rows: Tensor, seen: str) -> None:
        watch.if_nonzero(rows.sum(), lambda n, line: watch.suspect(lambda: seen.format(n), line))

    @watch.operator(aten._softmax.default)
    def softmax(weights: Tensor, scores: Tensor, *_: Any) -> None:
        ours = scores.requires_grad and (scores.ndim == 3 or not sdpa_is_safe)
        if ours and _in_attention() and _may_have_nan(weights):
            report(weights[..., 0].isnan() & _all_masked(scores), _IN_TRAINING)

    def fused(result: tuple[Tensor, ...], *args: Any, attn_mask: Any = None, **_: Any) -> None:
        mask = args[3] if len(args) > 3 and isinstance(args[3], Tensor) else attn_mask
        ours = mask is not None and any(x.requires_grad for x in args[:3])
        if ours and _in_attention() and _may_have_nan(result[0]):
            report(result[0][..., 0].isnan() & _all_masked(mask), _IN_TRAINING)

    if not sdpa_is_safe:
        cpu = aten._scaled_dot_product_flash_attention_for_cpu.default
        watch.operator(cpu, aten._scaled_dot_product_efficient_attention.default)(fused)

    # Without gradients a NaN in the padding is harmless, until the next layer reads it as a value.
    @watch.operator(aten._transformer_encoder_layer_fwd.default)
    def encoder_layer(result: Tensor, x: Tensor, *args: Any) -> None:
        mask = args[17] if len(args) > 17 else None
        if mask is not None and mask.ndim == 4 and not x.is_nested and _may_have_nan(x):
            empty = _all_masked(mask[:, 0])
            to_blame = empty.any(1, True) & (x[..., 0].isnan() == empty).all(1, True)
            report(result[..., 0].isnan() & ~empty & to_blame, _SPREAD)


def _in_attention() -> bool:
    """Whether nn.MultiheadAttention made this call. Other code may clean up after its softmax."""
    callers = islice(walk_stack(sys._getframe()), 6)
    return any(
        frame.f_code.co_name == "multi_head_attention_forward" and frame.f_globals is vars(F)
        for frame, _ in callers
    )


def _may_have_nan(rows: Tensor) -> bool:
    return rows.numel() > 0 and (not rows.is_cpu or bool(rows[..., 0].isnan().any()))


def _all_masked(mask: Tensor) -> Tensor:
    return mask.detach().amax(-1).isneginf() if mask.is_floating_point() else mask.all(-1)
