"""Find attention that stores every score because its inputs do not have four dims."""

from __future__ import annotations

import sys
import threading
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_LEAST_BYTES, _LEAST_RATIO = 2**24, 4  # of the scores, and of the scores to the output
_FIX = str(Path(__file__).with_name("fix.py"))  # which falls back only where it must


def install(watch: Watch) -> None:
    aten, thread = torch.ops.aten, threading.local()
    has_its_own_softmax = hasattr(aten, "_safe_softmax")  # which only the fallback calls

    @watch.operator((aten._safe_softmax if has_its_own_softmax else aten._softmax).default)
    def softmax(weights: Tensor, scores: Tensor, *_: Any, **__: Any) -> None:
        if scores.is_nested or scores.ndim in (2, 4) or scores.nbytes < _LEAST_BYTES:
            return
        if _could_fuse(scores) and (has_its_own_softmax or _caller_names_only_attention()):
            thread.scores = weights.data_ptr(), weights.shape, weights.nbytes

    @watch.operator(aten.bmm.default)
    def product(output: Tensor, weights: Tensor, values: Tensor) -> None:
        """Attention has two: queries times keys, and after the softmax, weights times values."""
        key_width, thread.inner_size = getattr(thread, "inner_size", 0), weights.size(-1)
        address, shape, size = vars(thread).pop("scores", (0, (), 0))
        if not size or shape[-1] < _LEAST_RATIO * output.size(-1) or watch.line().file == _FIX:
            return
        # Whatever the dims, the CPU cannot fuse dropout, which makes a new tensor, or two widths.
        if weights.is_cuda or (weights.data_ptr() == address and key_width == values.size(-1)):
            seen = (
                f"attention on {len(shape)} dims stored {size / 2**20:,.0f} MiB of scores, of "
                f"shape {tuple(shape)}, for an output of {output.nbytes / 2**20:,.1f} MiB"
            )
            watch.suspect(lambda: seen)


def _could_fuse(scores: Tensor) -> bool:
    """Whether four dims would have had a fused kernel, as far as the scores can tell."""
    if any(f.f_globals.get("__name__") == "torch._functorch.vmap" for f, _ in walk_stack(None)):
        return False  # the extra dim may be vmap's own
    flags: Any = torch.backends.cuda  # the CPU obeys them too
    if scores.is_cuda:
        enabled = flags.flash_sdp_enabled() or flags.mem_efficient_sdp_enabled()
        return enabled and scores.dtype != torch.float64
    added: Any = scores.grad_fn
    learns_mask = added and added.name() == "AddBackward0" and added.next_functions[1][0]
    return scores.is_cpu and flags.flash_sdp_enabled() and not learns_mask


def _caller_names_only_attention() -> bool:
    """Before 2.5 only the calling code tells the fallback's softmax from a program's own."""
    codes = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    next(code for code in codes if code.co_name == "kernel")
    names = " ".join(next(codes).co_names)
    return "scaled_dot_product_attention" in names and "softmax" not in names
