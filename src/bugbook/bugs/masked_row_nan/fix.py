"""A MultiheadAttention in which a query with no key attends to nothing."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout: float, need_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """The result and the weights of attention, where `mask` is added to the scores."""
    empty = mask.isneginf().all(-1, keepdim=True)
    mask = mask.masked_fill(empty, 0)
    if not need_weights:
        return F.scaled_dot_product_attention(q, k, v, mask, dropout).masked_fill(empty, 0), None
    weights = F.dropout(((q / math.sqrt(q.size(-1))) @ k.mT + mask).softmax(-1), dropout)
    return (weights @ v).masked_fill(empty, 0), weights.masked_fill(empty, 0)


class MultiheadAttention(nn.MultiheadAttention):
    """Like `nn.MultiheadAttention`, with the same arguments and `state_dict`, but without NaN.

    Where the masks leave a query no key, that head's weights and result are zero, as in
    `F.scaled_dot_product_attention`. That holds with either `need_weights`, and in evaluation.

    As `self_attn`, it keeps an `nn.TransformerEncoderLayer` off its fast path. An encoder that is
    built from such a layer gives up its own too, and warns of that unless it is given
    `enable_nested_tensor=False`. Its padded positions then hold what they hold in training.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options = (add_bias_kv, add_zero_attn, kdim, vdim, batch_first, device, dtype)
        super().__init__(embed_dim, num_heads, dropout, bias, *options)
        # Otherwise an encoder layer's fast path takes our parameters, and never calls `forward`.
        self._qkv_same_embed_dim = False

    def _reset_parameters(self) -> None:
        self._qkv_same_embed_dim = self.in_proj_weight is not None  # torch's method reads it
        super()._reset_parameters()
        self._qkv_same_embed_dim = False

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
        if is_causal and attn_mask is None:
            raise RuntimeError("Need attn_mask with is_causal, which is only a hint")
        unmasked = attn_mask is None and key_padding_mask is None
        if query.is_nested or key.is_nested or value.is_nested:
            plain = unmasked and query is key and key is value
            return self._nested(query, plain, need_weights, average_attn_weights)

        time_first = query.dim() == 3 and not self.batch_first
        q, k, v = self._heads(query, key, value, time_first)
        mask = _merge(attn_mask, key_padding_mask, q, k)
        k, v, mask = self._with_extra_keys(k, v, mask)
        dropout = float(self.dropout) if self.training else 0.0
        weights: Tensor | None = None
        if not need_weights and (unmasked or (is_causal and key_padding_mask is None)):
            result = F.scaled_dot_product_attention(q, k, v, None, dropout, is_causal)
        else:
            result, weights = attend(q, k, v, mask, dropout, need_weights)
        result = result.permute(2, 0, 1, 3) if time_first else result.transpose(1, 2)
        output = F.linear(result.flatten(2), self.out_proj.weight, self.out_proj.bias)
        output = output if query.dim() == 3 else output.squeeze(0)
        if not need_weights:
            return output, None
        assert weights is not None
        shown = weights.mean(1) if average_attn_weights else weights
        return output, shown if query.dim() == 3 else shown.squeeze(0)

    def _heads(self, query: Tensor, key: Tensor, value: Tensor, time_first: bool) -> list[Tensor]:
        """Project the query, key and value to `(batch, heads, positions, head_dim)`."""
        batch = 1 if time_first else 0
        fit = query.dim() in (2, 3) and query.dim() == key.dim()
        fit = fit and (query.dim() == 2 or query.size(batch) == key.size(batch))
        if not fit or key.shape[:-1] != value.shape[:-1]:
            raise RuntimeError(
                "the query, key and value do not fit together: "
                f"{query.shape}, {key.shape} and {value.shape}"
            )
        if self.in_proj_weight is None:
            matrices = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            matrices = list(self.in_proj_weight.chunk(3))
        heads = []
        for index, x in enumerate([query, key, value]):
            bias = None if self.in_proj_bias is None else self.in_proj_bias.view(3, -1)[index]
            x = F.linear(x if x.dim() == 3 else x.unsqueeze(0), matrices[index], bias)
            x = x.unflatten(2, (self.num_heads, self.head_dim))
            heads.append(x.permute(1, 2, 0, 3) if time_first else x.transpose(1, 2))
        return heads

    def _with_extra_keys(self, k: Tensor, v: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those of `add_bias_kv` and `add_zero_attn`, which are never masked."""
        bias_k, bias_v = self.bias_k, self.bias_v
        if bias_k is not None and bias_v is not None:
            k, v, mask = _append(k, bias_k), _append(v, bias_v), F.pad(mask, (0, 1))
        if self.add_zero_attn:
            k, v, mask = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1)), F.pad(mask, (0, 1))
        return k, v, mask

    def _nested(
        self, x: Tensor, plain: bool, need_weights: bool, average: bool
    ) -> tuple[Tensor, Tensor | None]:
        """An encoder sends these if it was built before it got this module. No row is empty."""
        extra_keys = self.add_zero_attn or self.bias_k is not None
        plain = plain and self.batch_first and not (self.training or extra_keys)
        weight, bias, out = self.in_proj_weight, self.in_proj_bias, self.out_proj
        if weight is not None and bias is not None and plain:
            layer = (self.embed_dim, self.num_heads, weight, bias, out.weight, out.bias)
            return torch._native_multi_head_attention(x, x, x, *layer, None, need_weights, average)
        raise RuntimeError("nested tensors need plain self-attention in eval(), with no mask")


def _append(heads: Tensor, row: Tensor) -> Tensor:
    row = row.to(heads.dtype).view(1, heads.size(1), 1, -1)
    return torch.cat([heads, row.expand(heads.size(0), -1, -1, -1)], 2)


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    if mask.is_floating_point():
        return mask
    if mask.dtype != torch.bool:
        raise TypeError(f"a mask must be boolean or floating, not {mask.dtype}")
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)


def _merge(mask: Tensor | None, padding: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
    """One mask of four dims, which broadcasts to the scores."""
    batch, heads, queries, keys = q.size(0), q.size(1), q.size(2), k.size(2)
    merged = q.new_zeros(1, 1, 1, keys)
    if mask is not None:
        shape = [queries, keys] if mask.dim() == 2 else [batch * heads, queries, keys]
        if list(mask.shape) != shape:
            raise RuntimeError(f"attn_mask has shape {list(mask.shape)}, not {shape}")
        mask = _additive(mask, q.dtype)
        merged = mask[None, None] if mask.dim() == 2 else mask.unflatten(0, (batch, heads))
    if padding is not None:
        padding = padding.unsqueeze(0) if padding.dim() == 1 else padding
        if list(padding.shape) != [batch, keys]:
            raise RuntimeError(
                f"key_padding_mask has shape {list(padding.shape)}, not {[batch, keys]}"
            )
        merged = merged + _additive(padding, q.dtype)[:, None, None]
    return merged.to(q.dtype)  # under autocast, a large negative number may become −inf here
