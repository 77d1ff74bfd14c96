"""CUDA's fused attentions on the CPU. A head at a time, so that the host's memory stays small."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .tensors import Tensors


@dataclass(frozen=True)
class _Attention:
    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None
    dropout: float
    diagonal: int | None  # the last one that a causal mask keeps
    scale: float | None
    seed: int

    def forward(self) -> tuple[Tensor, Tensor]:
        out = self.q.new_empty((*self.q.shape[:3], self.v.size(3)))
        log_sum = self.q.new_empty(self.q.shape[:3])
        for head, group, scores, weights, kept in self._heads():
            out[head], log_sum[head] = (weights * kept) @ self.v[group], scores.logsumexp(1)
        return out, log_sum

    def backward(self, grad: Tensor, of_bias: bool = False) -> Tensors:
        dq, dk, dv = (torch.zeros_like(x) for x in (self.q, self.k, self.v))
        dbias = grad.new_empty((*self.q.shape[:3], self.k.size(2))) if of_bias else None
        for head, group, _, weights, kept in self._heads():
            dv[group] += (weights * kept).T @ grad[head]
            dweights = grad[head] @ self.v[group].T * kept
            dscores = weights * (dweights - (weights * dweights).sum(1, keepdim=True))
            dq[head] = dscores @ self.k[group] * self._scale
            dk[group] += dscores.T @ self.q[head] * self._scale
            if dbias is not None:
                dbias[head] = dscores
        return dq, dk, dv, dbias

    @property
    def _scale(self) -> float:
        return 1 / math.sqrt(self.q.size(3)) if self.scale is None else self.scale

    def _heads(self) -> Iterator[tuple[Any, Any, Tensor, Tensor, Tensor | int]]:
        """A query's index, its key's, the scores, their softmax, and dropout's factors."""
        batch, heads = self.q.shape[:2]
        generator = torch.Generator().manual_seed(self.seed)
        for b, h in itertools.product(range(batch), range(heads)):
            group = b, h * self.k.size(1) // heads
            scores = self.q[b, h] @ self.k[group].T * self._scale
            if self.bias is not None:
                scores += self.bias.expand(batch, heads, -1, -1)[b, h]
            if self.diagonal is not None:
                scores += torch.full_like(scores, -math.inf).triu_(self.diagonal + 1)
            kept: Tensor | int = 1
            if self.dropout:
                kept = torch.empty_like(scores).bernoulli_(1 - self.dropout, generator=generator)
                kept = kept / (1 - self.dropout) if self.dropout < 1 else kept
            # Like the fused kernels, it gives zeros for a row that is wholly masked.
            yield (b, h), group, scores, torch.ops.aten._safe_softmax(scores, 1), kept


def _new_seed() -> Tensor:
    return torch.randint(2**31, (), device="cpu")


def _read(seed: Tensor, dropout: float) -> int:
    return int(seed.flatten()[0]) if dropout else 0


def flash(
    q: Tensor, k: Tensor, v: Tensor, dropout: float = 0, causal: bool = False, debug: bool = False,
    *, scale: float | None = None,
) -> Tensors:  # fmt: skip
    seed, diagonal = _new_seed(), k.size(2) - q.size(2) if causal else None
    results = _Attention(q, k, v, None, dropout, diagonal, scale, int(seed)).forward()
    return *results, None, None, None, None, seed.repeat(2), seed, None


def flash_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: float | None = None
) -> Tensors:
    *_, dropout, causal, seed, _ = saved
    diagonal = k.size(2) - q.size(2) if causal else None
    attention = _Attention(q, k, v, None, dropout, diagonal, scale, _read(seed, dropout))
    return attention.backward(grad)[:3]


def efficient(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, with_log_sum: bool, dropout: float = 0,
    causal: bool = False, *, scale: float | None = None,
) -> Tensors:  # fmt: skip
    seed, diagonal = _new_seed(), 0 if causal else None
    out, log_sum = _Attention(q, k, v, bias, dropout, diagonal, scale, int(seed)).forward()
    padded = pad(log_sum, (0, -q.size(2) % 32), value=math.inf) if with_log_sum else None
    return out, padded, seed, seed


def efficient_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, out: Tensor,
    log_sum: Tensor, seed: Tensor, offset: Tensor, dropout: float, wanted: list[bool],
    causal: bool = False, *, scale: float | None = None,
) -> Tensors:  # fmt: skip
    diagonal = 0 if causal else None
    attention = _Attention(q, k, v, bias, dropout, diagonal, scale, _read(seed, dropout))
    return attention.backward(grad, of_bias=wanted[3])


def cudnn(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, with_log_sum: bool, dropout: float = 0,
    causal: bool = False, debug: bool = False, *, scale: float | None = None,
) -> tuple[Any, ...]:  # fmt: skip
    seed, diagonal = _new_seed(), 0 if causal else None
    out, log_sum = _Attention(q, k, v, bias, dropout, diagonal, scale, int(seed)).forward()
    return out, log_sum[..., None], None, None, q.size(2), k.size(2), seed, seed.clone(), None


def cudnn_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, *saved: Any, scale: float | None = None
) -> Tensors:
    _, _, seed, _, bias, *_, dropout, causal = saved
    diagonal = 0 if causal else None
    attention = _Attention(q, k, v, bias, dropout, diagonal, scale, _read(seed, dropout))
    return attention.backward(grad)[:3]
