"""CPU versions of the operators that only CUDA has, and that everyday programs reach."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import attention
from .tensors import Tensors

aten: Any = torch.ops.aten


def lstm_cell(
    input_gates: Tensor, hidden_gates: Tensor, cx: Tensor, *biases: Tensor | None
) -> Tensors:
    gates = input_gates + hidden_gates + sum(bias for bias in biases if bias is not None)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def lstm_cell_backward(
    grad_hy: Tensor | None, grad_cy: Tensor | None, cx: Tensor, cy: Tensor, saved: Tensor, _: bool
) -> Tensors:
    (i, f, g, o), squashed = saved.chunk(4, 1), cy.tanh()
    grad_h, grad_c = (torch.zeros_like(cy) if x is None else x for x in (grad_hy, grad_cy))
    grad_c = grad_c + grad_h * o * (1 - squashed**2)
    gates = [grad_c * g * i * (1 - i), grad_c * cx * f * (1 - f), grad_c * i * (1 - g**2)]
    grad_gates = torch.cat([*gates, grad_h * squashed * o * (1 - o)], 1)
    return grad_gates, grad_c * f, grad_gates.sum(0)


def gru_cell(
    input_gates: Tensor, hidden_gates: Tensor, hx: Tensor, *biases: Tensor | None
) -> Tensors:
    if biases and biases[0] is not None and biases[1] is not None:
        input_gates, hidden_gates = input_gates + biases[0], hidden_gates + biases[1]
    (xr, xz, xn), (hr, hz, hn) = input_gates.chunk(3, 1), hidden_gates.chunk(3, 1)
    r, z = (xr + hr).sigmoid(), (xz + hz).sigmoid()
    n = (xn + r * hn).tanh()
    return n + z * (hx - n), torch.cat([r, z, n, hx, hn], 1)


def gru_cell_backward(grad: Tensor, saved: Tensor, _: bool) -> Tensors:
    r, z, n, hx, hn = saved.chunk(5, 1)
    grad_n = grad * (1 - z) * (1 - n**2)
    shared = [grad_n * hn * r * (1 - r), grad * (hx - n) * z * (1 - z)]
    inputs, hidden = torch.cat([*shared, grad_n], 1), torch.cat([*shared, grad_n * r], 1)
    return inputs, hidden, grad * z, inputs.sum(0), hidden.sum(0)


def _per_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    return [None if v is None else v.view(-1, *[1] * (x.ndim - 2)) for v in vectors]


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def batch_norm_stats(x: Tensor, eps: float) -> Tensors:
    variance, mean = torch.var_mean(x, _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather(
    x: Tensor, means: Tensor, invstds: Tensor, running_mean: Tensor | None,
    running_var: Tensor | None, momentum: float, eps: float, counts: Tensor,
) -> Tensors:  # fmt: skip
    total = counts.sum()
    shares = (counts / total).view(-1, 1)
    mean = (shares * means).sum(0)
    variance = (shares * (invstds**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, now in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.lerp_(now, momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_apply(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    weight, bias, mean, invstd = _per_channel(x, weight, bias, mean, invstd)
    y: Tensor = (x - mean) * invstd * (1 if weight is None else weight)
    return y if bias is None else y + bias


def batch_norm_reduce(grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, *_: Any) -> Tensors:
    dims = _all_but_channels(x)
    plain, centred = grad.sum(dims), (grad * (x - _per_channel(x, mean)[0])).sum(dims)
    return plain, centred, centred * invstd, plain


def batch_norm_gradient(grad: Tensor, x: Tensor, *statistics: Any) -> Tensor:
    mean, invstd, weight, plain, centred = _per_channel(x, *statistics[:-1])
    through_statistics = (plain + (x - mean) * invstd**2 * centred) / statistics[-1].sum()
    gradient: Tensor = (grad - through_statistics) * invstd
    return gradient if weight is None else gradient * weight


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": attention.flash,
    "_scaled_dot_product_flash_attention_backward": attention.flash_backward,
    "_scaled_dot_product_efficient_attention": attention.efficient,
    "_scaled_dot_product_efficient_attention_backward": attention.efficient_backward,
    "_scaled_dot_product_cudnn_attention": attention.cudnn,
    "_scaled_dot_product_cudnn_attention_backward": attention.cudnn_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
    # SyncBatchNorm
    "batch_norm_stats": batch_norm_stats,
    "batch_norm_gather_stats_with_counts": batch_norm_gather,
    "batch_norm_elemt": batch_norm_apply,
    "batch_norm_backward_reduce": batch_norm_reduce,
    "batch_norm_backward_elemt": batch_norm_gradient,
    # cuDNN's is bilinear, pads with zeros and aligns the corners.
    "cudnn_grid_sampler": lambda x, grid: aten.grid_sampler_2d(x, grid, 0, 0, True),
    "cudnn_grid_sampler_backward": lambda x, grid, grad: aten.grid_sampler_2d_backward(
        grad, x, grid, 0, 0, True, [True, True]
    ),
    # The CPU's takes no integers, which a mixture of experts counts with it.
    "histc": lambda x, *rest: x.to(x.dtype if x.is_floating_point() else float).histc(*rest),
    "mm.dtype": lambda a, b, dtype: a @ b,
    "bmm.dtype": lambda a, b, dtype: a @ b,
}
