"""Find an encoder layer whose fast path has read a bias as a boolean mask."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_QUERIES = 8  # of each sequence, evenly spaced, whose rows of the mask are read
_FORBIDS = -100  # an entry this low means the same as −inf
_MATTERS = 0.01  # of the output's root mean square


def install(watch: Watch) -> None:
    biased: set[Line] = set()  # a GPU's answer comes late, and then serves that line's next calls

    @watch.operator(torch.ops.aten._transformer_encoder_layer_fwd.default)
    def layer(result: Tensor, x: Tensor, *args: Any) -> None:
        mask = args[17] if len(args) > 17 else None
        if mask is None or not mask.is_floating_point() or x.is_nested or not x.numel():
            return
        step = -(-x.size(1) // _QUERIES)
        rows = slice((x.size(1) - 1) % step, None, step)  # a causal mask's last row has every key
        if mask.ndim == 2:  # for each key; torch expands any other mask to four dims
            mask = mask[:, None, None].expand(-1, -1, x.size(1), -1)
        mask = mask.detach()[:, :, rows]
        biases = ((mask != 0) & (mask > _FORBIDS)).sum((1, 2, 3))
        watch.if_nonzero(biases.sum(), lambda _, line: biased.add(line))
        if biased and watch.line() in biased:
            watch.suspect(lambda: _error(result, x, mask, rows, int(biases.argmax()), args[:17]))


def _error(result: Tensor, x: Tensor, mask: Tensor, rows: slice, n: int, layer: Any) -> str | None:
    result, bias = result[n, rows].float(), mask[n].to(x.dtype)
    right = _layer(x[n], rows, bias, layer)
    misread = _layer(x[n], rows, bias.masked_fill(bias != 0, -torch.inf), layer)
    sound = right.isfinite().all(1)
    result, right, misread = result[sound], right[sound], misread[sound]
    if lost := int((result.isnan() & misread.isnan()).any(1).sum()):
        return f"a bias was read as a mask, so {lost} of {len(right)} sampled outputs are NaN"
    if not (result - misread).norm() < (result - right).norm() / 2:
        return None
    error, size = (result - right).abs().max().item(), right.square().mean().sqrt().item()
    seen = f"a bias was read as a mask, so outputs of about {size:.2g} are off by up to {error:.2g}"
    return seen if error > _MATTERS * size else None


def _layer(x: Tensor, rows: slice, bias: Tensor, layer: Any) -> Tensor:
    """These rows of the output for one sequence, with the bias added to the scores."""
    width, heads, w_in, b_in, w_out, b_out, gelu, norm_first, eps, *rest = layer
    norm1, norm2, up, down = (rest[i : i + 2] for i in (0, 2, 4, 6))

    def norm(y: Tensor, affine: Any, now: bool) -> Tensor:
        return F.layer_norm(y, (width,), affine[0], affine[1], eps) if now else y

    projected = F.linear(norm(x, norm1, norm_first), w_in, b_in)
    q, k, v = projected.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
    weights = (q[:, rows] * q.size(2) ** -0.5 @ k.mT + bias).softmax(2)
    y = x[rows] + F.linear((weights @ v).transpose(0, 1).flatten(1), w_out, b_out)
    y = norm(y, norm1, not norm_first)
    hidden = F.linear(norm(y, norm2, norm_first), *up)
    y = y + F.linear(F.gelu(hidden) if gelu else hidden.relu(), *down)
    return norm(y, norm2, not norm_first).float()
