"""A MultiheadAttention in which a query with no key attends to nothing."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
    """The result and the weights of attention, where `mask` is added to the scores."""
    empty = mask.isneginf().all(-1, keepdim=True)
    scores = (q / math.sqrt(q.size(-1))) @ k.mT
    weights = F.dropout(scores.add_(mask.masked_fill(empty, 0)).softmax(-1), dropout)
    return (weights @ v).masked_fill(empty, 0), weights.masked_fill(empty, 0)


class MultiheadAttention(nn.MultiheadAttention):
    """Like `nn.MultiheadAttention`, with the same arguments and `state_dict`, but without NaN.

    Where the masks leave a query no key, that head's weights and result are zero, as in
    `F.scaled_dot_product_attention`. That holds with either `need_weights`, and in evaluation.
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        # Float masks also keep torch off its fused path for evaluation, which gives NaN too.
        padding, mask = (_additive(m, query.dtype) for m in (key_padding_mask, attn_mask))
        has_a_key = self.add_zero_attn or self.bias_k is not None  # an extra one, never masked
        unmasked = mask is None and (padding is None or is_causal)  # torch refuses the latter
        if has_a_key or unmasked or not need_weights:
            options = (need_weights, mask, average_attn_weights, is_causal)
            return super().forward(query, key, value, padding, *options)

        time_first = query.ndim == 3 and not self.batch_first
        inputs = [x.transpose(0, 1) if time_first else x for x in (query, key, value)]
        q, k, v = self._heads(inputs)
        result, weights = attend(q, k, v, _merge(mask, padding, q, k), self.dropout * self.training)
        result = result.movedim(-2, 0) if time_first else result.transpose(-2, -3)
        output = F.linear(result.flatten(-2), self.out_proj.weight, self.out_proj.bias)
        return output, weights.mean(-3) if average_attn_weights else weights

    def _heads(self, inputs: list[Tensor]) -> list[Tensor]:
        """Project the query, key and value to `([batch,] heads, positions, head_dim)`."""
        query, key, value = shapes = [tuple(x.shape) for x in inputs]
        if {len(query), len(key)} not in ({2}, {3}) or (
            query[:-2] != key[:-2] or key[:-1] != value[:-1]
        ):
            raise RuntimeError(f"the query, key and value do not fit together: {shapes}")
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        matrices = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [
            F.linear(x, matrix, bias).unflatten(-1, (self.num_heads, -1)).transpose(-2, -3)
            for x, matrix, bias in zip(inputs, matrices, biases, strict=True)
        ]


def _additive(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is None or mask.is_floating_point():
        return mask
    if mask.dtype != torch.bool:
        raise TypeError(f"a mask must be boolean or floating, not {mask.dtype}")
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)


def _merge(mask: Tensor | None, padding: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
    """One mask that broadcasts to the scores."""
    *batch, heads, queries, _ = q.shape
    keys = k.size(-2)
    merged = q.new_zeros(keys)
    if mask is not None:
        shapes = [(queries, keys), (math.prod(batch) * heads, queries, keys)]
        if mask.shape not in shapes:
            raise RuntimeError(f"attn_mask has shape {tuple(mask.shape)}, not one of {shapes}")
        merged = mask if mask.ndim == 2 else mask.unflatten(0, (*batch, heads))
    if padding is not None:
        if padding.shape != (shape := (*batch, keys)):
            raise RuntimeError(f"key_padding_mask has shape {tuple(padding.shape)}, not {shape}")
        merged = merged + padding[..., None, None, :]
    return merged.to(q.dtype)  # under autocast, a large negative number may become −inf here
